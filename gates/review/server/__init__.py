"""The HTTP server and the page of the blind review."""
