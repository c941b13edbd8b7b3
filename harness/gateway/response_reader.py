"""Incremental redaction and parsing of a model's response, while it is streamed to the agent."""

import json
from contextlib import suppress

from harness.gateway.clouds.event_stream import AWS_EVENT_STREAM_CONTENT_TYPE, AwsEventStreamDecoder
from harness.gateway.providers.base import MALFORMED_JSON_ERRORS, JsonObject, ModelResponse, format_content
from harness.gateway.redaction import StreamRedactor
from harness.gateway.request_policy import AdmittedRequest

MAX_BUFFER_BYTES = 128 * 1024**2
SSE_DATA_PREFIX = b"data:"
SSE_OTHER_PREFIXES = (b"event:", b"id:", b"retry:", b":")


class ResponseReader:
    """Accumulates a `ModelResponse` from the chunks of a response body. An API of kind `other` is only redacted."""

    def __init__(self, request: AdmittedRequest, secrets: set[bytes], content_type: str) -> None:
        self.response = ModelResponse()
        self.bytes_received = 0
        self._request = request
        self._redactor = StreamRedactor(secrets)
        is_binary_stream = request.adapter and content_type == AWS_EVENT_STREAM_CONTENT_TYPE
        self._frame_decoder = AwsEventStreamDecoder() if is_binary_stream else None
        is_requested_stream = request.body.get("stream") and not content_type.endswith("json")
        self._is_event_stream = bool(content_type == "text/event-stream" or is_binary_stream or is_requested_stream)
        self._buffer = bytearray()
        self._unframed_data = bytearray()
        self._has_output = False

    @property
    def is_opening(self) -> bool:
        """Whether the body is an event stream that has had only opening events so far."""
        has_ended = self.response.is_complete or self.response.error
        return bool(self._request.adapter) and self._is_event_stream and not (self._has_output or has_ended)

    @property
    def is_truncated(self) -> bool:
        """Whether the body read so far has neither its final event nor an error."""
        return bool(self._request.adapter) and not (self.response.is_complete or self.response.error)

    def feed(self, chunk: bytes, *, final: bool) -> bytes:
        """Read `chunk`, which ends the body if `final` is true, and return the bytes to send to the agent.

        Raise `ConnectionError` if more than `MAX_BUFFER_BYTES` would have to be buffered.
        """
        data = self._redactor.feed(chunk, final=final)
        self.bytes_received += len(data)
        if not self._request.adapter:
            return data

        if self._frame_decoder:
            for document in self._frame_decoder.iter_documents(data):
                self._read_events(document)
            return data

        self._buffer += data
        if len(self._buffer) > MAX_BUFFER_BYTES:
            raise ConnectionError(f"a response of over {MAX_BUFFER_BYTES:,} bytes")

        if not self._is_event_stream:
            if final:
                self.response.is_complete = bool(self._read_events(bytes(self._buffer)))
            return data

        # An agent that did not request the usage event may fail on it.
        lines_without_usage = self._read_buffered_lines(has_line_break=b"\n" in data, final=final)
        if final and self._unframed_data:  # Gemini ends a failed stream with a plain JSON object.
            self._read_events(bytes(self._unframed_data))
        return lines_without_usage if self._request.usage_option_added else data

    def _read_buffered_lines(self, *, has_line_break: bool, final: bool) -> bytes:
        """Consume the complete lines in the buffer, and return them without any event that holds only usage."""
        if final:
            end_index = len(self._buffer)
        elif has_line_break:
            end_index = self._buffer.rfind(b"\n") + 1
        else:
            return b""
        lines = bytes(self._buffer[:end_index]).splitlines(keepends=True)
        del self._buffer[:end_index]

        retained_lines = []
        for line in lines:
            events = self._read_line(line)
            if not any(event.get("usage") and not event.get("choices") for event in events):
                retained_lines.append(line)
        return b"".join(retained_lines)

    def _read_line(self, line: bytes) -> list[JsonObject]:
        """Read one line of a server-sent event stream, and return the events in it."""
        if not line.startswith(SSE_DATA_PREFIX):
            is_unframed = line.strip() and not line.startswith(SSE_OTHER_PREFIXES)
            if is_unframed and len(self._unframed_data) < MAX_BUFFER_BYTES:
                self._unframed_data += line
            return []
        payload = line.removeprefix(SSE_DATA_PREFIX)
        if payload.strip() == b"[DONE]":
            self.response.is_complete = True
            return []
        return self._read_events(payload)

    def _read_events(self, payload: bytes) -> list[JsonObject]:
        """Apply the JSON object, or array of objects, in `payload` to `response`, and return those objects."""
        assert self._request.adapter
        try:
            document = json.loads(payload)
        except MALFORMED_JSON_ERRORS:
            return []

        values = document if isinstance(document, list) else [document]
        events = [value for value in values if isinstance(value, dict)]
        for event in events:
            if event.get("error") or event.get("type") == "error":
                self.response.error = self.response.error or format_content(event.get("error") or event)
            with suppress(*MALFORMED_JSON_ERRORS):  # The token counts then remain unknown.
                self._request.adapter.read_response_event(self.response, event)
            self._has_output = self._has_output or not self._is_opening_event(event)
        return events

    def _is_opening_event(self, event: JsonObject) -> bool:
        assert self._request.adapter
        try:
            return self._request.adapter.is_opening_event(event)
        except MALFORMED_JSON_ERRORS:
            return False
