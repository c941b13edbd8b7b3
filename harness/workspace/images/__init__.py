"""A repository's `image` as the root file system of its forks: pinned by digest, and unpacked once."""
