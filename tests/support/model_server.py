"""A mock model provider that implements the Messages, Chat Completions, Responses and Gemini API formats."""

import asyncio
import json
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness.gateway.upstream import get_connection_pool

# The token counts of every reply.
UNCACHED_TOKENS = 100
CACHED_TOKENS = 40
OUTPUT_TOKENS = 7
REASONING_TOKENS = 2
"""Included in `OUTPUT_TOKENS`."""
OPENING_EVENT_COUNTS = {"messages": 2, "chat": 0, "responses": 2, "gemini": 0}
"""For each API format, how many events of a streamed reply precede the first output."""
STREAM_ERROR_DELAY_SECONDS = 0.02
"""The pause before a stream's error, so that the gateway reads it apart from the earlier events."""
GATEWAY_LOOP_ITERATIONS = 10


@dataclass
class ModelRequest:
    """An HTTP request that the server received. Header names are lowercase."""

    method: str
    path: str
    headers: dict
    data: bytes

    @property
    def body(self):
        """The parsed JSON body."""
        return json.loads(self.data or "{}")

    @property
    def api_format(self):
        """The API format that the path implies, or None."""
        format_by_path = {"/messages": "messages", "/chat/": "chat", "/responses": "responses", "/models/": "gemini"}
        return next((api_format for fragment, api_format in format_by_path.items() if fragment in self.path), None)

    @property
    def is_streaming(self):
        """Whether the request asks for server-sent events."""
        return "alt=sse" in self.path or bool(self.body.get("stream"))

    @property
    def model(self):
        """The model named in the body, or else in the path."""
        return self.body.get("model") or self.path.rpartition("/")[2].partition(":")[0]


@dataclass
class ModelReply:
    """A successful reply, which the server renders in the request's API format."""

    text: str = "Done."
    tool: tuple | None = None
    """The name and the arguments of a tool call."""
    model: str | None = None


@dataclass
class RawResponse:
    """A chunked HTTP response. If `truncated` is true, the connection closes before the terminating chunk."""

    status: int = 200
    chunks: Iterable[bytes] = (b"{}",)
    headers: dict = field(default_factory=dict)
    truncated: bool = False


def encode_sse_events(events) -> list[bytes]:
    """Return one server-sent event for each dict of `events`, named by its "type" if it has one."""
    chunks = []
    for event in events:
        name_line = f"event: {event['type']}\n" if "type" in event else ""
        chunks.append(f"{name_line}data: {json.dumps(event)}\n\n".encode())
    return chunks


# Each renderer returns the JSON body of a complete response, and the events of the equivalent stream.


def _render_messages(request, reply, model):
    usage = {"input_tokens": UNCACHED_TOKENS, "cache_read_input_tokens": CACHED_TOKENS, "output_tokens": OUTPUT_TOKENS}
    block = {"type": "text", "text": reply.text}
    empty_content = {"text": ""}
    delta = {"type": "text_delta", "text": reply.text}
    if reply.tool:
        name, arguments = reply.tool
        block = {"type": "tool_use", "id": f"toolu_{len(request.data)}", "name": name, "input": arguments}
        empty_content = {"input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
    stop_fields = {"stop_reason": "tool_use" if reply.tool else "end_turn", "stop_sequence": None}
    body = {
        "id": f"msg_{len(request.data)}",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": [block],
        "usage": usage,
    }
    return body | stop_fields, [
        {"type": "message_start", "message": body | {"content": [], "usage": usage | {"output_tokens": 1}}},
        {"type": "content_block_start", "index": 0, "content_block": block | empty_content},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop_fields, "usage": {"output_tokens": OUTPUT_TOKENS}},
        {"type": "message_stop"},
    ]


