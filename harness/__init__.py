"""The core of a trial: protocol, ledger, sandboxes, agents, attempts, grading and statistics."""
