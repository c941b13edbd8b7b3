"""Redaction of secrets from a stream."""

import random

from harness.gateway.redaction import StreamRedactor


def test_stream_redactor_removes_secret_across_chunk_boundaries():
    rng = random.Random(1)
    secret = b"sk-sk-secret"
    for _ in range(300):
        data = b"".join(rng.choices([secret, b"sk-", b"s", b" x\n"], k=8))
        chunk_size = rng.randint(1, 15)
        redactor = StreamRedactor({secret})
        output = b""
        for offset in range(0, len(data), chunk_size):
            output += redactor.feed(data[offset : offset + chunk_size], final=False)
        output += redactor.feed(b"", final=True)
        assert output == data.replace(secret, b"[redacted]")
