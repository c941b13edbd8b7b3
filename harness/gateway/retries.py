"""The delay before a retry, which is the same for every agent."""

import random
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

from harness.gateway.provider_errors import ErrorKind, ProviderError

MAX_RETRY_DELAY_SECONDS = 300
INITIAL_RETRY_DELAY_SECONDS = 0.25
INITIAL_RATE_LIMIT_DELAY_SECONDS = 1.0
"""With the default of six retries, the delays add up to more than a per-minute rate limit's window."""
MAX_BACKOFF_EXPONENT = 20
MAX_JITTER_FACTOR = 1.2

GEMINI_RETRY_DELAY_PATTERN = re.compile(rb'"retryDelay":\s*"(\d+(?:\.\d+)?)s"')
MESSAGE_RETRY_DELAY_PATTERN = re.compile(
    rb"(?i)(?:try again|retry) (?:in|after) (?:(?P<minutes>\d+)m)?(?P<value>\d+(?:\.\d+)?) ?(?P<unit>ms|s)"
)


def compute_retry_delay(failure_count: int, error: ProviderError) -> float:
    """Return the seconds to wait: the delay that `error` requests, or else exponential backoff with jitter."""
    delay = _parse_requested_delay(error.headers, error.body)
    if delay is None:
        is_rate_limit = error.kind is ErrorKind.RATE_LIMIT
        initial_delay = INITIAL_RATE_LIMIT_DELAY_SECONDS if is_rate_limit else INITIAL_RETRY_DELAY_SECONDS
        exponent = min(failure_count - 1, MAX_BACKOFF_EXPONENT)
        delay = initial_delay * 2.0**exponent * random.uniform(1, MAX_JITTER_FACTOR)
    return min(max(0.0, delay), MAX_RETRY_DELAY_SECONDS)


def _parse_requested_delay(headers: Mapping[str, str], body: bytes) -> float | None:
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    if match := GEMINI_RETRY_DELAY_PATTERN.search(body):
        return float(match[1])
    if match := MESSAGE_RETRY_DELAY_PATTERN.search(body):  # An event in a stream has no headers.
        seconds = float(match["value"]) / (1000 if match["unit"].lower() == b"ms" else 1)
        return 60 * float(match["minutes"] or 0) + seconds
    return None
