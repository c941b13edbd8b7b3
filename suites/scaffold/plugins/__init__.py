"""The code behind the data files in `ecosystems/`."""