def _render_chat(request, reply, model):
    usage = {
        "prompt_tokens": UNCACHED_TOKENS + CACHED_TOKENS,
        "completion_tokens": OUTPUT_TOKENS,
        "total_tokens": UNCACHED_TOKENS + CACHED_TOKENS + OUTPUT_TOKENS,
        "prompt_tokens_details": {"cached_tokens": CACHED_TOKENS},
    }
    message = {"role": "assistant", "content": reply.text}
    finish_reason = "tool_calls" if reply.tool else "stop"
    if reply.tool:
        name, arguments = reply.tool
        function = {"name": name, "arguments": json.dumps(arguments)}
        message["tool_calls"] = [
            {"index": 0, "id": f"call_{len(request.data)}", "type": "function", "function": function}
        ]
    envelope = {"id": "chat_1", "object": "chat.completion.chunk", "created": 1, "model": model}
    events = [
        envelope | {"choices": [{"index": 0, "delta": message, "finish_reason": None}]},
        envelope | {"choices": [{"index": 0, "delta": {}, "finish_reason": finish_reason}]},
    ]
    if request.body.get("stream_options", {}).get("include_usage"):
        events.append(envelope | {"choices": [], "usage": usage})
    choices = [{"index": 0, "message": message, "finish_reason": finish_reason}]
    return envelope | {"object": "chat.completion", "choices": choices, "usage": usage}, events


def _render_responses(request, reply, model):
    usage = {
        "input_tokens": UNCACHED_TOKENS + CACHED_TOKENS,
        "output_tokens": OUTPUT_TOKENS,
        "total_tokens": UNCACHED_TOKENS + CACHED_TOKENS + OUTPUT_TOKENS,
        "input_tokens_details": {"cached_tokens": CACHED_TOKENS},
        "output_tokens_details": {"reasoning_tokens": REASONING_TOKENS},
    }
    content = [{"type": "output_text", "text": reply.text, "annotations": []}]
    item = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": content}
    if reply.tool:
        item = {
            "type": "function_call",
            "id": f"fc_{len(request.data)}",
            "call_id": f"call_{len(request.data)}",
            "status": "completed",
        }
        name, arguments = reply.tool
        item["name"] = name
        if isinstance(arguments, str):
            item |= {"type": "custom_tool_call", "input": arguments}
        else:
            item["arguments"] = json.dumps(arguments)
    envelope = {"id": "resp_1", "object": "response", "created_at": 1, "model": model, "error": None}
    body = envelope | {"status": "completed", "output": [item], "usage": usage}
    return body, [
        {"type": "response.created", "response": envelope | {"status": "in_progress", "output": []}},
        {"type": "response.output_item.added", "output_index": 0, "item": item},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": body},
    ]


def _render_gemini(request, reply, model):
    usage = {
        "promptTokenCount": UNCACHED_TOKENS + CACHED_TOKENS,
        "cachedContentTokenCount": CACHED_TOKENS,
        "candidatesTokenCount": OUTPUT_TOKENS - REASONING_TOKENS,
        "thoughtsTokenCount": REASONING_TOKENS,
    }
    part = {"text": reply.text}
    if reply.tool:
        name, arguments = reply.tool
        part = {"functionCall": {"name": name, "args": arguments}}
    candidate = {"index": 0, "content": {"role": "model", "parts": [part]}}
    body = {"candidates": [candidate | {"finishReason": "STOP"}], "usageMetadata": usage, "modelVersion": model}
    final_candidate = {"index": 0, "content": {"role": "model", "parts": [{"text": ""}]}, "finishReason": "STOP"}
    return body, [{"candidates": [candidate], "modelVersion": model}, body | {"candidates": [final_candidate]}]


def render_reply(request: ModelRequest, reply: ModelReply) -> RawResponse:
    """Return `reply` as an HTTP response in the API format of `request`, streamed if `request` asks for that."""
    render = {
        "messages": _render_messages,
        "chat": _render_chat,
        "responses": _render_responses,
        "gemini": _render_gemini,
    }[request.api_format]
    body, events = render(request, reply, reply.model or request.model)
    if not request.is_streaming:
        return RawResponse(chunks=[json.dumps(body).encode()])
    terminator = [b"data: [DONE]\n\n"] if request.api_format == "chat" else []
    return RawResponse(chunks=encode_sse_events(events) + terminator, headers={"content-type": "text/event-stream"})


