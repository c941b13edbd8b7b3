"""The Ray backend. Only forks run on the workers: the ledger, the gateway and its keys stay on the driver."""
