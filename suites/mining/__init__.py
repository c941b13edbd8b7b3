"""Mining: finding the commits in a git history that can become tasks, and forecasting how many there are."""
