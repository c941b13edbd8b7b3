"""Loading of another tool's tasks. Every row is checked before any is validated in a sandbox."""

import os
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from harness.errors import InvalidInputError
from harness.utils.csv_tables import WORKBOOK_SUFFIXES
from harness.utils.text import truncate_list
from suites.importers.commit_locator import CommitLocator
from suites.importers.commit_table import build_commit_row_proposal, read_commit_rows
from suites.importers.harbor import build_harbor_proposal
from suites.importers.harbor_files import find_harbor_task_directories, read_harbor_row
from suites.importers.swe_bench import build_swe_bench_proposal
from suites.tasks.rejections import RejectionReason, TaskRejectedError
from suites.tasks.row_readers import read_dataset_rows, read_source_rows
from suites.tasks.source_rows import SourceRow
from suites.validation.admission import TaskProposal

HUB_DATASET_PREFIX = "hf:"
MAX_LISTED_ITEMS = 20
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *WORKBOOK_SUFFIXES)
ROW_FILE_GLOBS = ("*.jsonl", "*.json", "*.parquet")


class ImportFormat(NamedTuple):
    """How the rows of one format become proposals."""

    id_field: str
    build_proposal: Callable[[CommitLocator, SourceRow], TaskProposal]


SWE_BENCH_FORMAT = ImportFormat("instance_id", build_swe_bench_proposal)
HARBOR_FORMAT = ImportFormat("instance_id", build_harbor_proposal)
COMMIT_TABLE_FORMAT = ImportFormat("commit", build_commit_row_proposal)


class RowProposal(NamedTuple):
    """A proposal, with the row from which it was built."""

    row: SourceRow
    proposal: TaskProposal


@dataclass(frozen=True)
class TaskImportOptions:
    """The options of `suite import`."""

    never_tuned: bool = False
    skip_invalid_rows: bool = False
    source_ids: Collection[str] = ()
    """If not empty, only the rows with these ids are imported."""
    repository: str | None = None
    dataset_split: str = "test"
    base_commit: str | None = None
    """The base of Harbor tasks that name no commit."""
    jobs: int | None = None


@dataclass
class TaskImportResult:
    """The result of an import. Each mapping's keys are the ids of rows in the source."""

    row_count: int
    new_tasks: dict[str, str] = field(default_factory=dict)
    existing_tasks: dict[str, str] = field(default_factory=dict)
    """The tasks that the suite already had."""
    rejection_reasons: dict[str, RejectionReason] = field(default_factory=dict)
    skipped_messages: list[str] = field(default_factory=list)
    last_log: str = ""
    """The log of the last rejected row that has one."""


def load_import_proposals(
    locator: CommitLocator, source: str, options: TaskImportOptions
) -> tuple[dict[str, RowProposal], TaskImportResult]:
    """Return the proposals to validate by source id, and a result that accounts for the other rows.

    Raise `InvalidInputError` for invalid rows, unless `options.skip_invalid_rows` is set and some row is valid.
    """
    rows, import_format = _read_rows(source, options)
    if not rows:
        raise InvalidInputError(f"{source} has no rows.", "Check that it is the right file.", code="no_rows")
    result = TaskImportResult(len(rows))
    rows = _select_rows(rows, options.source_ids)
    rows = _drop_rows_of_other_repositories(locator, rows, result)
    return _build_proposals(locator, rows, import_format, options, result), result


def _read_rows(source: str, options: TaskImportOptions) -> tuple[list[SourceRow], ImportFormat]:
    """Detect the format of `source` from its name and contents, and read its rows."""
    if source.startswith(HUB_DATASET_PREFIX):
        dataset_name = source.removeprefix("hf://datasets/").removeprefix(HUB_DATASET_PREFIX)
        return read_dataset_rows(dataset_name, options.dataset_split), SWE_BENCH_FORMAT

    path = Path(os.path.expanduser(source))
    if not source or not path.exists():
        next_step = f"Check the path. For a hub data set, write {HUB_DATASET_PREFIX}OWNER/NAME."
        raise InvalidInputError(f"{source} does not exist.", next_step, code="file_not_found")
    if path.suffix.lower() in TABLE_SUFFIXES:
        return read_commit_rows(path), COMMIT_TABLE_FORMAT
    if not path.is_dir():
        return read_source_rows(path, "file of tasks"), SWE_BENCH_FORMAT

    if task_directories := find_harbor_task_directories(path):
        return [read_harbor_row(directory, options.base_commit) for directory in task_directories], HARBOR_FORMAT
    if (path / "state.json").exists() or (path / "dataset_dict.json").exists():
        return read_dataset_rows(path, options.dataset_split), SWE_BENCH_FORMAT
    if files := sorted(file for pattern in ROW_FILE_GLOBS for file in path.glob(pattern)):
        return [row for file in files for row in read_source_rows(file, "file of tasks")], SWE_BENCH_FORMAT
    raise InvalidInputError(
        f"{source} holds no task.toml, and no JSON or Parquet file.",
        "Specify the file or directory that holds the tasks.",
        code="unknown_task_format",
    )


