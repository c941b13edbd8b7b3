"""Forecasts of a trial's power, cost and schedule."""
