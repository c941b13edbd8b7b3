"""Matching of expected tests to reported cases whose ids depend on the run or on the source."""

import random
import uuid

import pytest

from harness.oracles.junit import CaseStatus
from harness.oracles.matching import ExpectedTests, list_not_passed, match_cases

PASSED, SKIPPED, FAILED = CaseStatus
COUNTERPARTS = [
    ("m::test_a[2027-01-10 06:02:47.1]", "m::test_a[2027-01-11 23:59:01.27]"),
    ("m::test_a[yaml]", "m::test_a[yml]"),
    ("pkg::TestA/old_name", "pkg::TestA/new"),
    ("a.js::clock::ticks at Sun Jan 10 2027", "a.js::clock::ticks at Mon Feb 1 2027"),
    ("a.js::parser::handles yaml input", "a.js::parser::handles yml input"),
    ("src/lib.rs::add - (line 3)", "src/lib.rs::add - (line 14)"),
    ("crate::same #1", "crate::same"),
]


def list_failures(expected, statuses, unqualified_ids=None):
    """Return the required tests of `expected` that do not pass in `statuses`."""
    matches = match_cases(expected, statuses, unqualified_ids or {})
    return list_not_passed(expected.required, expected, statuses, matches)


@pytest.mark.parametrize(("test_id", "case_id"), COUNTERPARTS)
def test_missing_test_has_status_of_counterpart(test_id, case_id):
    expected = ExpectedTests([test_id])

    assert list_failures(expected, {case_id: PASSED}) == []
    assert list_failures(expected, {case_id: FAILED}) == [test_id]
    assert list_failures(expected, {case_id: SKIPPED}) == [test_id]


@pytest.mark.parametrize(
    "case_id", ["a.js::test::test/a.js", "b.js::test::adds two numbers", "a.js::test::subtracts one number"]
)
def test_unrelated_case_is_not_counterpart(case_id):
    test_id = "a.js::test::adds two numbers"

    assert list_failures(ExpectedTests([test_id]), {case_id: PASSED}) == [test_id]


def test_expected_sibling_is_not_counterpart():
    expected = ExpectedTests(["m::test_a[x]", "m::test_a[y]"], not_required=["m::test_a[z]"])

    assert list_failures(expected, {"m::test_a[x]": PASSED, "m::test_a[z]": PASSED}) == ["m::test_a[y]"]


def test_source_defined_test_may_be_absent_but_may_not_fail():
    expected = ExpectedTests(["m::test_a[helper]"], source_defined=["m::test_a[helper]"])

    assert list_failures(expected, {"m::test_b": PASSED}) == []
    assert list_failures(expected, {"m::test_a[helper]": FAILED}) == ["m::test_a[helper]"]
    assert list_failures(expected, {"m::test_a[other]": FAILED}) == ["m::test_a[helper]"]
    assert list_failures(expected, {}) == ["m::test_a[helper]"]


def test_unqualified_id_has_worst_status_of_all_files():
    unqualified_ids = {"a.js::test::same": "test::same", "b.js::test::same": "test::same"}
    expected = ExpectedTests(["test::same"])

    assert list_failures(expected, dict.fromkeys(unqualified_ids, PASSED), unqualified_ids) == []
    for statuses in ([PASSED, FAILED], [FAILED, PASSED]):
        case_statuses = dict(zip(unqualified_ids, statuses, strict=True))
        assert list_failures(expected, case_statuses, unqualified_ids) == ["test::same"]


def test_random_ids_pass_unless_passing_case_fails_or_disappears():
    rng = random.Random(0)

    def generate_ids(count):
        return [f"m::test_a[{uuid.UUID(int=rng.getrandbits(128))}]" for _ in range(count)]

    for _ in range(200):
        passed_count = rng.randint(1, 4)
        failed_count = rng.randint(0, 2)
        expected = ExpectedTests(generate_ids(passed_count), not_required=generate_ids(failed_count))
        statuses = dict.fromkeys(generate_ids(failed_count), FAILED) | dict.fromkeys(generate_ids(passed_count), PASSED)
        assert list_failures(expected, statuses) == []

        case_id, _ = statuses.popitem()
        assert list_failures(expected, statuses)
        assert list_failures(expected, statuses | {case_id: FAILED})
