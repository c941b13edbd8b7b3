"""Forwarding, retrying and streaming of model calls."""

import http.client
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.storage.reasons import Termination
from tests.support.model_server import (
    OUTPUT_TOKENS,
    ModelReply,
    ModelServer,
    RawResponse,
    encode_sse_events,
    render_reply,
)
from tests.support.processes import wait_until

CHAT_BODY = {"model": "m1", "messages": []}
SSE_HEADERS = {"content-type": "text/event-stream"}


def build_sequence_script(*responses):
    """Return a provider script that returns `responses` in order, and then succeeds."""
    remaining_responses = iter(responses)
    return lambda request: next(remaining_responses, ModelReply())


def test_relay_replaces_key_and_keeps_rest_of_request(start_gateway):
    gateway = start_gateway(kind="anthropic")
    body = b'{ "model":"m1",  "messages": [] }'
    headers = {"x-api-key": "dummy", "authorization": "Bearer dummy", "anthropic-beta": "a,b", "accept-encoding": "br"}
    gateway.send_request("/api/v1/messages?beta=true&key=dummy", body, headers)

    [request] = gateway.provider.calls
    assert request.path == "/v1/messages?beta=true"
    assert request.data == body
    assert request.headers["x-api-key"] == gateway.key
    assert "authorization" not in request.headers
    assert request.headers["anthropic-beta"] == "a,b"
    assert request.headers["accept-encoding"] == "identity"


@pytest.mark.parametrize("status", [200, 400, 401, 403])
def test_relay_redacts_echoed_key(start_gateway, status):
    def send_key_back(request):
        authorization = request.headers["authorization"]
        body = json.dumps({"choices": [{"message": {"content": authorization}}]})
        return RawResponse(status, [body.encode()], {"x-echo": authorization})

    gateway = start_gateway(send_key_back)
    response = gateway.send_chat()
    assert gateway.key in gateway.provider.calls[0].headers["authorization"]
    assert gateway.key.encode() not in response.data
    assert gateway.key not in str(response.headers)
    assert gateway.key not in str(gateway.close())
    assert gateway.key not in str(gateway.meter.fault)


@pytest.mark.slow
def test_relay_retries_transparently_and_counts_throttled_time(start_gateway):
    overloaded_event = {"type": "error", "error": {"type": "overloaded_error"}}
    script = build_sequence_script(
        RawResponse(429, headers={"retry-after": "0.3"}),
        RawResponse(529),
        RawResponse(200, encode_sse_events([overloaded_event]), SSE_HEADERS),
        RawResponse(chunks=[b'{"choices": '], truncated=True),
    )
    gateway = start_gateway(script)
    started_at = time.monotonic()
    assert gateway.send_chat().status == 200
    assert 0.3 <= gateway.meter.compute_throttled_seconds() <= time.monotonic() - started_at
    assert len(gateway.close().calls[0].faults) == 4
    assert gateway.compute_usage().calls == 1
    assert gateway.meter.fault is None


def test_relay_terminates_attempt_when_retries_are_exhausted(start_gateway):
    gateway = start_gateway(lambda request: RawResponse(503), api={"retries": 2})
    gateway.send_chat()
    assert len(gateway.provider.calls) == 3
    assert gateway.meter.fault.reason == Termination.PROVIDER_FAULT
    assert gateway.meter.stop_reason == Termination.PROVIDER_FAULT


@pytest.mark.slow
def test_relay_records_provider_fault_if_agent_disconnects_while_throttled(start_gateway):
    gateway = start_gateway(build_sequence_script(RawResponse(429, headers={"retry-after": "0.3"})))
    connection = http.client.HTTPConnection("127.0.0.1", gateway.port)
    connection.request("POST", "/api/chat/completions", json.dumps(CHAT_BODY))
    wait_until(lambda: gateway.provider.calls)
    connection.close()
    gateway.close()
    assert gateway.meter.fault.reason == Termination.PROVIDER_FAULT


def test_relay_passes_context_overflow_to_agent(start_gateway):
    failure_event = {"type": "response.failed", "response": {"error": {"code": "context_length_exceeded"}}}
    script = build_sequence_script(
        RawResponse(400, [b'{"error": "too long"}']),
        RawResponse(200, encode_sse_events([failure_event]), SSE_HEADERS),
    )
    gateway = start_gateway(script)
    assert gateway.send_chat().data == b'{"error": "too long"}'
    assert b"context_length" in gateway.send_request("/api/responses", {"model": "m1", "stream": True}).data
    assert len(gateway.close().calls) == 2
    assert gateway.meter.fault is None


def test_relay_does_not_follow_redirect(start_gateway):
    with ModelServer() as other_server:
        redirect = RawResponse(307, headers={"location": f"{other_server.url}/chat/completions"})
        gateway = start_gateway(lambda request: redirect)
        assert gateway.send_chat().status == 403
    assert other_server.calls == []
    assert gateway.meter.fault.reason == Termination.PROVIDER_REFUSED


@pytest.mark.slow
def test_relay_streams_64_responses_concurrently_without_buffering(start_gateway):
    stream_count = 64
    # No stream continues until every client has received its first chunk.
    first_chunk_barrier = threading.Barrier(2 * stream_count, timeout=30)

    def generate_chunks(request):
        first_chunk, *remaining_chunks = render_reply(request, ModelReply()).chunks
        yield first_chunk
        first_chunk_barrier.wait()
        yield from remaining_chunks

    def read_stream(_):
        response = gateway.open_response("/api/chat/completions", CHAT_BODY | {"stream": True})
        assert b"Done." in response.readline()
        first_chunk_barrier.wait()
        return response.read()

    gateway = start_gateway(lambda request: RawResponse(200, generate_chunks(request), SSE_HEADERS))
    with ThreadPoolExecutor(stream_count) as executor:
        assert all(b"[DONE]" in body for body in executor.map(read_stream, range(stream_count)))
    assert gateway.compute_usage().output_tokens == stream_count * OUTPUT_TOKENS


@pytest.mark.slow
def test_relay_shares_concurrency_limit_and_counts_queueing_as_throttled(start_gateway):
    active_requests = []
    concurrency_samples = []

    def send_delayed_reply(request):
        active_requests.append(request)
        time.sleep(0.05)
        concurrency_samples.append(len(active_requests))
        active_requests.pop()
        return ModelReply()

    first_gateway = start_gateway(send_delayed_reply, api={"concurrency": 2})
    second_gateway = start_gateway(api={"concurrency": 2, "url": first_gateway.provider.url})
    gateways = [first_gateway, second_gateway]
    with ThreadPoolExecutor(8) as executor:
        statuses = set(executor.map(lambda gateway: gateway.send_chat().status, gateways * 4))
    assert statuses == {200}
    assert max(concurrency_samples) == 2
    assert sum(gateway.meter.compute_throttled_seconds() for gateway in gateways) > 0.05
