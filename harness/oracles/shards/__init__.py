"""Faster runs of a long suite: in concurrent shards, and without the packages that a diff cannot affect."""
