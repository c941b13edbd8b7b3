"""The classification of providers' errors, and what the gateway does with each class at each point of a request."""

import http.client
import json
import threading
import time

import pytest
from hypothesis import given, strategies

from harness.gateway import call_results, relay
from harness.gateway.call_results import detect_all_calls_rejected, detect_client_timeout
from harness.gateway.provider_errors import ErrorKind, classify_error
from harness.storage.reasons import Termination
from tests.harness.gateway.test_providers import COST_PER_CALL, REQUEST_BY_FORMAT, SPENDING, build_request
from tests.harness.gateway.test_relay import CHAT_BODY, SSE_HEADERS, build_sequence_script
from tests.support.model_server import ModelReply, RawResponse, render_reply, render_stream_error
from tests.support.processes import wait_until

INVALID_REQUEST = {"type": "invalid_request_error"}
RATE_LIMIT = {"code": "rate_limit_exceeded", "message": "Please try again in 50ms."}
GEMINI_QUOTA = {"code": 429, "status": "RESOURCE_EXHAUSTED", "message": "You exceeded your current quota."}
ERROR_EXAMPLES = {
    ErrorKind.RATE_LIMIT: [
        (429, {"type": "rate_limit_error", "message": "Reduce the prompt length or the context size."}),
        (429, RATE_LIMIT),
        (429, GEMINI_QUOTA | {"details": [{"violations": [{"quotaId": "GenerateRequestsPerMinutePerProject"}]}]}),
    ],
    ErrorKind.UNAVAILABLE: [
        (529, {"type": "overloaded_error"}),
        (409, {"type": "conflict_error"}),
        (500, {"code": "server_error", "message": "The request took too long: context deadline exceeded."}),
        (503, {"code": 503, "status": "UNAVAILABLE", "message": "The model is overloaded."}),
    ],
    ErrorKind.MODEL_NOT_FOUND: [
        (404, {"type": "not_found_error", "message": "model: m1"}),
        (400, INVALID_REQUEST | {"code": "model_not_found"}),
        (404, {"code": 404, "status": "NOT_FOUND", "message": "models/m1 is not found for API version v1beta"}),
    ],
    ErrorKind.AUTHENTICATION: [
        (401, {"type": "authentication_error"}),
        (400, {"code": 400, "status": "INVALID_ARGUMENT", "details": [{"reason": "API_KEY_INVALID"}]}),
    ],
    ErrorKind.BILLING: [
        (400, INVALID_REQUEST | {"message": "You have reached your specified API usage limits."}),
        (400, INVALID_REQUEST | {"message": "Your credit balance is too low to access the Anthropic API."}),
        (429, {"type": "rate_limit_error", "details": {"error_code": "enforced_spend_limit_reached"}}),
        (429, {"code": "credit_balance_exhausted"}),
        (429, {"type": "insufficient_quota"}),
        (429, GEMINI_QUOTA | {"details": [{"violations": [{"quotaId": "GenerateRequestsPerDayPerProject"}]}]}),
    ],
    ErrorKind.ACCESS_DENIED: [(403, {"type": "permission_error"})],
    ErrorKind.CONTEXT_OVERFLOW: [
        (500, {"type": "server_error", "message": "Context size has been exceeded."}),
        (400, INVALID_REQUEST | {"message": "input length and `max_tokens` exceed context limit: 199999 + 8192"}),
        (400, INVALID_REQUEST | {"message": "prompt is too long: 200001 tokens > 200000 maximum"}),
        (400, {"code": 400, "message": "The input token count (9) exceeds the maximum number of tokens allowed (8)."}),
    ],
    ErrorKind.CONTENT_POLICY: [
        (400, {"code": "cyber_policy"}),
        (400, INVALID_REQUEST | {"message": "Output blocked by content filtering policy"}),
    ],
    ErrorKind.INVALID_REQUEST: [
        (400, INVALID_REQUEST | {"message": "tools.0.name: Field required"}),
        (400, {"code": "invalid_image"}),
    ],
}


@pytest.mark.parametrize("expected_kind", ErrorKind)
def test_classify_error_gives_same_kind_for_response_and_stream_event(expected_kind):
    for status, error in ERROR_EXAMPLES[expected_kind]:
        assert classify_error(status, {}, json.dumps({"type": "error", "error": error}).encode()).kind is expected_kind
        assert classify_error(200, {}, json.dumps(error).encode()).kind is expected_kind, error


def test_classify_error_follows_retry_header_unless_cause_is_known():
    headers = {"x-should-retry": "true"}
    assert classify_error(400, headers, b"{}").kind is ErrorKind.UNAVAILABLE
    assert classify_error(429, headers, b'{"code": "insufficient_quota"}').kind is ErrorKind.BILLING


@pytest.mark.slow
@given(strategies.integers(200, 599), strategies.binary() | strategies.from_regex(r'\{"code": (\[\]|null|"\\ud800")\}'))
def test_classify_error_accepts_any_body(status, body):
    error = classify_error(status, {}, body if isinstance(body, bytes) else body.encode(errors="replace"))
    assert error.description.encode()


