"""Gate 3: compares resolution rates. Held-out and exploratory comparisons use the same statistics."""
