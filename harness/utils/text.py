"""Text helpers for messages and logs."""

import re
from collections.abc import Sequence


def truncate_list(items: Sequence[str], max_count: int) -> list[str]:
    """Return the first `max_count` items, followed by "and N more" if any were omitted."""
    if len(items) <= max_count:
        return list(items)
    return [*items[:max_count], f"and {len(items) - max_count} more"]


def get_last_lines(text: str, line_count: int) -> str:
    """Return the last `line_count` lines of `text`, without a trailing newline."""
    return "\n".join(text.splitlines()[-line_count:])


def strip_url_credentials(text: str) -> str:
    """Remove `user:password@` from every URL in `text`."""
    return re.sub(r"(://)[^/@\s]+@", r"\1", text)