def stream_after_error(start_gateway, api_format, error, after_output=False):
    """Send a streaming request whose first response fails with `error`. Return the closed gateway and the body."""

    def fail_once(request):
        is_first_request = len(gateway.provider.calls) == 1
        return render_stream_error(request, error, after_output=after_output) if is_first_request else ModelReply()

    kind, path, body = build_request(api_format, is_streaming=True)
    gateway = start_gateway(fail_once, kind, spending=SPENDING)
    data = gateway.send_request(path, body).data
    gateway.close()
    return gateway, data


@pytest.mark.parametrize("api_format", REQUEST_BY_FORMAT)
def test_relay_retries_rate_limit_after_opening_events(start_gateway, api_format):
    gateway, data = stream_after_error(start_gateway, api_format, RATE_LIMIT)
    assert gateway.meter.fault is None
    assert b"Done." in data
    assert b"rate_limit_exceeded" not in data
    assert gateway.meter.compute_throttled_seconds() >= 0.05
    assert gateway.compute_usage().cost == pytest.approx(COST_PER_CALL)


@pytest.mark.parametrize("after_output", [False, True])
@pytest.mark.parametrize("api_format", REQUEST_BY_FORMAT)
def test_relay_records_fatal_fault_for_account_error_in_stream(start_gateway, api_format, after_output):
    gateway, _ = stream_after_error(start_gateway, api_format, {"code": "insufficient_quota"}, after_output)
    assert gateway.meter.fault.is_fatal
    assert len(gateway.provider.calls) == 1


@pytest.mark.parametrize("after_output", [False, True])
def test_relay_passes_policy_block_to_agent_and_keeps_cost_known(start_gateway, after_output):
    gateway, data = stream_after_error(start_gateway, "responses", {"code": "cyber_policy"}, after_output)
    assert b"cyber_policy" in data
    assert gateway.meter.fault is None
    assert detect_all_calls_rejected(gateway.meter.call_results) is None
    assert gateway.compute_usage().cost == 0


def test_relay_reads_unframed_error_in_gemini_stream(start_gateway):
    body = json.dumps({"error": {"code": 403, "details": [{"reason": "BILLING_DISABLED"}]}}, indent=2).encode()
    kind, path, request_body = build_request("gemini", is_streaming=True)
    gateway = start_gateway(lambda request: RawResponse(200, [body], SSE_HEADERS), kind)
    gateway.send_request(path, request_body)
    assert gateway.meter.fault.reason == Termination.KEY_REFUSED


def test_relay_releases_opening_events_after_hold_limit(start_gateway, monkeypatch):
    monkeypatch.setattr(relay, "MAX_HOLD_SECONDS", 0.05)
    opening_received = threading.Event()

    def generate_chunks(request):
        opening_chunk, *remaining_chunks = render_reply(request, ModelReply()).chunks
        yield opening_chunk
        assert opening_received.wait(10)
        yield from remaining_chunks

    kind, path, body = build_request("messages", is_streaming=True)
    gateway = start_gateway(lambda request: RawResponse(200, generate_chunks(request), SSE_HEADERS), kind)
    response = gateway.open_response(path, body)
    assert b"message_start" in response.readline()
    opening_received.set()
    assert b"message_stop" in response.read()
    assert gateway.meter.fault is None


def test_relay_treats_404_as_dropped_model_only_on_endpoint_that_worked(start_gateway):
    gateway = start_gateway(build_sequence_script(ModelReply(), RawResponse(404), RawResponse(404)))
    gateway.send_chat()
    assert gateway.send_request("/api/responses/compact", {"model": "m1"}).status == 404
    assert gateway.meter.fault is None
    gateway.send_chat()
    assert gateway.meter.fault.reason == Termination.PROVIDER_REFUSED


@pytest.mark.slow
@pytest.mark.parametrize(
    ("wait_seconds", "is_repeated", "is_void"), [(0.2, False, True), (0.2, True, False), (0, False, False)]
)
def test_detect_client_timeout_voids_only_hang_without_recovery(
    start_gateway, monkeypatch, wait_seconds, is_repeated, is_void
):
    monkeypatch.setattr(call_results, "MIN_HANG_SECONDS", 0.15 if wait_seconds else 5)
    monkeypatch.setattr(relay, "CONNECTION_POLL_SECONDS", 0.01)
    hang_ended = threading.Event()

    def hang_once(request):
        if len(gateway.provider.calls) == 1:
            hang_ended.wait(10)
        return ModelReply()

    gateway = start_gateway(hang_once)
    connection = http.client.HTTPConnection("127.0.0.1", gateway.port)
    connection.request("POST", "/api/chat/completions", json.dumps(CHAT_BODY))
    wait_until(lambda: gateway.provider.calls)
    time.sleep(wait_seconds)
    connection.close()
    if is_repeated:
        gateway.send_chat()
    else:
        gateway.send_request("/unknown")  # The gateway has seen the disconnection once it has answered this.
    hang_ended.set()
    gateway.close()
    assert bool(detect_client_timeout(gateway.meter.call_results)) is is_void
