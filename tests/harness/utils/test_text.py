"""Text helpers for messages and logs."""

import pytest

from harness.utils.text import get_last_lines, strip_url_credentials, truncate_list


@pytest.mark.parametrize(("max_count", "expected"), [(3, ["a", "b", "c"]), (1, ["a", "and 2 more"])])
def test_truncate_list_counts_omitted_items(max_count, expected):
    assert truncate_list(("a", "b", "c"), max_count) == expected


@pytest.mark.parametrize(("text", "expected"), [("a\nb\nc\n", "b\nc"), ("a", "a"), ("", "")])
def test_get_last_lines_returns_at_most_line_count_lines(text, expected):
    assert get_last_lines(text, 2) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("https://user:password@a.example/x and ssh://git@b.example", "https://a.example/x and ssh://b.example"),
        ("https://a.example/@scope/package", "https://a.example/@scope/package"),
        ("git@a.example:team/repo", "git@a.example:team/repo"),
    ],
)
def test_strip_url_credentials_removes_only_user_information(text, expected):
    assert strip_url_credentials(text) == expected
