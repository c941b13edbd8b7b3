"""A sandbox's only network route: it adds the real key, enforces the model pin and records all traffic."""
