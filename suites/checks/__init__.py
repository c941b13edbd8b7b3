"""Checks that a task is fair: each required test must follow from the statement or from the base."""
