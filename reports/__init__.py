"""The trial report: its findings, their rendering, and the verification of both against the evidence."""
