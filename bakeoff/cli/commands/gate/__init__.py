"""The `gate` commands."""
