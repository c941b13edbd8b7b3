"""Collection of the texts that describe a commit: messages, tracker entries, changelog and documentation."""

import difflib
import re
from collections.abc import Sequence
from enum import Enum, auto
from itertools import dropwhile
from typing import NamedTuple

from harness.git.changes import FileChanges
from harness.git.trees import GitTree
from harness.utils.path_patterns import compile_path_patterns
from suites.statements.documentation import extract_documentation_additions
from suites.statements.issue_tracker import Tracker
from suites.statements.tracker_links import find_linked_entries
from suites.tasks.mainline import CommitLogEntry
from suites.tasks.path_roles import PathClassifier

MAX_CHANGELOG_LINES = 40
"""A commit that adds more lines to a changelog is a release, or a change of format."""

CHANGELOG_NAMES = ("changelog", "changes", "history", "news", "release?notes")
CHANGELOG_FILE_PATTERNS = [f"{name}*" for name in CHANGELOG_NAMES]
CHANGELOG_DIRECTORY_PATTERNS = [f"{name}*/*" for name in CHANGELOG_NAMES]
CHANGELOG_PATH_SPEC = compile_path_patterns([*CHANGELOG_FILE_PATTERNS, *CHANGELOG_DIRECTORY_PATTERNS, ".changeset/"])
PROSE_FILE_PATTERN = re.compile(r"(?i)(^|/)[^./]+$|\.(md|rst|txt|adoc|bugfix|feature|misc)$")
CHANGELOG_HEADING_PATTERN = re.compile(
    r"(?i)^(#+ .*|[-=~^*]{3,}|unreleased|bug ?fixes|enhancements|notable changes"
    r"|(version )?v?\d+\.\d+.*|\"[^\"]+\": (major|minor|patch))\s*$"
)
CONTINUATION_LINE_PATTERN = re.compile(r"\s+[^\s*-]")

MERGE_SUBJECT_PATTERN = re.compile(
    r"\A(Merge (pull request|(remote-tracking )?branch|tag)\b|Merged in |Merge [0-9a-f]{7}).*\s*"
)


class SourceKind(Enum):
    """The origin of a text, which determines how much of it is presumed to be about behaviour."""

    MESSAGE = auto()
    """A commit message or a pull request, which is written after the fix."""
    ISSUE = auto()
    CHANGELOG = auto()
    DOCUMENTATION = auto()


class StatementSource(NamedTuple):
    """A text that describes a change."""

    text: str
    kind: SourceKind = SourceKind.MESSAGE


def extract_changelog_entries(base_tree: GitTree, changes: FileChanges) -> list[str]:
    """Return the text that `changes` add to each changelog file, without headings."""
    entries = []
    for path, file in changes.items():
        if file is None or not _is_changelog(path):
            continue

        added_lines = _list_added_entry_lines(base_tree.read_text(path), file.data.decode(errors="replace"))
        if len(added_lines) <= MAX_CHANGELOG_LINES:
            entries.append("\n".join(line for line in added_lines if not CHANGELOG_HEADING_PATTERN.match(line)))
    return entries


def collect_statement_sources(
    commit: CommitLogEntry,
    merged_commits: Sequence[CommitLogEntry],
    base_tree: GitTree,
    changes: FileChanges,
    classifier: PathClassifier,
    tracker: Tracker,
) -> list[StatementSource]:
    """Return the texts that describe `commit`, which makes `changes` to `base_tree`, most informative first.

    Of `merged_commits`, only those count that change source and are not merges. Generated merge subjects are removed.
    """
    branch_commits = [
        merged_commit
        for merged_commit in merged_commits
        if len(merged_commit.parents) == 1 and "source" in map(classifier.get_role, merged_commit.changed_paths)
    ]
    messages = [MERGE_SUBJECT_PATTERN.sub("", log_entry.message) for log_entry in [commit, *branch_commits]]
    messages = [message for message in messages if message]
    changelog_entries = extract_changelog_entries(base_tree, changes)
    manual_changes = {path: file for path, file in changes.items() if not _is_changelog(path)}
    documentation = extract_documentation_additions(base_tree, manual_changes)

    pull_request, issues = find_linked_entries(tracker, commit.message, [*messages, *changelog_entries])
    return [
        *map(StatementSource, messages[:1]),
        *(StatementSource(issue.text, SourceKind.ISSUE) for issue in issues),
        *([StatementSource(pull_request.text)] if pull_request else []),
        *(StatementSource(text, SourceKind.CHANGELOG) for text in changelog_entries),
        *map(StatementSource, messages[1:]),
        *(StatementSource(text, SourceKind.DOCUMENTATION) for text in documentation),
    ]


def _is_changelog(path: str) -> bool:
    return CHANGELOG_PATH_SPEC.match_file(path.lower()) and PROSE_FILE_PATTERN.search(path) is not None


def _list_added_entry_lines(old_text: str, new_text: str) -> list[str]:
    """Return the new and changed lines, except those that continue an existing entry."""
    new_lines = new_text.splitlines()
    matcher = difflib.SequenceMatcher(None, old_text.splitlines(), new_lines)
    added_lines: list[str] = []
    for operation, _, _, start, end in matcher.get_opcodes():
        if operation != "equal":
            added_lines += dropwhile(CONTINUATION_LINE_PATTERN.match, new_lines[start:end])
    return added_lines
