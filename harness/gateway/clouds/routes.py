"""The mapping of an agent's request path to a cloud's path. This module must not import aiohttp or a cloud's SDK."""

import re
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit

from harness.protocol.api import Api
from harness.protocol.clouds import Cloud

BEDROCK_PATH_PATTERN = re.compile(r"/model/(?P<model>.+)/(?P<operation>[a-z-]+)")
API_PATH_BY_BEDROCK_OPERATION = {
    "invoke": "/messages",
    "invoke-with-response-stream": "/messages",
    "count-tokens": "/messages/count_tokens",
    "converse": "/converse",
    "converse-stream": "/converse",
}
VERTEX_PREFIX_PATTERN = re.compile(
    r"^(/v1\w*)?(/projects/[^/]+/locations/[^/]+)?(/publishers/\w+|/endpoints/openapi)?(?=/)"
)
VERTEX_PATH_TEMPLATES = {
    "anthropic": "/v1/projects/{project}/locations/{region}/publishers/anthropic",
    "gemini": "/v1beta1/projects/{project}/locations/{region}/publishers/google",
    "openai": "/v1/projects/{project}/locations/{region}/endpoints/openapi",
}
VERTEX_TOKEN_COUNT_PATH = "/models/count-tokens:rawPredict"
AZURE_DEPLOYMENT_PATTERN = re.compile(r"(/openai)?/deployments/(?P<model>[^/]+)(?P<api_path>/.+)")
AZURE_PREFIX_PATTERN = re.compile(r"^(/openai|/anthropic)?(/v1)?(?=/)")
CLOUD_MODEL_AFFIX_PATTERN = re.compile(r"^(.*/)?([a-z]+(-gov)?\.)*|-v\d+(:\d+)?$")
"""Matches what Bedrock and Vertex AI add to a model's name: an ARN or a publisher, a geography, a vendor, a version."""


class Route(NamedTuple):
    """Where a request goes, and how it is checked."""

    upstream_path: str
    """The path to append to the API's `url`."""
    api_path: str
    """The equivalent path of the provider's own API, which selects the adapter."""
    model: str | None = None
    """The model that the cloud takes from the path, if `api_path` does not contain it."""


def resolve_route(api: Api, path: str) -> Route:
    """Return the route of the agent's request to `path`. The project and the region come only from `api`."""
    return ROUTE_RESOLVERS[api.cloud](api, path) if api.cloud else Route(path, path)


def build_probe_path(api: Api, model: str) -> str:
    """Return a path at which an agent could call `model` of the cloud API `api`."""
    if api.kind == "openai":
        return "/chat/completions"
    if api.cloud == "vertex":
        return f"/models/{model}:{'generateContent' if api.kind == 'gemini' else 'rawPredict'}"
    if api.cloud == "bedrock" and not is_mantle_url(api.url):
        return f"/model/{quote(model, safe='')}/{'converse' if api.kind == 'converse' else 'invoke'}"
    return "/v1/messages"


def is_same_model(cloud_model_id: str, reported_name: str) -> bool:
    """Return whether a response's `reported_name` is the provider's own spelling of a cloud's id for the model."""
    return CLOUD_MODEL_AFFIX_PATTERN.sub("", cloud_model_id).replace("@", "-") == reported_name


def is_mantle_url(url: str) -> bool:
    """Return whether `url` is Bedrock's endpoint for the providers' own formats, which has its own signing name."""
    return "bedrock-mantle" in url


def _resolve_bedrock_route(api: Api, path: str) -> Route:
    match = BEDROCK_PATH_PATTERN.fullmatch(path)
    if not match or match["operation"] not in API_PATH_BY_BEDROCK_OPERATION:
        return Route(path, path)
    model = unquote(match["model"])
    upstream_path = f"/model/{quote(model, safe='')}/{match['operation']}"
    return Route(upstream_path, API_PATH_BY_BEDROCK_OPERATION[match["operation"]], model)


def _resolve_vertex_route(api: Api, path: str) -> Route:
    relative_path = VERTEX_PREFIX_PATTERN.sub("", unquote(path))
    prefix = VERTEX_PATH_TEMPLATES[api.kind].format(project=api.project, region=api.region)
    api_path = "/messages/count_tokens" if relative_path == VERTEX_TOKEN_COUNT_PATH else relative_path
    return Route(prefix + relative_path, api_path)


def _resolve_azure_route(api: Api, path: str) -> Route:
    """A `url` that has a path, as the portal shows it, is used as it is."""
    has_url_path = bool(urlsplit(api.url).path)
    deployment = AZURE_DEPLOYMENT_PATTERN.fullmatch(path)
    if deployment and not has_url_path:
        upstream_path = f"/openai/deployments/{deployment['model']}{deployment['api_path']}"
        return Route(upstream_path, deployment["api_path"], unquote(deployment["model"]))
    if has_url_path:
        return Route(path, path)
    api_path = AZURE_PREFIX_PATTERN.sub("", path)
    # OpenAI's client for Azure calls /openai/responses, with an `api-version` that only that path accepts.
    return Route(path if path.startswith(f"/{api.kind}/") else f"/{api.kind}/v1{api_path}", api_path)


ROUTE_RESOLVERS: dict[Cloud, Callable[[Api, str], Route]] = {
    "bedrock": _resolve_bedrock_route,
    "vertex": _resolve_vertex_route,
    "azure": _resolve_azure_route,
}
