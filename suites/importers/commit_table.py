"""Task proposals from a CSV table of commits, with optional statements."""

import re
from dataclasses import replace
from functools import cache
from pathlib import Path

from harness.storage.tasks import Task
from harness.utils.csv_tables import CsvTable, read_csv_table
from suites.importers.commit_locator import CommitLocator
from suites.importers.swe_bench import read_row_statement
from suites.mining.candidates import CandidateFinder
from suites.mining.proposals import build_candidate_proposal
from suites.statements.issue_tracker import Tracker, read_repository_tracker
from suites.statements.sources import StatementSource
from suites.tasks.mainline import read_commit_log
from suites.tasks.rejections import TaskRejectedError
from suites.tasks.source_rows import SourceRow
from suites.validation.admission import TaskProposal

COLUMN_NAMES_BY_FIELD = {
    "commit": ("commit", "sha", "commit_sha", "commit_id", "commit_hash", "hash", "fix_commit", "revision"),
    "statement": ("statement", "problem_statement", "prompt", "instruction", "description"),
    "repo": ("repository", "repo"),
}
COMMIT_HASH_OR_URL_PATTERN = re.compile(r"(?i)(?:https?://\S+/commits?/)?([0-9a-f]{7,64})/?")


def read_commit_rows(path: Path) -> list[SourceRow]:
    """Read the table at `path`. A commit is a hash or a URL that ends in one, and the header is optional."""
    column_names = [name for names in COLUMN_NAMES_BY_FIELD.values() for name in names]
    table = read_csv_table(path, "table of commits", expected_columns=column_names)
    if COMMIT_HASH_OR_URL_PATTERN.fullmatch(table.header[0]):
        table = _add_default_header(table)
    table.require_column(*COLUMN_NAMES_BY_FIELD["commit"])
    column_indexes = {field: table.find_column(*names) for field, names in COLUMN_NAMES_BY_FIELD.items()}

    rows = []
    for line_number, cells in table.iter_rows():
        fields = {field: cells[index] for field, index in column_indexes.items() if index is not None}
        if match := COMMIT_HASH_OR_URL_PATTERN.fullmatch(fields["commit"]):
            fields["commit"] = match[1].lower()
        fields["instance_id"] = fields["commit"]
        rows.append(SourceRow(f"{path}, row {line_number}", fields))
    return rows


def _add_default_header(table: CsvTable) -> CsvTable:
    """Treat the first two columns as commit and statement, from the first row that holds a commit."""
    unnamed_columns = [""] * len(table.header)
    table = replace(table, header=("commit", "statement", *unnamed_columns), header_line=0)
    first_line_number = next(
        number for number, cells in table.iter_rows() if COMMIT_HASH_OR_URL_PATTERN.search(cells[0])
    )
    return replace(table, header_line=first_line_number - 1)


def build_commit_row_proposal(locator: CommitLocator, row: SourceRow) -> TaskProposal:
    """Build the proposal that mining would, with the row's statement if it has one.

    Raise `TaskRejectedError` for a commit that mining would reject without running it.
    """
    repository_name, commit = locator.resolve_row_commit(row, "commit")
    mirror = locator.workspace_factory.get_mirror(repository_name)
    [log_entry] = read_commit_log(mirror, "--max-count=1", commit)
    repository_name = locator.select_package_repository(repository_name, log_entry.changed_paths)
    candidate_finder, tracker = _load_mining_inputs(locator, repository_name)

    candidate = candidate_finder.get_candidate(commit)
    if rejection_reason := candidate_finder.find_rejection_reason(candidate):
        raise TaskRejectedError(rejection_reason)

    proposal = build_candidate_proposal(locator.trial, candidate_finder, candidate, tracker)
    proposal = replace(proposal, origin="imported")
    if row.get_text("statement"):
        source = StatementSource(read_row_statement(row, "statement"))
        return replace(proposal, statement_sources=[source], statement_by="person")
    return proposal


@cache
def _load_mining_inputs(locator: CommitLocator, repository_name: str) -> tuple[CandidateFinder, Tracker]:
    """Return the repository's candidate finder, and its tracker exports."""
    repository = locator.repositories[repository_name]
    mirror = locator.workspace_factory.get_mirror(repository_name)
    tracker = read_repository_tracker(locator.trial.protocol, repository_name)
    task_commits = {task.commit for task in locator.trial.ledger.read_records(Task)}
    return CandidateFinder(repository_name, repository, mirror, task_commits), tracker
