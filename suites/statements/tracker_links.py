"""Resolution of the pull request that a commit merges, and of the issues that it closes."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from suites.statements.issue_tracker import IssueReference, Tracker, TrackerEntry

MAX_LINKED_ISSUES = 3

PULL_REQUEST_NUMBER_PATTERN = re.compile(
    r"\AMerge pull request #(\d+)|\AMerged PR (\d+):|\A.*\((?:pull request )?#(\d+)\)\.?[ \t]*$", re.MULTILINE
)
MERGE_REQUEST_NUMBER_PATTERN = re.compile(r"(?m)^See merge request \S*!(\d+)")
REFERENCE_PATTERN = re.compile(
    r"(?:(?<![\w./-])(?P<repository>[\w.-]+/[\w.-]+)#|(?<!&)#|(?i:\bgh-|issue[}:]`|\bissue[ _]?)"
    r"|https?://[^/\s]+/(?P<url_repository>[\w./-]+?)(?:/-)?/issues/)(?P<number>\d{1,12})\b"
    r"|\b(?P<project_key>[A-Z][A-Z0-9_]+-\d+)\b"
)
CLOSING_KEYWORD_PATTERN = re.compile(r"(?i)\b(?:clos(?:e[sd]?|ing)|fix(?:e[sd]|ing)?|resolv(?:e[sd]?|ing)):?[ \[]+$")
LIST_SEPARATOR_PATTERN = re.compile(r"(?:,|\s|and)+")
OTHER_CHANGE_PATTERN = re.compile(
    r"(?i)\b(?:(?:regression|introduced|caused|broken|added)\b[^\n]{0,20}\b(?:in|by|from)|since|reverts?(?: part of)?"
    r"|follow(?:s|ing)?[ -]?up(?: on| to)?|prepar\w+ (?:\w+ ){0,2}for|unlike|blocks|blocked by):?[ \[]+$"
)
"""Matches the words before a reference to an earlier or a later change, which may be another task."""
CONTEXT_CHARACTERS = 60
HTML_COMMENT_PATTERN = re.compile(r"<!--.*?-->", re.DOTALL)


class LinkedEntries(NamedTuple):
    """What a tracker has on one commit."""

    pull_request: TrackerEntry | None
    issues: list[TrackerEntry]


class _Mention(NamedTuple):
    reference: IssueReference
    is_closing: bool


def find_linked_entries(tracker: Tracker, commit_message: str, other_texts: Sequence[str]) -> LinkedEntries:
    """Return the pull request that `commit_message` merges, and up to `MAX_LINKED_ISSUES` issues.

    The issues are those that the commit, `other_texts` or the pull request close. If `tracker` has none of them, they
    are those that the commit or `other_texts` mention. No other pull request is returned, since it is another change.
    """
    pull_request = _find_pull_request(tracker, commit_message)
    mentions = [mention for text in (commit_message, *other_texts) for mention in _iter_mentions(text)]
    closed_references = [mention.reference for mention in mentions if mention.is_closing]
    if pull_request:
        closed_references += pull_request.closed_issues
        closed_references += [mention.reference for mention in _iter_mentions(pull_request.body) if mention.is_closing]
        mentions += _iter_mentions(pull_request.title)

    for references in (closed_references, [mention.reference for mention in mentions]):
        entries = dict.fromkeys(map(tracker.find_issue, references))
        if issues := [entry for entry in entries if entry and entry is not pull_request]:
            return LinkedEntries(pull_request, issues[:MAX_LINKED_ISSUES])
    return LinkedEntries(pull_request, [])


def _find_pull_request(tracker: Tracker, commit_message: str) -> TrackerEntry | None:
    if match := MERGE_REQUEST_NUMBER_PATTERN.search(commit_message):
        return tracker.pull_requests.get(match[1])
    if match := PULL_REQUEST_NUMBER_PATTERN.search(commit_message):
        return tracker.find_pull_request("".join(filter(None, match.groups())))
    return None


def _iter_mentions(text: str) -> Iterator[_Mention]:
    """Yield the references in `text`. A keyword before a list of references applies to all of them."""
    text = HTML_COMMENT_PATTERN.sub("", text)
    is_closing = False
    is_other_change = False
    previous_end = 0
    for match in REFERENCE_PATTERN.finditer(text):
        context = text[max(previous_end, match.start() - CONTEXT_CHARACTERS) : match.start()]
        if not previous_end or not LIST_SEPARATOR_PATTERN.fullmatch(context):
            is_closing = CLOSING_KEYWORD_PATTERN.search(context) is not None
            is_other_change = OTHER_CHANGE_PATTERN.search(context) is not None
        previous_end = match.end()
        if not is_other_change:
            repository = (match["repository"] or match["url_repository"] or "").lower()
            yield _Mention(IssueReference(match["number"] or match["project_key"], repository), is_closing)
