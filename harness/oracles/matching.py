"""Matching of the tests that a task expects to the cases of a report, whose ids may depend on the run or the source.

This file is copied into exports, so it must import only the standard library and run on Python 3.9.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass

if __package__:
    from harness.oracles.junit import CaseStatus
else:  # An export has junit.py beside this file.
    from junit import CaseStatus  # type: ignore[import-not-found, no-redef]

VOLATILE_TOKEN_PATTERN = re.compile(
    r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
    r"|\b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun|Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)\b"
    r"|(?<![A-Za-z0-9])[A-Za-z]*[0-9][A-Za-z0-9]*"
)
"""Matches a uuid, a part of a date, or a word with a digit, such as a time, an address or a line number."""
ORDINAL_PATTERN = re.compile(r" #\d+$")
PARAMETRIZED_ID_PATTERN = re.compile(r"(.*?::(?:\w+(?=[\[(])|Test\w*(?=/)))(.*)", re.DOTALL)
"""Splits `test_a[x]`, `testA(int)[1]` or Go's `TestA/x` into the function's id and the parameters."""
MAX_MASKED_WORDS = 40


@dataclass(frozen=True)
class ExpectedTests:
    """The ids that a run reported under the reference patch."""

    required: Collection[str] = ()
    """The tests that must pass."""
    source_defined: Collection[str] = ()
    """Those of `required` that exist only because of the reference patch, and so may be absent."""
    not_required: Collection[str] = ()
    """The tests that failed, were skipped or were flaky."""


@dataclass(frozen=True)
class CaseMatches:
    """The result of `match_cases`."""

    case_by_test: dict[str, str]
    """For each reported id, unqualified id and matched expected id, the case whose status applies to it."""
    unexpected_cases: list[str]
    """The reported ids that correspond to no expected test, such as a collection error's."""


def match_cases(
    expected: ExpectedTests, statuses: Mapping[str, CaseStatus], unqualified_ids: Mapping[str, str]
) -> CaseMatches:
    """Match `expected` to the reported `statuses`. `unqualified_ids` is that of the `JUnitReport`.

    An id matches itself. An unqualified id, which is what release 0.2.0 stored, matches the worst case with that name.
    The expected ids that remain are matched to unexpected cases with a similar id, from the most similar to the least.
    """
    case_by_test = {case_id: case_id for case_id in statuses}
    for case_id, status in statuses.items():
        unqualified_id = unqualified_ids.get(case_id, case_id)
        if status > statuses[case_by_test.setdefault(unqualified_id, case_id)]:
            case_by_test[unqualified_id] = case_id

    expected_ids = dict.fromkeys([*expected.required, *expected.not_required])
    unexpected_cases = dict.fromkeys(
        case_id
        for case_id in statuses
        if case_id not in expected_ids and unqualified_ids.get(case_id) not in expected_ids
    )
    required = set(expected.required)
    mandatory = required.difference(expected.source_defined)

    for list_keys in (_list_normalized_keys, _list_function_keys, _list_masked_word_keys):
        if not unexpected_cases:
            break
        missing_tests = [test_id for test_id in expected_ids if test_id not in case_by_test]
        cases_by_key = _group_by_key(unexpected_cases, list_keys, unqualified_ids)
        for key, similar_tests in _group_by_key(missing_tests, list_keys, {}).items():
            test_ids = [test_id for test_id in similar_tests if test_id not in case_by_test]
            case_ids = [case_id for case_id in cases_by_key.get(key, ()) if case_id in unexpected_cases]
            group_matches = _match_group(test_ids, case_ids, statuses, required, mandatory)
            if group_matches is not None:
                case_by_test.update(group_matches)
                for case_id in case_ids:
                    del unexpected_cases[case_id]
    return CaseMatches(case_by_test, list(unexpected_cases))


def list_not_passed(
    test_ids: Iterable[str], expected: ExpectedTests, statuses: Mapping[str, CaseStatus], matches: CaseMatches
) -> list[str]:
    """Return the `test_ids` whose case failed or was skipped, or that have no case and are not source-defined."""
    source_defined = set(expected.source_defined) if statuses else set()

    def has_passed(test_id: str) -> bool:
        case_id = matches.case_by_test.get(test_id)
        return test_id in source_defined if case_id is None else statuses[case_id] == CaseStatus.PASSED

    return [test_id for test_id in test_ids if not has_passed(test_id)]


def _match_group(
    test_ids: list[str],
    case_ids: list[str],
    statuses: Mapping[str, CaseStatus],
    required: set[str],
    mandatory: set[str],
) -> dict[str, str] | None:
    """Return a case for each of the similar `test_ids`, or None if too few of `case_ids` passed and none failed anew.

    The ids do not say which case is which test, so the group is compared by counts, and one new failure fails it all.
    """
    if not test_ids or not case_ids:
        return None
    required_ids = [test_id for test_id in test_ids if test_id in required]
    passed_cases = [case_id for case_id in case_ids if statuses[case_id] == CaseStatus.PASSED]
    failed_cases = [case_id for case_id in case_ids if statuses[case_id] == CaseStatus.FAILED]
    has_enough_passes = len(passed_cases) >= len(mandatory.intersection(test_ids))
    has_new_failure = len(failed_cases) > len(test_ids) - len(required_ids)

    if has_new_failure or (failed_cases and not has_enough_passes):
        return dict.fromkeys(test_ids, failed_cases[0])
    if not has_enough_passes:
        return None
    required_ids.sort(key=lambda test_id: test_id not in mandatory)
    return dict(zip(required_ids, passed_cases))  # noqa: B905 - `strict` needs Python 3.10.


def _group_by_key(
    test_ids: Iterable[str], list_keys: Callable[[str], list[str]], unqualified_ids: Mapping[str, str]
) -> dict[str, list[str]]:
    ids_by_key = defaultdict(list)
    for test_id in test_ids:
        keys = list_keys(test_id)
        if test_id in unqualified_ids:
            keys += list_keys(unqualified_ids[test_id])
        for key in dict.fromkeys(keys):
            ids_by_key[key].append(test_id)
    return ids_by_key


def _list_normalized_keys(test_id: str) -> list[str]:
    """Equate the ids that differ only in volatile tokens."""
    return [VOLATILE_TOKEN_PATTERN.sub("\0", ORDINAL_PATTERN.sub("", test_id))]


def _list_function_keys(test_id: str) -> list[str]:
    """Equate the ids of one parametrized function."""
    match = PARAMETRIZED_ID_PATTERN.fullmatch(test_id)
    return [match[1]] if match else []


def _list_masked_word_keys(test_id: str) -> list[str]:
    """Equate the ids of one class whose names are sentences that differ in a single word."""
    class_id, _, name = test_id.rpartition("::")
    words = name.split()
    if not 1 < len(words) <= MAX_MASKED_WORDS:
        return []
    return [" ".join([class_id, *words[:index], "\0", *words[index + 1 :]]) for index in reversed(range(len(words)))]
