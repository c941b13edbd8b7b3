"""Forwarding of an agent's HTTP request to one of its declared `services`."""

import asyncio
from contextlib import suppress
from http import HTTPStatus

import aiohttp
from aiohttp import web

from harness.gateway.faults import GatewayFaultError, InfrastructureFault
from harness.gateway.meter import AttemptMeter
from harness.gateway.redaction import StreamRedactor
from harness.gateway.request_policy import reject_path_traversal
from harness.gateway.transcript import HostCall
from harness.gateway.upstream import NETWORK_ERRORS, TokenRefresher, UpstreamClient, describe_network_error
from harness.storage.reasons import Termination

MAX_RECORDED_TARGET_LENGTH = 1000


async def handle_service_call(
    meter: AttemptMeter, name: str, upstream: UpstreamClient, request: web.BaseRequest, path: str, body: bytes
) -> web.StreamResponse:
    """Forward `request` to `path` of the service `name`, stream the redacted response, and record the call.

    Respond with 504 at the service's `timeout`. Raise `GatewayFaultError` on a network error or a rejected key.
    """
    service = meter.config.agent.services[name]
    start_offset = meter.get_elapsed_seconds()
    reject_path_traversal(path)
    await meter.record_egress(service.hosts)

    status = None
    timeout_message = f"bakeoff: {name} exceeded its timeout of {service.timeout:g} s."
    response: web.StreamResponse = web.Response(status=HTTPStatus.GATEWAY_TIMEOUT, text=timeout_message)
    try:
        async with asyncio.timeout(service.timeout):
            upstream_response = await _send_request(upstream, request, path, body, meter.config.task_context)
            async with upstream_response:
                headers = upstream.build_response_headers(upstream_response)
                response = web.StreamResponse(status=upstream_response.status, headers=headers)
                with suppress(ConnectionResetError):  # The agent disconnected.
                    await response.prepare(request)
                    await _stream_body(upstream_response, response, upstream.credentials.secrets)
                status = upstream_response.status
    except TimeoutError:
        if response.prepared and request.transport:
            request.transport.abort()  # Otherwise the agent would take the partial body for a complete one.
    except NETWORK_ERRORS as error:
        cause = f"The service {name} failed, with {describe_network_error(error)}."
        raise GatewayFaultError(InfrastructureFault(Termination.SERVICE_FAULT, cause)) from None
    finally:
        seconds = meter.get_elapsed_seconds(since=start_offset)
        target = f"{path}?{request.rel_url.raw_query_string}".rstrip("?")
        request_line = (request.method, target[:MAX_RECORDED_TARGET_LENGTH])
        meter.record_event(
            HostCall(kind="service", at=start_offset, seconds=seconds, name=name, request=request_line, status=status)
        )
    return response


async def _send_request(
    upstream: UpstreamClient, request: web.BaseRequest, path: str, body: bytes, task_context: dict[str, str]
) -> aiohttp.ClientResponse:
    """Send the request with `task_context` as `bakeoff-*` headers. After a 401, send it again with a new token."""
    context_headers = {f"bakeoff-{key.replace('_', '-')}": value for key, value in task_context.items()}
    query = request.rel_url.raw_query_string
    token_refresher = TokenRefresher(upstream)
    while True:
        auth_headers = await upstream.credentials.load_auth_headers()
        gateway_headers = auth_headers | context_headers
        response = await upstream.send_request(request.method, path, query, request.headers, gateway_headers, body)
        if response.status != HTTPStatus.UNAUTHORIZED:
            return response
        response.close()
        token_refresher.handle_authentication_failure(response.status, auth_headers)


async def _stream_body(source: aiohttp.ClientResponse, destination: web.StreamResponse, secrets: set[bytes]) -> None:
    redactor = StreamRedactor(secrets)
    async for chunk in source.content.iter_any():
        await destination.write(redactor.feed(chunk, final=False))
    await destination.write(redactor.feed(b"", final=True))
