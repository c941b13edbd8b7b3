! quote atlantis 1 0 2>/dev/null
