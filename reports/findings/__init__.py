"""Computation of the report model from the ledger and the declared facts. No module reads a blob or the protocol.

The generated sentences are for readers who are not programmers, so they use plain words.
"""
