"""The state of the task suite (listing, ancestry, split, exposure, tuning), and readers for commits and rows."""
