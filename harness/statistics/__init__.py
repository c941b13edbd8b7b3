"""Confidence intervals and simulations, as pure functions of run counts.

scipy and statsmodels take over a second to import, so each is imported by the function that calls it.
"""
