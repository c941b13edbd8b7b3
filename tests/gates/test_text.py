"""The punctuation of lists in stored prose."""

import pytest

from gates.text import format_truncated_list


@pytest.mark.parametrize(
    ("items", "expected"), [([], ""), (["a", "b"], "a, b"), (["a", "b", "c", "d", "e"], "a, b and 3 more")]
)
def test_format_truncated_list_counts_omitted_items(items, expected):
    assert format_truncated_list(items, max_count=2) == expected
