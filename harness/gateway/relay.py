"""Forwarding of one model call: sent with the real key, retried until the model's first output, then streamed."""

import asyncio
import logging
import time
from contextlib import suppress
from dataclasses import replace
from http import HTTPStatus

import aiohttp
from aiohttp import web

from harness.gateway import retries
from harness.gateway.call_accounting import ModelCallState, record_model_call
from harness.gateway.faults import GatewayFaultError, InfrastructureFault
from harness.gateway.meter import AttemptMeter, ThrottleInterval
from harness.gateway.provider_errors import REQUEST_KINDS, RETRYABLE_KINDS, ErrorKind, ProviderError, classify_error
from harness.gateway.redaction import redact_secrets
from harness.gateway.request_policy import AdmittedRequest
from harness.gateway.response_reader import ResponseReader
from harness.gateway.upstream import NETWORK_ERRORS, TokenRefresher, UpstreamClient, describe_network_error
from harness.storage.reasons import Termination

logger = logging.getLogger(__name__)

MAX_HOLD_SECONDS = 10
"""How long a stream's opening events are held back. An agent's own timeout for the first byte must not expire."""
CONNECTION_POLL_SECONDS = 0.25


class FailedRequestError(Exception):
    """A request failed with `error`, before any of its response was sent to the agent."""

    def __init__(self, error: ProviderError) -> None:
        self.error = error


