"""Import of tasks and predictions from the formats of other tools."""
