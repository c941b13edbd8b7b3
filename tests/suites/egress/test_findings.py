"""The thresholds above which matches of a task's text are a conclusive leak."""

from pathlib import Path

import pytest

from harness.storage.blobs import BlobStore
from suites.egress.findings import iter_leak_findings
from suites.egress.phrases import extract_task_phrases
from suites.egress.search import PhraseMatcher
from suites.statements.closing_request import INTERFACE_NOTE_HEADING
from tests.support.tasks import build_stub_task

LONG_LINES = [f"check_the_invoice_of_customer_number_{number}_against_the_ledger()" for number in range(10)]


def format_new_file_patch(lines, path="src/a.py") -> str:
    return f"--- /dev/null\n+++ b/{path}\n@@ -0,0 +1 @@\n" + "".join(f"+{line}\n" for line in lines)


def is_conclusive_leak(directory: Path, field: str, contents: str, leaked_text: str) -> bool:
    """Return whether `leaked_text` is a leak of a task whose blob `field` holds `contents`, and others nothing."""
    blobs = BlobStore(directory / "store/blobs")
    blob_ids = dict.fromkeys(("statement", "oracle_patch", "solution"), blobs.put(""))
    blob_ids[field] = blobs.put(contents)
    task = build_stub_task("t0123456789a", depth=1, days_ago=1, **blob_ids)

    phrases_by_owner = {owner: set(phrases) for owner, phrases in extract_task_phrases(blobs, [task]).items()}
    matcher = PhraseMatcher(set().union(*phrases_by_owner.values()))
    matches = matcher.find_matches([leaked_text.encode()])
    return any(finding.is_conclusive for finding in iter_leak_findings({"log": matches}, phrases_by_owner))


@pytest.mark.parametrize(
    ("field", "leaked_lines", "expected"),
    [
        ("oracle_patch", ["def test_rounds_half_to_even_in_euros():"], True),
        ("oracle_patch", LONG_LINES[:1], True),
        ("oracle_patch", ["logger.addHandler(handler)", "handler.setLevel(logging.WARNING)"], False),
        ("oracle_patch", ["from billing.invoices.rounding import round_half_to_even, Currency"], False),
        ("solution", ["spec = importlib.util.spec_from_file_location(name, path)"], False),
        ("solution", LONG_LINES[:2], True),
    ],
)
def test_partial_patch_match_is_conclusive_only_for_distinctive_lines(tmp_path, field, leaked_lines, expected):
    patch = format_new_file_patch([*leaked_lines, *LONG_LINES])
    assert is_conclusive_leak(tmp_path, field, patch, "\n".join(leaked_lines)) == expected


def test_complete_oracle_of_short_lines_is_conclusive(tmp_path):
    lines = ["def test_add():", "", "    assert add(2, 3) == 5"]
    assert is_conclusive_leak(tmp_path, "oracle_patch", format_new_file_patch(lines), "\n".join(lines))


@pytest.mark.parametrize(
    ("statement", "start_offset", "expected"),
    [
        pytest.param("請求書の端数が切り捨てられてしまうので、偶数丸めにしてください。", 0, True, id="Japanese"),
        pytest.param("Счёт округляется вниз, а должен округляться до чётного числа.", 0, True, id="Russian"),
        pytest.param(
            "Refunds are too high.\n- Leave out the tax\n- Keep the postage\n- Round it down", 0, True, id="short lines"
        ),
        pytest.param(" ".join(LONG_LINES), 200, True, id="end of a paragraph"),
        pytest.param("Fix a typo in the documentation", 0, False, id="generic title"),
        pytest.param(f"Refunds\n{INTERFACE_NOTE_HEADING}", len("Refunds"), False, id="generated heading"),
    ],
)
def test_statement_match_is_conclusive_unless_generic(tmp_path, statement, start_offset, expected):
    assert is_conclusive_leak(tmp_path, "statement", statement, statement[start_offset:]) == expected


def test_lock_file_match_is_not_conclusive(tmp_path):
    patch = format_new_file_patch(LONG_LINES, "uv.lock")
    assert not is_conclusive_leak(tmp_path, "solution", patch, "\n".join(LONG_LINES))
