"""`bakeoff init`: detection of how a repository is built and tested, and generation of its protocol."""
