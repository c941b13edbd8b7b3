"""The Podman and Docker backend."""
