"""Export of the dev split to a recipient."""
