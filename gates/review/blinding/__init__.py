"""Removal of whatever identifies a diff's author."""
