"""Task suites: how tasks are mined, imported, validated and split, and what is exported or leaves the network.

The layers, lowest first: `tasks`, `statements`, `validation`, `mining`, then `importers`, `custom_tasks` and `scaffold`
(independent of each other), then `egress` and `export`.
"""
