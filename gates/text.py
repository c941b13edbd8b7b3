"""Text helpers for the prose that the gates store."""

from collections.abc import Sequence

from harness.utils.text import truncate_list


def format_truncated_list(items: Sequence[str], max_count: int) -> str:
    """Join the first `max_count` items with commas and count the rest, as in "a, b and 3 more"."""
    # The result is stored in `Check.evidence` and `Registration.changes`. Do not change the punctuation.
    parts = truncate_list(items, max_count)
    return " ".join([", ".join(parts[:max_count]), *parts[max_count:]])
