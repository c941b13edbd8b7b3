"""Reader for exports of issues and pull requests: the JSON of `gh`, or a table such as Jira's CSV."""

import hashlib
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from harness.errors import InvalidInputError
from harness.protocol.model import Protocol
from harness.utils.csv_tables import normalize_column_name, read_csv_table
from harness.utils.filesystem import read_text_with_limit
from suites.tasks.row_readers import parse_json_rows
from suites.tasks.source_rows import SourceRow

MAX_EXPORT_BYTES = 256 * 1024**2
EXPORT_DESCRIPTION = "tracker export"
EXPORT_NEXT_STEP = (
    "Export it again from Jira, or with `gh issue list --state all --limit 10000 --json number,title,body,url`, "
    "or the same with `gh pr list`."
)

KEY_COLUMNS = ("issue key", "key", "number", "id")
TITLE_COLUMNS = ("summary", "title")
BODY_COLUMNS = ("description", "body")
URL_COLUMNS = ("html_url", "web_url", "url")
CLOSED_ISSUES_FIELD = normalize_column_name("closingIssuesReferences")
PULL_REQUEST_FIELDS = {CLOSED_ISSUES_FIELD, "mergecommit", "mergedat", "headrefname", "baserefname", "isdraft"}
"""The fields that only `gh pr list` prints."""

ISSUE_NUMBER_PATTERN = re.compile(r"#?(\d{1,3}(?:[,.\s]\d{3}){1,3}|\d{1,12})(?:[.,]00?)?")
"""A number, also as a spreadsheet may write it: 1234 as `1,234` or `1234.0`."""
PROJECT_KEY_PATTERN = re.compile(r"\w+-\d+")
ENTRY_URL_PATTERN = re.compile(r"https?://[^/]+/(.+?)(?:/-)?/(issues|pull|merge_requests)/\d+/?")
CLOSING_LINE_PATTERN = re.compile(r"(?im)^\W*(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?):? +\S*(?:#|/issues/)\d+")
"""Matches a line such as "Fixes #12", which a pull request has and an issue does not."""


class EntryKind(Enum):
    """What an entry of an export is. Its fields may not show that."""

    ISSUE = auto()
    PULL_REQUEST = auto()
    UNKNOWN = auto()


class IssueReference(NamedTuple):
    """A number or a key such as `PAY-12`, and the lower-case `owner/name` that qualifies it, if any."""

    key: str
    repository: str = ""


@dataclass(frozen=True)
class TrackerEntry:
    """An issue or a pull request."""

    key: str
    title: str
    body: str
    location: str
    """The file and row, as error messages name them."""
    kind: EntryKind
    repository: str
    """The lower-case `owner/name` in its URL, or "" if the export has no URLs."""
    closed_issues: tuple[IssueReference, ...] = ()

    @property
    def text(self) -> str:
        """The title and the body."""
        return f"{self.title}\n\n{self.body}".strip()


@dataclass
class Tracker:
    """The entries of all exports of one repository. GitLab numbers issues and merge requests separately."""

    issues: dict[str, TrackerEntry] = field(default_factory=dict)
    """The entries that are not known to be pull requests, by key."""
    pull_requests: dict[str, TrackerEntry] = field(default_factory=dict)
    repository_names: Collection[str] = ()
    """The lower-case names, without an owner, by which a reference may qualify an entry that has no URL."""
    fingerprint: str = ""
    """A hash of everything that a lookup depends on."""

    def find_issue(self, reference: IssueReference) -> TrackerEntry | None:
        """Return the issue of `reference`, or None if there is none or if it is another repository's."""
        entry = self.issues.get(reference.key)
        if entry is None or not reference.repository:
            return entry
        if entry.repository:
            return entry if entry.repository == reference.repository else None
        return entry if reference.repository.rpartition("/")[2] in self.repository_names else None

    def find_pull_request(self, number: str) -> TrackerEntry | None:
        """Return the entry with `number`, unless it is known to be an issue."""
        entry = self.pull_requests.get(number) or self.issues.get(number)
        return entry if entry and entry.kind != EntryKind.ISSUE else None


def read_repository_tracker(protocol: Protocol, repository: str) -> Tracker:
    """Return the exports that `issues` names for `repository`."""
    settings = protocol.get_repository(repository)
    source_name = settings.source.rstrip("/").rpartition("/")[2].removesuffix(".git")
    return read_tracker(*settings.issues, repository_names=[repository.lower(), source_name.lower()])


def read_tracker(*paths: Path, repository_names: Sequence[str] = ()) -> Tracker:
    """Return the entries of the exports at `paths`. If two exports have one key and title, the later one applies.

    Raise `InvalidInputError` if an export is malformed, or if two other entries that differ have the same key.
    """
    tracker = Tracker(repository_names=repository_names)
    digest = hashlib.sha256(repr(repository_names).encode())
    for path in paths:
        is_json = path.suffix.lower() in (".json", ".jsonl")
        own_entries: set[TrackerEntry] = set()
        for entry in _iter_json_entries(path) if is_json else _iter_csv_entries(path):
            entries = tracker.pull_requests if entry.kind == EntryKind.PULL_REQUEST else tracker.issues
            if previous_entry := entries.get(entry.key):
                _require_same_entry(previous_entry, entry, is_same_export=previous_entry in own_entries)
            entries[entry.key] = entry
            own_entries.add(entry)
            digest.update(ascii([entry.key, entry.text, entry.kind, entry.repository, entry.closed_issues]).encode())
    tracker.fingerprint = digest.hexdigest()
    return tracker


