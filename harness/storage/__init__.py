"""The ledger, the blob store and the core record types."""