class ModelCallRelay:
    """Forwards the agent's `request`, which was admitted as `admitted_request`, to the API `api_name`."""

    def __init__(
        self,
        meter: AttemptMeter,
        api_name: str,
        upstream: UpstreamClient,
        request: web.BaseRequest,
        path: str,
        admitted_request: AdmittedRequest,
    ) -> None:
        self._meter = meter
        self._api = meter.config.agent.all_apis[api_name]
        self._upstream = upstream
        self._secrets = upstream.credentials.secrets
        self._request = request
        self._call = ModelCallState(api_name, path, admitted_request, meter.get_elapsed_seconds())
        self._throttle_interval = ThrottleInterval()
        self._is_throttled = False
        self._token_refresher = TokenRefresher(upstream)
        self._poll_timer: asyncio.TimerHandle | None = None

    async def forward_request(self, semaphore: asyncio.Semaphore) -> web.StreamResponse:
        """Send the request while holding `semaphore`, and return the response for the agent.

        The call is recorded and charged however it ends. Raise `GatewayFaultError` if no try can succeed.
        """
        self._poll_connection()
        try:
            if semaphore.locked():
                self._mark_throttled()
            async with semaphore:
                return await self._send_with_retries()
        except asyncio.CancelledError:
            if self._call.failures and not self._call.reader:
                self._meter.record_fault(self._build_outage_fault())
            raise
        finally:
            if self._poll_timer:
                self._poll_timer.cancel()
            if self._throttle_interval.ended_at is None:
                self._throttle_interval.ended_at = time.monotonic()
            self._meter.last_received_at.pop(self, None)
            await record_model_call(self._meter, self._call)

    def _mark_throttled(self) -> None:
        """Exclude the time from the call's arrival to its successful try from the agent's clock."""
        if not self._is_throttled:
            self._is_throttled = True
            self._meter.throttle_intervals.append(self._throttle_interval)

    def _poll_connection(self) -> None:
        """Check the agent's connection now, and then periodically. aiohttp does not report a disconnection."""
        self._check_connection()
        self._poll_timer = asyncio.get_running_loop().call_later(CONNECTION_POLL_SECONDS, self._poll_connection)

    def _check_connection(self) -> None:
        """If the agent has disconnected from an incomplete response, record how long the provider had been silent."""
        call = self._call
        is_complete = call.reader and call.reader.response.is_complete
        if self._request.transport is None and call.abandoned_after_seconds is None and not is_complete:
            call.abandoned_after_seconds = self._measure_silence()

    def _measure_silence(self) -> float:
        now = time.monotonic()
        return now - self._meter.last_received_at.get(self, now)

    def _mark_data_received(self) -> None:
        self._check_connection()
        self._call.longest_silence_seconds = max(self._call.longest_silence_seconds, self._measure_silence())
        self._meter.last_received_at[self] = time.monotonic()

    def _build_outage_fault(self) -> InfrastructureFault:
        failures = self._call.failures
        cause = f"{self._api.url} failed {len(failures)} times, last with {failures[-1]}."
        return InfrastructureFault(Termination.PROVIDER_FAULT, cause)

    def _build_fault(self, error: ProviderError) -> InfrastructureFault:
        """Return the fault that voids the try after `error`, which the agent did not cause and no retry can hide."""
        cause = f"{self._api.url} failed with {error.description}."
        match error.kind:
            case ErrorKind.AUTHENTICATION:
                return self._upstream.build_key_refused_fault(error.status or HTTPStatus.UNAUTHORIZED)
            case ErrorKind.BILLING:
                cause = f"The account is out of credit or at its spend limit: {cause}"
                next_step = "Add credit or raise the provider's limit, then run the same command again."
                return InfrastructureFault(Termination.KEY_REFUSED, cause, next_step, is_fatal=True)
            case ErrorKind.ACCESS_DENIED:
                # After a delivered call, a firewall may have blocked this one request. The next try's first call tells.
                is_fatal = not any(result.is_delivered for result in self._meter.call_results)
                next_step = "Check `api.url` and the key's permissions."
                return InfrastructureFault(Termination.PROVIDER_REFUSED, cause, next_step, is_fatal)
            case ErrorKind.MODEL_NOT_FOUND:
                next_step = "Check the agent's `model`, `side_models` and `api.url`."
                return InfrastructureFault(Termination.PROVIDER_REFUSED, cause, next_step)
            case _:
                return InfrastructureFault(Termination.PROVIDER_FAULT, cause)

    def _record_failure(self, error: ProviderError) -> None:
        self._call.error = error
        self._call.failures.append(redact_secrets(error.description.encode(errors="replace"), self._secrets).decode())

    async def _send_with_retries(self) -> web.StreamResponse:
        while True:
            auth_headers = await self._upstream.credentials.load_auth_headers()
            try:
                return await self._send_once(auth_headers)
            except NETWORK_ERRORS as network_error:
                error = ProviderError(ErrorKind.UNAVAILABLE, describe_network_error(network_error))
            except FailedRequestError as failure:
                error = failure.error

            self._meter.last_received_at.pop(self, None)
            self._record_failure(error)
            self._mark_throttled()
            if error.kind is ErrorKind.AUTHENTICATION:
                status = error.status or HTTPStatus.UNAUTHORIZED
                self._token_refresher.handle_authentication_failure(status, auth_headers)
                continue
            if error.kind not in RETRYABLE_KINDS:
                raise GatewayFaultError(self._build_fault(error))

            failure_count = len(self._call.failures)
            if failure_count > self._api.retries + self._token_refresher.refresh_count:
                raise GatewayFaultError(self._build_outage_fault())
            delay = retries.compute_retry_delay(failure_count, error)
            logger.debug("Retry %d of a call to %s in %.2f s", failure_count, self._api.url, delay)
            await asyncio.sleep(delay)

    async def _send_once(self, auth_headers: dict[str, str]) -> web.StreamResponse:
        sent_at = time.monotonic()
        self._meter.last_received_at[self] = sent_at
        self._call.status = None
        self._call.error = None
        upstream_response = await self._upstream.send_request(
            self._request.method,
            self._call.request.path,
            self._request.rel_url.raw_query_string,
            self._request.headers,
            auth_headers,
            self._call.request.raw_body,
        )

        async with upstream_response:
            self._call.status = upstream_response.status
            if upstream_response.status < HTTPStatus.MULTIPLE_CHOICES:
                return await self._relay_successful_response(upstream_response, sent_at)

            body = redact_secrets(await upstream_response.read(), self._secrets)
            self._call.error = self._classify_error(upstream_response, body)
            if self._call.error.kind not in REQUEST_KINDS:
                raise FailedRequestError(self._call.error)
            self._end_throttling(sent_at)
            self._call.error_body = body
            headers = self._upstream.build_response_headers(upstream_response)
            return web.Response(status=upstream_response.status, headers=headers, body=body)

    def _classify_error(self, upstream_response: aiohttp.ClientResponse, body: bytes) -> ProviderError:
        """Return the result of `classify_error`, corrected by what is known about this call's endpoint."""
        error = classify_error(upstream_response.status, upstream_response.headers, body)
        request = self._call.request
        if error.kind is ErrorKind.MODEL_NOT_FOUND and request.is_token_count:  # Many servers cannot count tokens.
            return replace(error, kind=ErrorKind.INVALID_REQUEST)

        is_missing = error.status in (HTTPStatus.NOT_FOUND, HTTPStatus.GONE) and not error.has_known_code
        if is_missing and request.adapter and error.kind is ErrorKind.INVALID_REQUEST:
            results = self._meter.call_results
            if any(result.is_delivered and result.endpoint == self._call.endpoint for result in results):
                return replace(error, kind=ErrorKind.MODEL_NOT_FOUND)
        return error

    def _find_response_error(
        self, upstream_response: aiohttp.ClientResponse, reader: ResponseReader, *, has_ended: bool
    ) -> ProviderError | None:
        """Return the error in the body that `reader` has read. If `has_ended`, an incomplete body is an error too."""
        if reader.response.error:
            return self._classify_error(upstream_response, reader.response.error.encode(errors="replace"))
        if has_ended and reader.is_truncated:
            return ProviderError(ErrorKind.UNAVAILABLE, "a response that ended early or cannot be parsed")
        return None

    def _end_throttling(self, sent_at: float) -> None:
        """End the throttle interval at `sent_at`. Raise `GatewayFaultError` if the agent disconnected meanwhile."""
        self._throttle_interval.ended_at = sent_at
        if self._is_throttled and self._request.transport is None:
            cause = f"The agent disconnected while the gateway waited for {self._api.url}."
            raise GatewayFaultError(InfrastructureFault(Termination.PROVIDER_FAULT, cause))

    async def _relay_successful_response(
        self, upstream_response: aiohttp.ClientResponse, sent_at: float
    ) -> web.StreamResponse:
        """Check the start of the body while a retry is still possible, then send the response to the agent."""
        admitted_request = self._call.request
        is_json = upstream_response.content_type.endswith("json")
        reader = ResponseReader(admitted_request, self._secrets, upstream_response.content_type)

        # Gemini's `streamGenerateContent` can stream a JSON array, which must not be buffered.
        if admitted_request.adapter and is_json and "streamGenerateContent" not in self._call.path:
            body = await upstream_response.read()
            self._mark_data_received()
            initial_data = reader.feed(body, final=True)
            is_final = True
        else:
            initial_data, is_final = await self._read_opening_events(upstream_response, reader)
        self._call.error = self._find_response_error(upstream_response, reader, has_ended=is_final)
        if self._call.error and self._call.error.kind not in REQUEST_KINDS:
            raise FailedRequestError(self._call.error)

        self._end_throttling(sent_at)
        self._call.reader = reader
        headers = self._upstream.build_response_headers(upstream_response)
        if is_final:
            return web.Response(status=upstream_response.status, headers=headers, body=initial_data)

        response = web.StreamResponse(status=upstream_response.status, headers=headers)
        with suppress(ConnectionError):
            await response.prepare(self._request)
            await response.write(initial_data)
        await self._stream_remaining_body(upstream_response, reader, response)
        return response

    async def _read_opening_events(
        self, upstream_response: aiohttp.ClientResponse, reader: ResponseReader
    ) -> tuple[bytes, bool]:
        """Read up to the model's first output, or for `MAX_HOLD_SECONDS` after the first chunk.

        Return the data to send to the agent, and whether the body has ended.
        """
        held_chunks = []
        hold_timeout = asyncio.timeout(None)
        try:
            async with hold_timeout:
                while True:
                    chunk = await upstream_response.content.readany()
                    self._mark_data_received()
                    held_chunks.append(reader.feed(chunk, final=not chunk))
                    if not chunk or not reader.is_opening:
                        return b"".join(held_chunks), not chunk
                    if hold_timeout.when() is None:
                        hold_timeout.reschedule(asyncio.get_running_loop().time() + MAX_HOLD_SECONDS)
        except TimeoutError:
            if not hold_timeout.expired():
                raise
        return b"".join(held_chunks), False

    async def _stream_remaining_body(
        self, upstream_response: aiohttp.ClientResponse, reader: ResponseReader, response: web.StreamResponse
    ) -> None:
        """Stream the body to its end even if the agent has disconnected, because its tokens are billed.

        An error that the agent did not cause ends the stream at once, and is recorded as a fault.
        """
        error = self._call.error
        has_ended = False
        try:
            while not has_ended and (not error or error.kind in REQUEST_KINDS):
                chunk = await upstream_response.content.readany()
                has_ended = not chunk
                self._mark_data_received()
                data = reader.feed(chunk, final=has_ended)
                error = error or self._find_response_error(upstream_response, reader, has_ended=has_ended)
                await _write_if_connected(response, data)
        except NETWORK_ERRORS as network_error:
            if not error and not reader.response.is_complete:
                error = ProviderError(ErrorKind.UNAVAILABLE, describe_network_error(network_error))

        self._call.error = error
        if error and error.kind not in REQUEST_KINDS:
            self._record_failure(error)
            self._meter.record_fault(self._build_fault(error))


async def _write_if_connected(response: web.StreamResponse, data: bytes) -> None:
    if data and response.prepared:
        with suppress(ConnectionError):
            await response.write(data)
