"""Comparison of a report's files with the same files rendered again from the evidence.

A report of this release must match exactly. Another release may word and lay out its report differently, so only the
CSV and the JSON without its generated prose are compared.
"""

import csv
import io
import json
import math
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import zip_longest

from harness.utils.strict_json import DuplicateKeyError, reject_duplicate_keys
from reports.model import Report
from reports.rendering.report_files import CSV_FILE_NAME, HTML_FILE_NAME, MARKDOWN_FILE_NAME, RenderedReport
from reports.stage import JSON_FILE_NAME

type JsonPath = tuple[str | int, ...]

FLOAT_ABSOLUTE_TOLERANCE = 1e-9
"""Math libraries round differently on different machines."""
PAGE_FILE_NAMES = (HTML_FILE_NAME, MARKDOWN_FILE_NAME)
GENERATOR_META_PATTERN = re.compile(r'<meta name="generator" content="([^"]*)">')
SVG_DATA_URL_PATTERN = re.compile(r"data:image/svg\+xml;base64,([A-Za-z0-9+/=]*)")
GENERATED_PROSE_PATHS = frozenset(
    {
        "attributions[].text",
        "claims[].comparison.facts.late_changes",
        "claims[].comparison.first_rule.rule",
        "claims[].comparison.reasons[].remedy",
        "claims[].comparison.reasons[].text",
        "claims[].comparison.rule",
        "claims[].may_not_say",
        "claims[].may_say",
        "claims[].reasons[].remedy",
        "claims[].reasons[].text",
        "claims[].text",
        "decision.advice",
        "decision.text",
        "decision.title",
        "gates[].answer",
        "gates[].detail",
        "gates[].question",
        "limits",
        "reviews[].facts.late_changes",
        "reviews[].may_not_say",
        "reviews[].may_say",
        "reviews[].reasons[].remedy",
        "reviews[].reasons[].text",
        "reviews[].text",
        "superseded[].text",
        "vendor_claims[].text",
    }
)
"""The fields of report.json that a release words itself. `[]` matches any index.

Text that is copied from the ledger or from `declared` is a value, and is not listed. Nor is `evidence.fingerprint`:
it does not depend on the wording of the verifying release.
"""
ADDED_PATHS = frozenset(
    {
        "approvals",
        "claims[].grading",
        "claims[].task_profile",
        "curators",
        "rounds[].agents[].void_cost",
        "rounds[].agents[].void_tries",
        "superseded",
    }
)
"""The fields of report.json that an earlier release did not write."""
DECLARED_REVIEWS_PATH = "reviews[].result.declared_reviews"
"""Up to 0.2.0, this count included the reviews that a recusal withdrew."""
VENDOR_CLAIM_STATUS_PATH = "vendor_claims[].status"
"""Up to 0.2.0, a gain above the interval was `ruled_out` even if the tasks left no room for the margin."""
ADDED_CSV_COLUMNS = frozenset({"rules", "controls", "void_tries", "void_cost"})
"""The columns of attempts.csv that an earlier release did not write."""


@dataclass
class FileComparisonResult:
    """The differences between a report's files and the expected ones, and what was not compared."""

    errors: list[str] = field(default_factory=list)
    skipped_checks: list[str] = field(default_factory=list)
    pages_checked: bool = True
    """Whether the HTML and the Markdown were both compared in full."""

    def skip_page_check(self, description: str) -> None:
        """Record that all or part of a page was not compared."""
        self.skipped_checks.append(description)
        self.pages_checked = False


def compare_report_files(
    actual_texts: Mapping[str, str], expected: RenderedReport, release_id: str
) -> FileComparisonResult:
    """Compare `actual_texts`, by file name, with `expected`. `release_id` is the `made_by` of the actual report."""
    result = FileComparisonResult()
    is_same_release = release_id == expected.report.made_by

    ignored_paths = frozenset() if is_same_release else _collect_release_specific_paths(expected.report)
    result.errors += _compare_json_texts(actual_texts[JSON_FILE_NAME], expected.texts[JSON_FILE_NAME], ignored_paths)

    if is_same_release:
        for name in PAGE_FILE_NAMES:
            _compare_page(result, name, actual_texts.get(name), expected.texts[name])
    else:
        result.skip_page_check(
            f"The pages ({HTML_FILE_NAME}, {MARKDOWN_FILE_NAME}) and the sentences in {JSON_FILE_NAME} were NOT "
            f"checked, because the report names another release, bakeoff {release_id}."
        )

    if CSV_FILE_NAME in actual_texts:
        actual_csv = actual_texts[CSV_FILE_NAME]
        expected_csv = expected.texts[CSV_FILE_NAME]
        if not is_same_release:
            actual_columns = actual_csv.partition("\n")[0].split(",")
            expected_csv = _remove_csv_columns(expected_csv, ADDED_CSV_COLUMNS.difference(actual_columns))
        result.errors += _compare_lines(CSV_FILE_NAME, actual_csv, expected_csv)
    else:
        result.skipped_checks.append(f"{CSV_FILE_NAME}, which is missing.")
    return result


def _remove_csv_columns(text: str, column_names: Collection[str]) -> str:
    rows = list(csv.reader(io.StringIO(text)))
    retained_indexes = [index for index, name in enumerate(rows[0]) if name not in column_names]
    output = io.StringIO()
    csv.writer(output, lineterminator="\n").writerows([row[index] for index in retained_indexes] for row in rows)
    return output.getvalue()


