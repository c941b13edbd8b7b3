"""General-purpose utilities: files, hashing, the cache, subprocesses, tables and progress."""
