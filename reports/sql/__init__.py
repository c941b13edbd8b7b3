"""SQL views over the ledger."""