def _collect_release_specific_paths(report: Report) -> frozenset[str]:
    """Return the JSON paths at which another release's version of `report` may differ."""
    paths = {"made_by"}
    if any(review.result.stepped_aside for review in report.reviews):
        paths.add(DECLARED_REVIEWS_PATH)
    for index, price in enumerate(report.prices):
        offer = report.declared.costs.offers.get(price.agent)
        if not (offer and offer.data_policy):  # Otherwise it quotes the offer.
            paths.add(f"prices[{index}].data_policy")
    for index, finding in enumerate(report.vendor_claims):
        gain = finding.claim.gain
        if gain and finding.interval and gain / 100 > finding.interval[1]:
            paths.add(f"vendor_claims[{index}].status")
    return GENERATED_PROSE_PATHS | ADDED_PATHS | paths


def _compare_page(result: FileComparisonResult, name: str, actual_text: str | None, expected_text: str) -> None:
    if actual_text is None:
        result.skip_page_check(f"{name}, which is missing.")
        return

    if name == HTML_FILE_NAME and _find_generators(actual_text) != _find_generators(expected_text):
        result.skip_page_check(f"The charts in {name} were NOT checked, because another matplotlib version drew them.")
        actual_text = _strip_charts(actual_text)
        expected_text = _strip_charts(expected_text)
    result.errors += _compare_lines(name, actual_text, expected_text)


def _find_generators(html: str) -> list[str]:
    return GENERATOR_META_PATTERN.findall(html)


def _strip_charts(html: str) -> str:
    """Replace the parts of `html` that depend on the matplotlib version. The placeholders keep their positions."""
    html = GENERATOR_META_PATTERN.sub('<meta name="generator" content="">', html)
    return SVG_DATA_URL_PATTERN.sub("data:image/svg+xml;base64,", html)


def _compare_lines(name: str, actual_text: str, expected_text: str) -> list[str]:
    """Return a message for the first line that differs, if there is one."""
    line_pairs = zip_longest(actual_text.split("\n"), expected_text.split("\n"))
    for line_number, (actual_line, expected_line) in enumerate(line_pairs, start=1):
        if actual_line != expected_line:
            return [f"{name} differs from what the ledger gives, first at line {line_number}."]
    return []


def _compare_json_texts(actual_text: str, expected_text: str, ignored_paths: Collection[str]) -> list[str]:
    try:
        actual = json.loads(actual_text, object_pairs_hook=reject_duplicate_keys)
    except DuplicateKeyError as error:
        return [f"{JSON_FILE_NAME} is ambiguous: {error}."]
    return list(_compare_json_values(actual, json.loads(expected_text), (), ignored_paths))


def _compare_json_values(
    actual: object, expected: object, path: JsonPath, ignored_paths: Collection[str]
) -> Iterator[str]:
    """Yield a message for each difference at or below `path`. At `ignored_paths`, see `_may_differ`."""
    if actual == expected:
        return
    is_ignored = _format_path(path) in ignored_paths or _format_path(path, include_indexes=False) in ignored_paths
    if is_ignored and _may_differ(actual, path):
        return

    if isinstance(actual, dict) and isinstance(expected, dict):
        for key in actual | expected:
            yield from _compare_json_values(actual.get(key), expected.get(key), (*path, key), ignored_paths)
    elif isinstance(actual, list) and isinstance(expected, list) and len(actual) == len(expected):
        for index, (actual_item, expected_item) in enumerate(zip(actual, expected, strict=True)):
            yield from _compare_json_values(actual_item, expected_item, (*path, index), ignored_paths)
    elif not _is_rounding_difference(actual, expected):
        yield (
            f"{JSON_FILE_NAME}: {_format_path(path)} is {json.dumps(actual):.80}, "
            f"and the ledger gives {json.dumps(expected):.80}."
        )


def _format_path(path: JsonPath, *, include_indexes: bool = True) -> str:
    """Format `("claims", 0, "text")` as `claims[0].text`, or as `claims[].text` without `include_indexes`."""
    text = ""
    for segment in path:
        if isinstance(segment, str):
            text += f".{segment}"
        else:
            text += f"[{segment}]" if include_indexes else "[]"
    return text.removeprefix(".")


def _may_differ(actual: object, path: JsonPath) -> bool:
    """Return whether another release may have written `actual` at `path`, which is release-specific."""
    path_pattern = _format_path(path, include_indexes=False)
    if path_pattern in ADDED_PATHS:
        return actual is None
    if path_pattern == DECLARED_REVIEWS_PATH:
        return isinstance(actual, int)
    if path_pattern == VENDOR_CLAIM_STATUS_PATH:
        return actual == "ruled_out"
    return _is_text(actual)


def _is_text(value: object) -> bool:
    """Return whether `value` is a string or a list of strings."""
    items = value if isinstance(value, list) else [value]
    return all(isinstance(item, str) for item in items)


def _is_rounding_difference(actual: object, expected: object) -> bool:
    if not (isinstance(actual, float) and isinstance(expected, float)):
        return False
    return math.isclose(actual, expected, abs_tol=FLOAT_ABSOLUTE_TOLERANCE)
