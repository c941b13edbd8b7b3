"""`compare`: the analysis of gate 3, applied to results that were produced outside a trial."""