def _select_rows(rows: list[SourceRow], source_ids: Collection[str]) -> list[SourceRow]:
    """Return the rows with `source_ids`, or all rows if it is empty. Raise if an id is missing."""
    if "model_patch" in rows[0].fields:
        cause = f"{rows[0].location} is a prediction, not a task."
        raise InvalidInputError(cause, "Grade predictions with `bakeoff grade FILE`.", code="predictions_as_tasks")
    if not source_ids:
        return rows
    if missing_ids := set(source_ids) - {str(row.fields.get("instance_id")) for row in rows}:
        raise InvalidInputError(f"No row has the id {min(missing_ids)!r}.", "Check --only.", code="row_not_found")
    return [row for row in rows if str(row.fields.get("instance_id")) in source_ids]


def _drop_rows_of_other_repositories(
    locator: CommitLocator, rows: list[SourceRow], result: TaskImportResult
) -> list[SourceRow]:
    """Return the rows that belong to the trial's repositories. A public suite has rows of many others."""
    rows_by_repo: dict[str, list[SourceRow]] = defaultdict(list)
    for row in rows:
        rows_by_repo[_get_repo_field(row)].append(row)
    other_repos = [repo for repo, repo_rows in rows_by_repo.items() if _is_other_repository(locator, repo, repo_rows)]

    if len(other_repos) == len(rows_by_repo):
        field_name = rows[0].find_field_name("base_commit", "commit")
        raise InvalidInputError(
            f"{rows[0].location}, field `{field_name}`: no repository of this trial has this commit, or that of any "
            f"other row. The rows are from {', '.join(truncate_list(other_repos, MAX_LISTED_ITEMS))}.",
            "Add a clone under `repositories` in protocol.yaml, with its `setup` and `test`.",
            code="no_rows_for_trial",
        )
    for repo in other_repos:
        result.skipped_messages.append(f"Rows of {repo}, which is not in this trial: {len(rows_by_repo[repo])}.")
    return [row for row in rows if _get_repo_field(row) not in other_repos]


def _get_repo_field(row: SourceRow) -> str:
    return str(row.fields.get("repo") or "").strip()


def _is_other_repository(locator: CommitLocator, repo: str, rows: list[SourceRow]) -> bool:
    """Return whether neither the name `repo` nor the commit of any of its `rows` matches a repository of the trial."""
    if not repo or locator.has_repository_named(repo):
        return False
    revisions = (str(row.fields.get("base_commit") or row.fields.get("commit")) for row in rows)
    return not any(map(locator.find_commit_by_repository, revisions))


def _build_proposals(
    locator: CommitLocator,
    rows: list[SourceRow],
    import_format: ImportFormat,
    options: TaskImportOptions,
    result: TaskImportResult,
) -> dict[str, RowProposal]:
    """Return a proposal for each distinct row, and record rejected, repeated and skipped rows in `result`."""
    proposals: dict[str, RowProposal] = {}
    first_by_identity: dict[str, RowProposal] = {}
    error_messages = []
    for row in rows:
        try:
            source_id = row.get_identifier(import_format.id_field)
            proposal = import_format.build_proposal(locator, row)
            first = first_by_identity.setdefault(proposal.commit or source_id, RowProposal(row, proposal))
            if first.row is row:
                proposals[source_id] = first
            elif first.proposal == proposal:
                result.skipped_messages.append(f"{row.location} repeats {source_id}.")
            else:
                description = f"{source_id} is also the id of a different task, at {first.row.location}"
                raise row.build_field_error(import_format.id_field, description)
        except TaskRejectedError as rejection:
            result.rejection_reasons[source_id] = rejection.reason
        except InvalidInputError as error:
            error_messages.append(error.cause)

    if error_messages and not (options.skip_invalid_rows and proposals):
        cause = "\n".join(truncate_list(error_messages, MAX_LISTED_ITEMS))
        raise InvalidInputError(cause, "Nothing was imported. Correct them, or add --skip-bad.", code="invalid_rows")
    result.skipped_messages += error_messages
    return proposals
