"""`suite add`: metric and answer tasks, which a user defines in a task file."""
