"""Text and JSON output that several commands share."""
