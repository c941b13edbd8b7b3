"""Gate 1: checks that each agent runs pinned, unattended and offline in the sandbox."""
