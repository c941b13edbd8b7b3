"""`suite review`: the author of each reference patch approves, edits or drops its task."""
