"""Validation of a proposed task: test selection, required tests and admission."""
