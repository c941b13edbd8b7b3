"""List, read and search a task's base tree for a reviewer. No result contains the task's id or commit.

Results are JSON values for the page. The page displays error messages to the reviewer, so they are in plain words.
"""

from collections.abc import Iterator
from itertools import islice
from typing import TypedDict

from gates.review.blinding.blinded_diff import FoldReason, HighlightedLine
from gates.review.blinding.file_filter import MAX_DISPLAYED_FILE_BYTES, is_binary_content
from gates.review.blinding.git_diff import find_files_containing
from gates.review.blinding.syntax import decode_source, highlight_source, split_lines
from gates.review.records import ReviewSet
from harness.errors import InvalidInputError
from harness.git.trees import GitTree
from harness.storage.tasks import Task
from harness.trial import Trial
from harness.workspace.factory import WorkspaceFactory

PATH_LENGTH_LIMIT = 4096
PATH_DEPTH_LIMIT = 200
MAX_SEARCH_QUERY_LENGTH = 200
MAX_SEARCH_MATCHES = 200
EXCERPT_CONTEXT_CHARACTERS = 120


class FileContent(TypedDict):
    """A file's highlighted lines. If it is binary or too large, `lines` is empty and `fold_reason` says which."""

    lines: list[HighlightedLine]
    fold_reason: FoldReason | None


class SearchMatch(TypedDict):
    """A line that contains the query, with the text around its first occurrence."""

    path: str
    line_number: int
    excerpt: str


class SearchResult(TypedDict):
    """The first `MAX_SEARCH_MATCHES` matches, and whether there are more."""

    matches: list[SearchMatch]
    is_truncated: bool


class BaseTreeBrowser:
    """Reads the base trees of one review set's tasks."""

    def __init__(self, trial: Trial, review_set: ReviewSet) -> None:
        workspace_factory = WorkspaceFactory.from_trial(trial)
        tasks = {task.id: task for task in trial.ledger.read_records(Task)}
        self._trees = {task_id: workspace_factory.get_base_tree(tasks[task_id]) for task_id in review_set.tasks}

    def list_files(self, task_id: str) -> list[str]:
        """Return the sorted paths of all files."""
        return sorted(self._trees[task_id].iter_file_paths())

    def read_file(self, task_id: str, path: str) -> FileContent:
        """Return the content of the file at `path`. Raise `InvalidInputError` if there is no such file."""
        is_within_limits = len(path) < PATH_LENGTH_LIMIT and path.count("/") < PATH_DEPTH_LIMIT
        data = self._trees[task_id].read_bytes(path) if is_within_limits else None
        if data is None:
            raise InvalidInputError(
                "The repository has no such file.", "Pick one from the list.", code="repository_file_not_found"
            )

        if is_binary_content(data):
            return FileContent(lines=[], fold_reason=FoldReason.BINARY)
        if len(data) > MAX_DISPLAYED_FILE_BYTES:
            return FileContent(lines=[], fold_reason=FoldReason.TOO_LARGE)
        return FileContent(lines=highlight_source(path, decode_source(data)), fold_reason=None)

    def search_text(self, task_id: str, query: str) -> SearchResult:
        """Find the lines that contain `query`, ignoring case. Raise `InvalidInputError` unless it is one short line."""
        if not 0 < len(query) <= MAX_SEARCH_QUERY_LENGTH or not query.replace("\t", " ").isprintable():
            raise InvalidInputError(
                "That cannot be searched for.",
                f"Type one line of up to {MAX_SEARCH_QUERY_LENGTH} characters.",
                code="invalid_search_query",
            )

        matches = list(islice(_iter_matches(self._trees[task_id], query), MAX_SEARCH_MATCHES + 1))
        return SearchResult(matches=matches[:MAX_SEARCH_MATCHES], is_truncated=len(matches) > MAX_SEARCH_MATCHES)


def _iter_matches(tree: GitTree, query: str) -> Iterator[SearchMatch]:
    lowercase_query = query.lower()
    for path in find_files_containing(tree, query, "--ignore-case"):
        for line_number, line in enumerate(split_lines(tree.read_text(path)), start=1):
            offset = line.lower().find(lowercase_query)
            if offset < 0:
                continue
            start = max(0, offset - EXCERPT_CONTEXT_CHARACTERS)
            end = offset + len(query) + EXCERPT_CONTEXT_CHARACTERS
            yield SearchMatch(path=path, line_number=line_number, excerpt=line[start:end].strip())
