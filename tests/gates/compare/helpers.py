"""Result files and assertions that the tests of `compare` share."""

import json

import pytest

from gates.compare.comparison import CompareRequest, compare_result_files
from harness.errors import InvalidInputError

OUTCOMES_BY_AGENT = {"alpha": [1, 0, 0, 0], "vendor": [1, 1, 1, 0]}
LONG_ROWS = [
    {"task": f"t{index}", "agent": agent, "run": 1, "resolved": bool(outcome)}
    for agent, outcomes in OUTCOMES_BY_AGENT.items()
    for index, outcome in enumerate(outcomes)
]
EXPECTED_RUN_COUNTS = [(1, 4, 0), (3, 4, 0)]
"""What `get_run_counts` returns for `LONG_ROWS`."""


def write_file(path, content):
    """Write a string as it is, and any other value as JSON. Return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def compare_files(*paths, incumbent="alpha", challenger="vendor", **options):
    [comparison] = compare_result_files(CompareRequest(paths, incumbent, [challenger], **options))
    return comparison


def capture_error(*paths, **options):
    """Return the `InvalidInputError` that `compare_files` must raise."""
    with pytest.raises(InvalidInputError) as raised:
        compare_files(*paths, **options)
    return raised.value


def get_run_counts(comparison):
    """Return (resolved, graded, errors) for the incumbent and for the challenger."""
    return [(side.resolved, side.graded, side.errors) for side in comparison.agents.values()]
