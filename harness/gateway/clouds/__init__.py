"""Bedrock, Vertex AI and Azure: their paths, credentials and stream framing."""