def wait_for_gateway_read():
    """Block until a gateway in this process has handled the data sent so far. Give any other one a short delay."""

    async def run_loop_iterations():
        for _ in range(GATEWAY_LOOP_ITERATIONS):
            await asyncio.sleep(0)

    time.sleep(STREAM_ERROR_DELAY_SECONDS)
    get_connection_pool().run_coroutine(run_loop_iterations())


def render_stream_error(request: ModelRequest, error: dict, *, after_output=False) -> RawResponse:
    """Return a stream in the API format of `request` that fails with the object `error`.

    The error follows the opening events, and also the first output if `after_output` is true.
    """
    api_format = request.api_format
    chunks = {
        "chat": encode_sse_events([{"choices": [{"index": 0, "delta": {"role": "assistant", "content": ""}}]}]),
        "gemini": encode_sse_events([{"candidates": [{"content": {"role": "model", "parts": [{"text": ""}]}}]}]),
    }.get(api_format, [])
    chunks += render_reply(request, ModelReply()).chunks[: OPENING_EVENT_COUNTS[api_format] + int(after_output)]
    failed_response = {"id": "resp_1", "status": "failed", "error": error, "usage": None}
    error_event = {
        "messages": {"type": "error", "error": error},
        "responses": {"type": "response.failed", "response": failed_response},
    }.get(api_format, {"error": error})

    def generate_chunks():
        yield from chunks
        wait_for_gateway_read()
        yield from encode_sse_events([error_event])

    return RawResponse(chunks=generate_chunks(), headers={"content-type": "text/event-stream"})


class _RequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        data = self.rfile.read(int(self.headers.get("content-length", 0)))
        request = ModelRequest(
            self.command, self.path, {name.lower(): value for name, value in self.headers.items()}, data
        )
        response = self.server.build_response(request)
        headers = {"content-type": "application/json", "transfer-encoding": "chunked"} | response.headers
        with suppress(ConnectionError):
            self.send_response(response.status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            for chunk in response.chunks:
                self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
            if response.truncated:
                self.close_connection = True
            else:
                self.wfile.write(b"0\r\n\r\n")

    do_GET = do_POST
    do_CONNECT = do_POST

    def log_message(self, *_):
        pass


class ModelServer(ThreadingHTTPServer):
    """A provider on a loopback port, which serves while it is used as a context manager.

    `script` takes a `ModelRequest`, and returns a `ModelReply` or a `RawResponse`.
    `calls` lists the requests passed to it. If `key` is set, a request without that key gets a 401.
    """

    request_queue_size = 256

    def __init__(self, script=lambda request: ModelReply(), key=None):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.script = script
        self.key = key
        self.calls: list[ModelRequest] = []
        self.url = f"http://127.0.0.1:{self.server_port}/v1"

    def __enter__(self) -> ModelServer:
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        pass  # Clients disconnect on purpose in some tests.

    def build_response(self, request: ModelRequest) -> RawResponse:
        """Check the key, answer a model listing, and pass any other request to `script`."""
        if self.key and not any(value.removeprefix("Bearer ") == self.key for value in request.headers.values()):
            return RawResponse(
                401, [json.dumps({"error": {"message": f"Incorrect key in {request.headers}"}}).encode()]
            )
        if request.method == "GET" and request.path.endswith("/models"):
            return RawResponse()
        self.calls.append(request)
        reply = self.script(request)
        return render_reply(request, reply) if isinstance(reply, ModelReply) else reply


def build_chat_command(url="$BAKEOFF_API_URL", **body):
    """Return a shell command that sends one chat request to `url`. It exits non-zero on an HTTP error."""
    data = json.dumps({"model": "m1", "messages": [{"role": "user", "content": "Please help."}]} | body)
    return f"curl -sS --fail-with-body -H 'content-type: application/json' -d '{data}' {url}/chat/completions"


def build_api_settings(provider: ModelServer, **api) -> dict:
    """Return the `model` and `api` settings of an agent that uses `provider`."""
    return {"model": "m1", "api": {"kind": "openai", "url": provider.url} | api}
