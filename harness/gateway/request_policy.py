"""The rules for which requests may reach a model API. This module must not import aiohttp."""

import re
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from urllib.parse import unquote

from harness.gateway.clouds.routes import Route, resolve_route
from harness.gateway.providers.base import (
    MALFORMED_JSON_ERRORS,
    ROUTING_KEYS,
    JsonObject,
    ProviderAdapter,
    list_enabled_keys,
    parse_request_body,
    sanitize_external_name,
)
from harness.gateway.providers.openai_chat import OpenAIChatAdapter, add_usage_option
from harness.gateway.providers.registry import PROVIDER_ADAPTERS
from harness.gateway.transcript import RefusalKind
from harness.protocol.api import Api

REFUSAL_MESSAGES: dict[RefusalKind, str] = {
    "model": "the model {} is outside the pin",
    "provider_tool": "{} would have the provider search, fetch or run something",
    "path": "{} is not a path that may be called",
    "host": "{} is another host",
    "budget": "the cap on {} is spent",
    "unreadable": "the request to {} cannot be read",
}


class RequestRefusedError(Exception):
    """The agent made a request that is not allowed. `subject` is the offending model, tool, path, host or cap."""

    def __init__(self, kind: RefusalKind, subject: object) -> None:
        self.kind = kind
        self.subject = sanitize_external_name(subject)
        super().__init__(REFUSAL_MESSAGES[kind].format(self.subject))


@dataclass(frozen=True)
class AdmittedRequest:
    """A request that may be sent. For an API of kind `other`, only `path` and `raw_body` are set."""

    path: str
    """The path to append to the API's `url`."""
    raw_body: bytes
    """The bytes to send."""
    adapter: ProviderAdapter | None = None
    body: JsonObject = field(default_factory=dict)
    model: str | None = None
    is_token_count: bool = False
    """Whether the request only counts tokens, which is not billed."""
    usage_option_added: bool = False
    """Whether the gateway added `stream_options.include_usage` to `raw_body`."""


def reject_path_traversal(path: str) -> None:
    """Raise `RequestRefusedError` if `path` could escape the endpoint's URL, however the server decodes it."""
    decoded_path = unquote(unquote(path)).replace("\\", "/")
    if any(segment.partition(";")[0] in (".", "..") for segment in decoded_path.split("/")):
        raise RequestRefusedError("path", path)


def admit_request(api: Api, pinned_models: tuple[str, ...], method: str, path: str, raw_body: bytes) -> AdmittedRequest:
    """Check a request's path, models and tools, and return it in the form in which it is sent.

    Raise `RequestRefusedError` if it is not allowed, or if its body cannot be parsed and therefore not checked.
    """
    reject_path_traversal(path)
    if api.kind == "other":
        _require_declared_path(api, path)
        return AdmittedRequest(path, raw_body)

    route = resolve_route(api, path)
    adapter, path_match = _select_adapter(api, method, path, route)
    try:
        sent_body = parse_request_body(raw_body)
        body = {"model": route.model} | sent_body if route.model else sent_body
        models = [*filter(None, [route.model]), *adapter.iter_requested_models(path_match, body)]
        _require_pinned_models(models, pinned_models, body)
        for tool in adapter.iter_provider_tools(body):
            raise RequestRefusedError("provider_tool", tool)
        amended_body = add_usage_option(sent_body, raw_body) if isinstance(adapter, OpenAIChatAdapter) else None
    except MALFORMED_JSON_ERRORS:
        raise RequestRefusedError("unreadable", path) from None

    return AdmittedRequest(
        path=route.upstream_path,
        raw_body=amended_body or raw_body,
        adapter=adapter,
        body=body,
        model=str(models[0]),
        is_token_count=bool(path_match.groupdict().get("token_count")),
        usage_option_added=bool(amended_body),
    )


def _require_declared_path(api: Api, path: str) -> None:
    if api.paths and not any(fnmatchcase(path.lstrip("/"), pattern.lstrip("/")) for pattern in api.paths):
        raise RequestRefusedError("path", path)


def _select_adapter(api: Api, method: str, path: str, route: Route) -> tuple[ProviderAdapter, re.Match[str]]:
    """Return the adapter that serves `path`, and its match of the route's API path. Only POST is allowed."""
    if method == "POST":
        for adapter in PROVIDER_ADAPTERS[api.kind]:
            if match := adapter.inference_path_pattern.fullmatch(route.api_path):
                return adapter, match
    raise RequestRefusedError("path", path)


def _require_pinned_models(models: list[object], pinned_models: tuple[str, ...], body: JsonObject) -> None:
    """Refuse a model outside the pin, and any key of `body` that could route the request to one."""
    for model in models:
        if model not in pinned_models:
            raise RequestRefusedError("model", model or "(none)")

    routing_keys = list_enabled_keys(body, ROUTING_KEYS)
    if routing_keys:
        raise RequestRefusedError("model", f"[{routing_keys[0]}]")
