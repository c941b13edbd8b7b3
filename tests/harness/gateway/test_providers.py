"""Parsing of each API format's requests and responses, through a running gateway."""

import json
import random
import threading
from itertools import pairwise

import pytest

from harness.storage.reasons import Termination
from tests.support.model_server import (
    CACHED_TOKENS,
    OPENING_EVENT_COUNTS,
    OUTPUT_TOKENS,
    UNCACHED_TOKENS,
    ModelReply,
    RawResponse,
    render_reply,
)

MESSAGES = [{"role": "user", "content": "Fix it"}]
SPENDING = {"prices": {"m1": {"input": 2, "cached": 0.5, "output": 10}}}
COST_PER_CALL = 290e-6
REQUEST_BY_FORMAT = {
    "messages": ("anthropic", "/api/v1/messages", {"model": "m1", "messages": MESSAGES}),
    "chat": ("openai", "/api/chat/completions", {"model": "m1", "messages": MESSAGES}),
    "responses": ("openai", "/api/responses", {"model": "m1", "input": MESSAGES}),
    "gemini": ("gemini", "/api/v1beta/models/m1:generateContent", {"contents": [{"parts": [{"text": "Fix it"}]}]}),
}


def build_request(api_format, is_streaming):
    """Return the API kind, the path and the body of a request."""
    kind, path, body = REQUEST_BY_FORMAT[api_format]
    if not is_streaming:
        return kind, path, body
    if api_format == "gemini":
        return kind, path.replace(":generateContent", ":streamGenerateContent?alt=sse"), body
    return kind, path, body | {"stream": True}


def list_parts(call):
    return [(part.role, part.text) for part in call.parts]


@pytest.mark.parametrize("is_streaming", [False, True])
@pytest.mark.parametrize("api_format", REQUEST_BY_FORMAT)
def test_adapter_reads_usage_and_conversation_from_random_chunks(start_gateway, api_format, is_streaming):
    def send_random_chunks(request):
        response = render_reply(request, ModelReply(tool=("bash", {"command": "ls"})))
        data = b"".join(response.chunks)
        rng = random.Random(api_format)
        offsets = sorted({0, len(data)} | {rng.randrange(len(data)) for _ in range(30)})
        return RawResponse(chunks=[data[start:end] for start, end in pairwise(offsets)], headers=response.headers)

    kind, path, body = build_request(api_format, is_streaming)
    gateway = start_gateway(send_random_chunks, kind, spending=SPENDING)
    assert [gateway.send_request(path, body).status for _ in range(2)] == [200, 200]

    usage = gateway.compute_usage()
    assert usage.input_tokens == 2 * UNCACHED_TOKENS
    assert usage.cached_tokens == 2 * CACHED_TOKENS
    assert usage.output_tokens == 2 * OUTPUT_TOKENS
    assert usage.cost == pytest.approx(2 * COST_PER_CALL)
    assert usage.models == ("m1",)
    assert usage.models_outside_pin == ()
    assert gateway.meter.fault is None

    first_parts, second_parts = map(list_parts, gateway.close().calls)
    assert first_parts[0] == ("user", "Fix it")
    assert first_parts[-1] == ("tool call", 'bash {"command": "ls"}')
    assert second_parts == first_parts[1:]


@pytest.mark.parametrize("api_format", REQUEST_BY_FORMAT)
def test_adapter_records_responding_model_outside_pin(start_gateway, api_format):
    kind, path, body = build_request(api_format, is_streaming=True)
    gateway = start_gateway(lambda request: ModelReply(model="m1-2027"), kind)
    gateway.send_request(path, body)
    assert gateway.compute_usage().models_outside_pin == ("m1-2027",)


@pytest.mark.parametrize("is_connection_broken", [False, True])
@pytest.mark.parametrize("api_format", REQUEST_BY_FORMAT)
def test_adapter_reports_incomplete_stream_as_provider_fault(start_gateway, api_format, is_connection_broken):
    response_started = threading.Event()

    def generate_first_output(request):
        yield from render_reply(request, ModelReply()).chunks[: OPENING_EVENT_COUNTS[request.api_format] + 1]
        response_started.wait(5)

    def send_incomplete_stream(request):
        headers = {"content-type": "text/event-stream"}
        return RawResponse(200, generate_first_output(request), headers, truncated=is_connection_broken)

    kind, path, body = build_request(api_format, is_streaming=True)
    gateway = start_gateway(send_incomplete_stream, kind)
    response = gateway.open_response(path, body)
    response_started.set()
    response.read()
    assert gateway.compute_usage().output_tokens is None
    assert gateway.meter.fault.reason == Termination.PROVIDER_FAULT
    assert gateway.meter.stop_reason == Termination.PROVIDER_FAULT


def test_chat_stream_is_counted_and_shows_usage_event_only_on_request(start_gateway):
    gateway = start_gateway()
    assert b"usage" not in gateway.send_chat(stream=True).data
    assert b"usage" in gateway.send_chat(stream=True, stream_options={"include_usage": True}).data
    assert gateway.compute_usage().output_tokens == 2 * OUTPUT_TOKENS


def test_anthropic_adapter_bills_cache_writes_and_compaction(start_gateway):
    message_usage = {"input_tokens": 1, "cache_creation_input_tokens": 10, "output_tokens": 2}
    iterations = [{"type": "compaction", "input_tokens": 100, "output_tokens": 20}, {"type": "message"} | message_usage]
    message = {"type": "message", "usage": message_usage | {"iterations": iterations}}
    spending = {"prices": {"m1": {"input": 1, "cache_write": 3, "output": 5}}}
    kind, path, body = build_request("messages", is_streaming=False)
    gateway = start_gateway(lambda request: RawResponse(chunks=[json.dumps(message).encode()]), kind, spending=spending)
    gateway.send_request(path, body)

    usage = gateway.compute_usage()
    assert usage.input_tokens == 111
    assert usage.cost == pytest.approx((101 * 1 + 10 * 3 + 22 * 5) / 1e6)


@pytest.mark.parametrize("key", ["functionResponse", "function_response"])
def test_gemini_adapter_reads_tool_result_in_either_spelling(start_gateway, key):
    gateway = start_gateway(kind="gemini")
    part = {key: {"name": "bash", "response": {"output": "3 passed"}}}
    gateway.send_request("/api/v1beta/models/m1:generateContent", {"contents": [{"role": "user", "parts": [part]}]})
    assert list_parts(gateway.close().calls[0])[0] == ("tool result", "3 passed")
