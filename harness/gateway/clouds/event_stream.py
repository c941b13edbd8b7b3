"""Decoding of the binary event streams in which Bedrock sends a streamed response."""

import base64
import json
from collections.abc import Iterator, Mapping

from harness.gateway.providers.base import MALFORMED_JSON_ERRORS

AWS_EVENT_STREAM_CONTENT_TYPE = "application/vnd.amazon.eventstream"


class AwsEventStreamDecoder:
    """Turns frames into the JSON documents that the adapters read."""

    def __init__(self) -> None:
        from botocore.eventstream import EventStreamBuffer

        self._buffer = EventStreamBuffer()

    def iter_documents(self, data: bytes) -> Iterator[bytes]:
        """Yield a document for each frame that `data` completes. Raise `ConnectionError` if a frame is corrupt."""
        from botocore.eventstream import ParserError

        self._buffer.add_data(data)
        try:
            for frame in self._buffer:
                yield _convert_frame(frame.headers, frame.payload)
        except (ParserError, *MALFORMED_JSON_ERRORS):
            raise ConnectionError("a corrupt event stream") from None


def _convert_frame(headers: Mapping[str, str], payload: bytes) -> bytes:
    """InvokeModel wraps the model's own events in `chunk` frames. Converse names each event in a header."""
    if headers[":message-type"] != "event":
        name = headers.get(":exception-type") or headers[":error-code"]
        message = headers.get(":error-message") or payload.decode(errors="replace")
        # A stream has `throttlingException` where a response header has `ThrottlingException`.
        return json.dumps({"error": {"type": name[0].upper() + name[1:], "message": message}}).encode()
    content = json.loads(payload)
    if headers[":event-type"] == "chunk":
        return base64.b64decode(content["bytes"])
    return json.dumps({headers[":event-type"]: content}).encode()
