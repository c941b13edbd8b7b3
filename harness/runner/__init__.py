"""Scheduling, grading and recording of attempts."""
