"""Formatting of numbers, dates and lists, shared by every format of the report."""

import re
from collections.abc import Iterable
from datetime import date

from gates.resolution.results import ComparisonKind
from harness.statistics.intervals import Interval

TASK_KIND_DISPLAY_NAMES: dict[ComparisonKind, str] = {
    "gate_3": "fresh",
    "held_out": "held-out",
    "dev": "dev",
    "imported": "imported",
}
VERDICT_DISPLAY_NAMES = {
    "challenger_wins": "Challenger wins",
    "incumbent_holds": "Incumbent holds",
    "null_result": "Null result",
    "pending": "Pending",
}
MISSING_VALUE_TEXT = "Not given"
UNPRINTABLE_CHARACTER_PATTERN = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
SECONDS_PER_MINUTE = 60
SECONDS_PER_HOUR = 3600
BYTES_PER_MIB = 1024**2
BYTES_PER_GIB = 1024**3


def format_signed_points(difference: float) -> str:
    """Format a difference of rates in percentage points, with `+` or U+2212 unless it rounds to zero."""
    text = f"{difference * 100:+.1f}"
    if text in ("+0.0", "-0.0"):
        return "0.0"
    return text.replace("-", "−")


def format_interval_bounds(interval: Interval) -> str:
    """Format the bounds of a difference in percentage points: `−2.0 to +7.5`."""
    return f"{format_signed_points(interval.low)} to {format_signed_points(interval.high)}"


def format_difference_with_interval(interval: Interval) -> str:
    """Format a difference with its bounds: `+2.5 points (−2.0 to +7.5)`."""
    return f"{format_signed_points(interval.estimate)} points ({format_interval_bounds(interval)})"


def format_confidence_level(level: float) -> str:
    """Format a fraction as a percentage with up to four significant digits."""
    return f"{level * 100:.4g}%"


def format_count(count: float, noun: str) -> str:
    """Format `count` followed by `noun`, which gets a plural `s` unless `count` is 1."""
    digits = f"{count:,}" if isinstance(count, int) else f"{count:g}"
    suffix = "" if count == 1 else "s"
    return f"{digits} {noun}{suffix}"


def format_task_count(count: int, kind: ComparisonKind) -> str:
    """Format the number of tasks in a comparison of `kind`: `40 fresh tasks`."""
    return format_count(count, f"{TASK_KIND_DISPLAY_NAMES[kind]} task")


def join_with_conjunction(names: Iterable[str], conjunction: str = "and") -> str:
    """Join `names` as `a, b and c`. Return an empty string if there are none."""
    items = list(names)
    if len(items) < 2:
        return "".join(items)
    return f"{', '.join(items[:-1])} {conjunction} {items[-1]}"


def format_money(amount: float, currency: str) -> str:
    """Format `amount` after a currency symbol, or after a currency code and a no-break space."""
    digits = f"{amount:.2g}" if 0 < amount < 0.1 else f"{amount:,.2f}"
    if amount == 0 or amount >= 100:
        digits = digits.removesuffix(".00")
    separator = "\u00a0" if currency[-1:].isalpha() else ""
    return f"{currency}{separator}{digits}"


def format_report_duration(seconds: float) -> str:
    """Format a duration in the largest of seconds, minutes and hours of which it has at least two."""
    if seconds >= 1000 * SECONDS_PER_HOUR:  # Three significant digits would need an exponent.
        return f"{seconds / SECONDS_PER_HOUR:,.0f} h"
    if seconds >= 2 * SECONDS_PER_HOUR:
        return f"{seconds / SECONDS_PER_HOUR:.3g} h"
    if seconds >= 2 * SECONDS_PER_MINUTE:
        return f"{seconds / SECONDS_PER_MINUTE:.3g} min"
    significant_digits = 3 if seconds >= 10 else 2
    return f"{seconds:.{significant_digits}g} s"


def format_report_byte_size(byte_count: int) -> str:
    """Format a size in GiB, or in MiB if it is under 1 GiB."""
    if byte_count >= BYTES_PER_GIB:
        return f"{byte_count / BYTES_PER_GIB:.4g} GiB"
    return f"{byte_count / BYTES_PER_MIB:.4g} MiB"


def format_key_as_title(key: str) -> str:
    """Format `held_out` as `Held out`."""
    return key.replace("_", " ").capitalize()


def format_long_date(value: date) -> str:
    """Format a date as `4 January 2027`."""
    return f"{value.day} {value:%B %Y}"


def escape_unprintable_characters(value: object) -> str:
    """Return `str(value)` with control characters, bidirectional overrides and surrogates as backslash escapes."""
    return UNPRINTABLE_CHARACTER_PATTERN.sub(lambda match: ascii(match[0]).strip("'"), str(value))
