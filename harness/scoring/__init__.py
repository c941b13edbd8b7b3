"""Evaluates a change by comparing its scores with the base's: used by `ab`, and to grade metric tasks."""
