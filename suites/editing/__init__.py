"""Changes to stored tasks by a person or a model. Each one is checked, and appended as a new version."""
