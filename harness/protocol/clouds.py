"""The settings that each cloud needs, and its default endpoints."""

from typing import Annotated, Literal

from pydantic import StringConstraints

Cloud = Literal["bedrock", "vertex", "azure"]
Region = Annotated[
    str, StringConstraints(strip_whitespace=True, to_lower=True, pattern=r"^\s*[A-Za-z][A-Za-z0-9-]*\s*$")
]
ProjectId = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^\s*[A-Za-z0-9][\w.:-]*\s*$")]

API_KINDS_BY_CLOUD: dict[str, tuple[str, ...]] = {
    "bedrock": ("anthropic", "converse", "openai"),
    "vertex": ("anthropic", "gemini", "openai"),
    "azure": ("anthropic", "openai"),
}
REQUIRED_KEYS_BY_CLOUD: dict[str, tuple[str, ...]] = {
    "bedrock": ("region",),
    "vertex": ("region", "project"),
    "azure": ("url",),
}
VERTEX_MULTI_REGIONS = ("us", "eu")


def get_default_url(cloud: str, kind: str, region: str) -> str:
    """Return the public endpoint of Bedrock or Vertex AI for an API of `kind` in `region`."""
    if cloud == "bedrock" and kind == "openai":
        return f"https://bedrock-mantle.{region}.api.aws/openai/v1"
    if cloud == "bedrock":
        return f"https://bedrock-runtime.{region}.amazonaws.com"
    if region == "global":
        return "https://aiplatform.googleapis.com"
    if region in VERTEX_MULTI_REGIONS:
        return f"https://aiplatform.{region}.rep.googleapis.com"
    return f"https://{region}-aiplatform.googleapis.com"
