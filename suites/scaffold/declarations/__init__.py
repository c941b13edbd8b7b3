"""What a repository says about its own build and tests, in its CI, task runner and container files.

The files are only parsed, never run. One that is malformed is treated as absent.
"""
