"""The delay before a retry."""

import time
from email.utils import formatdate

import pytest

from harness.gateway.provider_errors import classify_error
from harness.gateway.retries import compute_retry_delay


def test_compute_retry_delay_reads_http_date():
    retry_after = formatdate(time.time() + 30, usegmt=True)
    assert compute_retry_delay(1, classify_error(429, {"retry-after": retry_after}, b"")) > 25


@pytest.mark.parametrize(
    ("headers", "body", "expected_seconds"),
    [
        ({"retry-after-ms": "1500", "retry-after": "2"}, b"", 1.5),
        ({}, b'{"retryDelay": "17s"}', 17),
        ({}, b"Please try again in 11.054s.", 11.054),
        ({}, b"Please try again in 28ms.", 0.028),
        ({}, b"Please try again in 1m12s.", 72),
        ({}, b"Please retry after 35 seconds.", 35),
    ],
)
def test_compute_retry_delay_reads_stated_delay(headers, body, expected_seconds):
    assert compute_retry_delay(1, classify_error(429, headers, body)) == pytest.approx(expected_seconds)


def test_compute_retry_delay_uses_backoff_for_malformed_header():
    assert 4 <= compute_retry_delay(3, classify_error(429, {"retry-after": "soon"}, b"")) < 5
