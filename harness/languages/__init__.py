"""The syntax of tests and assertions, one language a module."""
