"""Preparation of a task's workspace (image, environment, snapshot, build), and capture of its changes."""
