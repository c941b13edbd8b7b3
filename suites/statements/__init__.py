"""Task statements: composed from commit messages, issues and changelogs, then edited or rewritten."""
