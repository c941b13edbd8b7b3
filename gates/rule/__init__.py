"""The decision rule: its grammar, conditions, verdicts, validation and power analysis."""
