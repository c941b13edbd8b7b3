"""Validation of the files that the curator writes. They are untrusted."""

import re
from collections import Counter
from collections.abc import Sequence
from enum import StrEnum, auto
from typing import Annotated

from pydantic import StringConstraints, ValidationError

from harness.sandbox.base import EXCHANGE_PATH
from harness.storage.ledger import FrozenModel
from suites.statements.closing_request import extract_request
from suites.tasks.findings import Finding, FindingAction, FindingKind

MAX_REQUEST_CHARACTERS = 12_000
MAX_DETAIL_CHARACTERS = 1000
CONTROL_CHARACTER_PATTERN = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")
CURATION_FILE_PATTERN = re.compile(
    rf"(?<![\w.]){EXCHANGE_PATH}/(?:input|answer)\b|\b(?:reference\.patch|tests\.patch|required_tests\.json)\b"
)
MIN_COPIED_LINE_LENGTH = 12


class UnusableAnswerError(Exception):
    """A run of the curator failed, or its answer is invalid. The message says why, in full sentences."""


class Entailment(StrEnum):
    """What makes every correct solution pass a test."""

    STATEMENT = auto()
    BASE = auto()
    STANDARD = auto()
    NOTHING = auto()


class _Verdict(FrozenModel):
    tests: tuple[int, ...]
    reason: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
    entailed_by: Entailment


class _Verification(FrozenModel):
    verdicts: tuple[_Verdict, ...]


def parse_request(answer: bytes, reference_patch: bytes) -> str:
    """Return the request in the first run's `answer`, or raise `UnusableAnswerError`."""
    request = extract_request(_decode_answer(answer))
    if not request:
        raise UnusableAnswerError("The request is empty.")
    if len(request) > MAX_REQUEST_CHARACTERS:
        raise UnusableAnswerError(f"The request is over the limit of {MAX_REQUEST_CHARACTERS:,} characters.")
    if CONTROL_CHARACTER_PATTERN.search(request):
        raise UnusableAnswerError("The request contains control characters.")
    if match := CURATION_FILE_PATTERN.search(request):
        raise UnusableAnswerError(f"The request refers to {match[0]}, which an agent does not have.")
    if _quotes_patch(request, reference_patch):
        raise UnusableAnswerError("The request quotes the reference patch.")
    return request


def parse_waivers(answer: bytes, test_ids: Sequence[str]) -> list[Finding]:
    """Return a waiver for each test that nothing entails, according to the second run's `answer`.

    Raise `UnusableAnswerError` unless it has exactly one verdict for each of `test_ids`, numbered from 1, and no other.
    """
    try:
        verdicts = _Verification.model_validate_json(_decode_answer(answer)).verdicts
    except ValidationError as error:
        details = error.errors()[0]
        location = ".".join(map(str, details["loc"])) or "the top level"
        raise UnusableAnswerError(f"The verdicts are invalid at {location}: {details['msg']}.") from None

    verdict_counts = Counter(number for verdict in verdicts for number in verdict.tests)
    for number in range(1, len(test_ids) + 1):
        verdict_count = verdict_counts.pop(number, 0)
        if verdict_count != 1:
            raise UnusableAnswerError(f"Test {number} has {verdict_count} verdicts instead of 1.")
    if verdict_counts:
        raise UnusableAnswerError(f"A verdict has a test number outside the range from 1 to {len(test_ids)}.")

    waivers = []
    for verdict in verdicts:
        if verdict.entailed_by == Entailment.NOTHING:
            waivers += [build_waiver(test_ids[number - 1], verdict.reason) for number in verdict.tests]
    return waivers


def build_waiver(test_id: str, reason: str) -> Finding:
    """Return the finding that waives `test_id`. Its detail is the start of `reason`, on one line."""
    detail = " ".join(reason.split())[:MAX_DETAIL_CHARACTERS]
    return Finding(kind=FindingKind.UNSTATED_REQUIREMENT, test=test_id, detail=detail, action=FindingAction.WAIVED)


def _decode_answer(answer: bytes) -> str:
    try:
        return answer.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise UnusableAnswerError("The answer is not UTF-8.") from None


def _quotes_patch(request: str, patch: bytes) -> bool:
    """Return whether `request` has an added line of `patch` with its `+`. The static check flags other quotations."""
    patch_lines = patch.decode(errors="replace").splitlines()
    added_lines = {line for line in patch_lines if line.startswith("+") and len(line.strip()) >= MIN_COPIED_LINE_LENGTH}
    return not added_lines.isdisjoint(request.splitlines())
