"""Oracle strength: whether the required tests detect the absence of each part of the reference patch."""
