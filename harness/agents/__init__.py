"""The agents under test: their configuration and presets, and their execution in a sandbox."""
