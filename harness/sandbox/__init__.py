"""Isolated command execution in forks: disposable, writable views of read-only layers.

`base` defines the interface, and `backends` selects its implementation: bubblewrap, a container engine or a cluster.
"""
