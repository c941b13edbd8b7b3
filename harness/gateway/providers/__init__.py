"""One adapter for each model provider's API."""
