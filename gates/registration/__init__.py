"""Sealing and amendment of the protocol, and detection of changes since the seal."""