def _require_same_entry(previous_entry: TrackerEntry, entry: TrackerEntry, *, is_same_export: bool) -> None:
    if previous_entry.title != entry.title or (is_same_export and previous_entry.body != entry.body):
        raise InvalidInputError(
            f"{entry.location}: another issue also has the key {entry.key} ({previous_entry.location}).",
            "Give each repository its own exports, and remove one that is out of date.",
            code="duplicate_issue_key",
        )


def _normalize_issue_key(raw_key: str, location: str) -> str:
    """Return the key as a commit message would spell it, such as `1234` or `PAY-12`."""
    raw_key = raw_key.strip()
    if match := ISSUE_NUMBER_PATTERN.fullmatch(raw_key):
        digits = re.sub(r"\D", "", match[1])
        return str(int(digits))

    if not PROJECT_KEY_PATTERN.fullmatch(raw_key):
        raise InvalidInputError(
            f"{location}: {raw_key[:60]!r} is not an issue number, or a key such as PAY-12.",
            EXPORT_NEXT_STEP,
            code="invalid_issue_key",
        )
    return raw_key.upper()


def _build_entry(location: str, raw_key: str, title: str, body: str, url: str) -> TrackerEntry:
    url_match = ENTRY_URL_PATTERN.fullmatch(url.strip())
    if url_match:
        kind = EntryKind.ISSUE if url_match[2] == "issues" else EntryKind.PULL_REQUEST
    else:
        kind = EntryKind.PULL_REQUEST if CLOSING_LINE_PATTERN.search(body) else EntryKind.UNKNOWN
    key = _normalize_issue_key(raw_key, location)
    if not key.isdigit():
        kind = EntryKind.ISSUE
    repository = url_match[1].lower() if url_match else ""
    return TrackerEntry(key, title.strip(), body.replace("\r\n", "\n").strip(), location, kind, repository)


def _iter_json_entries(path: Path) -> Iterator[TrackerEntry]:
    text = read_text_with_limit(path, MAX_EXPORT_BYTES, EXPORT_DESCRIPTION)
    if not text.strip():
        raise InvalidInputError(f"The {EXPORT_DESCRIPTION} {path} is empty.", EXPORT_NEXT_STEP, code="no_rows")

    for row in parse_json_rows(path, text):
        key_field = row.find_field_name("number", "iid")
        if key_field not in row.fields or "title" not in row.fields:
            raise InvalidInputError(
                f"{row.location}: an issue needs `number` and `title`.", EXPORT_NEXT_STEP, code="invalid_row"
            )
        title = row.get_text("title")
        body = row.get_text(row.find_field_name(*BODY_COLUMNS))
        if not (title + body).strip():
            continue

        url = row.get_text(row.find_field_name(*URL_COLUMNS))
        entry = _build_entry(row.location, str(row.fields[key_field]), title, body, url)
        if entry.kind != EntryKind.ISSUE and not PULL_REQUEST_FIELDS.isdisjoint(row.fields):
            entry = replace(entry, kind=EntryKind.PULL_REQUEST, closed_issues=tuple(_iter_closed_issues(row)))
        yield entry


def _iter_closed_issues(row: SourceRow) -> Iterator[IssueReference]:
    """Yield the issues that GitHub links to the pull request `row`. One in the same repository is not qualified."""
    references = row.fields.get(CLOSED_ISSUES_FIELD) or []
    if not isinstance(references, list):
        raise row.build_field_error("closingIssuesReferences", "it should be a list")

    for reference in references:
        issue_row = SourceRow.from_value(row.location, reference)
        key = _normalize_issue_key(str(issue_row.fields.get("number")), row.location)
        url_match = ENTRY_URL_PATTERN.fullmatch(issue_row.get_text("url"))
        is_foreign = url_match and f"/{url_match[1]}/" not in row.get_text("url")
        yield IssueReference(key, url_match[1].lower() if url_match and is_foreign else "")


def _iter_csv_entries(path: Path) -> Iterator[TrackerEntry]:
    expected_columns = [*KEY_COLUMNS, *TITLE_COLUMNS, *BODY_COLUMNS]
    table = read_csv_table(path, EXPORT_DESCRIPTION, expected_columns=expected_columns, max_bytes=MAX_EXPORT_BYTES)
    key_index = table.require_column(*KEY_COLUMNS)
    title_index = table.require_column(*TITLE_COLUMNS)
    body_index = table.find_column(*BODY_COLUMNS)
    url_index = table.find_column(*URL_COLUMNS)

    for line_number, cells in table.iter_rows():
        body = "" if body_index is None else cells[body_index]
        url = "" if url_index is None else cells[url_index]
        if cells[title_index] or body:
            yield _build_entry(f"{path}, line {line_number}", cells[key_index], cells[title_index], body, url)
