"""The command line: the table of commands, their shared options, and the formatting of their output."""
