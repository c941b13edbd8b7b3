"""Oracles decide whether a diff resolves a task. `base` defines the interface; each kind has its own module.

Grade details, and the error messages that they include, are stored with each attempt, so their wording is kept stable.
"""
