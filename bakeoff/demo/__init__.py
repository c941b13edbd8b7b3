"""A whole trial on a sample repository, with scripts in place of agents and reviewers."""
