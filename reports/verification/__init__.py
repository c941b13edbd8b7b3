"""Verification of a trial's evidence, and of a report against that evidence."""
