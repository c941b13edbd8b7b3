"""Validation of a key before any attempt starts, with requests that contain no source code and are not billed."""

import asyncio
import json
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path

import aiohttp

from harness.errors import InvalidInputError
from harness.gateway.clouds.identities import require_cloud_sdk
from harness.gateway.clouds.routes import build_probe_path, resolve_route
from harness.gateway.provider_errors import ErrorKind, classify_error
from harness.gateway.redaction import redact_secrets
from harness.gateway.upstream import NETWORK_ERRORS, UpstreamClient, get_connection_pool
from harness.protocol.api import Api, Endpoint

PROBE_TIMEOUT_SECONDS = 10
ANTHROPIC_VERSION = "2023-06-01"
UNAVAILABLE_MODEL_KINDS = (ErrorKind.MODEL_NOT_FOUND, ErrorKind.ACCESS_DENIED, ErrorKind.BILLING)
PROBE_PATHS_BY_API_KIND = {
    "anthropic": ("/v1/models", "/v1/messages"),
    "openai": ("/models", "/chat/completions"),
    "gemini": ("/v1beta/models", "/v1beta/models/{model}:generateContent"),
}
"""The path that lists the models, and an inference path."""


def require_valid_key(endpoint: Endpoint, model: str | None, working_directory: Path) -> None:
    """Raise `InvalidInputError` if the key of `endpoint` is unavailable, or if a model API rejects it.

    An outage says nothing about the key and raises nothing; the attempts will encounter it and retry.
    """
    pool = get_connection_pool()
    upstream = pool.get_upstream(endpoint, working_directory)
    pool.run_coroutine(_probe_key(upstream, model))


async def _probe_key(upstream: UpstreamClient, model: str | None) -> None:
    auth_headers = await upstream.credentials.load_auth_headers()
    api = upstream.endpoint
    if isinstance(api, Api) and api.cloud:
        require_cloud_sdk(api.cloud)
        with suppress(*NETWORK_ERRORS):
            async with asyncio.timeout(PROBE_TIMEOUT_SECONDS):
                await _probe_cloud(upstream, api, model or "", auth_headers)
        return
    if not auth_headers or not isinstance(api, Api) or api.kind not in PROBE_PATHS_BY_API_KIND:
        return

    headers = {"content-type": "application/json"}
    if api.kind == "anthropic":
        headers["anthropic-version"] = ANTHROPIC_VERSION
    # A key may be valid for inference but not for listing models, so an empty inference request decides.
    listing_path, inference_path = PROBE_PATHS_BY_API_KIND[api.kind]
    probes = [("GET", listing_path, b""), ("POST", inference_path.format(model=model), b"{}")]

    with suppress(*NETWORK_ERRORS):
        async with asyncio.timeout(PROBE_TIMEOUT_SECONDS):
            for method, path, body in probes:
                async with await upstream.send_request(method, path, "", headers, auth_headers, body) as response:
                    status = response.status
                    if status < HTTPStatus.BAD_REQUEST:
                        return
                    error = classify_error(status, response.headers, await response.read())
                    if status != HTTPStatus.FORBIDDEN and error.kind is not ErrorKind.AUTHENTICATION:
                        return

            # A 403 is inconclusive: the empty request names no model, which some API gateways forbid.
            if status != HTTPStatus.FORBIDDEN:
                fault = upstream.build_key_refused_fault(status)
                raise InvalidInputError(fault.cause, fault.next_step, code="key_refused")


async def _probe_cloud(upstream: UpstreamClient, api: Api, model: str, auth_headers: dict[str, str]) -> None:
    """Call `model` without a prompt. The cloud rejects that as invalid only if the rest of the request is right."""
    route = resolve_route(api, build_probe_path(api, model))
    is_model_in_path = route.model or (api.kind != "openai" and api.cloud == "vertex")
    body = json.dumps({} if is_model_in_path else {"model": model}).encode()
    headers = {"content-type": "application/json", "anthropic-version": ANTHROPIC_VERSION}
    next_step = "Check the agent's `model`, its API's `region`, `project` and `url`, and your access to that model."
    try:
        response = await upstream.send_request("POST", route.upstream_path, "", headers, auth_headers, body)
    except aiohttp.ClientConnectorDNSError:
        raise InvalidInputError(
            f"The host of {api.url} is unknown.", next_step, code="cloud_model_unavailable"
        ) from None
    async with response:
        error_body = redact_secrets(await response.read(), upstream.credentials.secrets)
    if response.status < HTTPStatus.MULTIPLE_CHOICES:
        return

    error = classify_error(response.status, response.headers, error_body)
    if error.kind is ErrorKind.AUTHENTICATION:
        fault = upstream.build_key_refused_fault(response.status)
        raise InvalidInputError(fault.cause, fault.next_step, code="key_refused")
    if error.kind in UNAVAILABLE_MODEL_KINDS or response.status == HTTPStatus.NOT_FOUND:
        cause = f"{api.url} does not serve {model} to this account: {error.description}"
        raise InvalidInputError(cause, next_step, code="cloud_model_unavailable")
