"""The steps of an export: it is staged in the cache, inspected and recorded, and only then moved to its destination."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from harness.errors import InvalidInputError
from harness.runner.baselines import BaselineStore
from harness.runner.egress import record_egress
from harness.storage.egress import Egress
from harness.storage.tasks import Split, Task, read_tasks_in_split
from harness.trial import Trial
from harness.utils.cache import create_scratch_directory
from harness.utils.filesystem import remove_tree
from harness.utils.progress import NULL_PROGRESS, ProgressReporter
from harness.workspace.factory import WorkspaceFactory
from suites.egress.receipts import EGRESS_PARTS
from suites.export.container import find_export_exclusion_reason
from suites.export.context import ExportContext
from suites.export.harbor import write_harbor_tasks
from suites.export.inspection import inspect_export
from suites.export.kit import write_kit
from suites.export.swe_bench import write_swe_bench_jsonl, write_swe_bench_parquet
from suites.revalidation import require_any_runnable_task
from suites.tasks.split import assign_new_tasks_to_splits
from suites.tasks.validity import describe_invalid_reason

EXPORT_WRITERS: dict[str, Callable[[ExportContext, Path], None]] = {
    "kit": write_kit,
    "swe-bench": write_swe_bench_jsonl,
    "harbor": write_harbor_tasks,
    "parquet": write_swe_bench_parquet,
}


@dataclass(frozen=True)
class ExportRequest:
    """The options of `suite export`."""

    recipient: str
    agents: Sequence[str]
    """The recipient's agents that pass gate 0."""
    output_directory: Path
    format_name: str = "kit"
    with_environments: bool = False
    accepted_secret_ids: Collection[str] = ()
    """The ids of the secrets that the export may hold."""


@dataclass(frozen=True)
class ExportResult:
    """A completed export. The fields are keys of `suite export --json`."""

    tasks: list[str]
    canary: str
    format: str
    left_out: dict[str, str] = field(default_factory=dict)
    """The reason for each dev task that is not valid, or that the format cannot express."""


def export_dev_tasks(trial: Trial, request: ExportRequest, progress: ProgressReporter = NULL_PROGRESS) -> ExportResult:
    """Write the dev tasks to `request.output_directory`, after appending an `Egress` for them.

    New tasks join the split first. Raise `ExportRefusedError` if the export would hold a later task or a secret.
    """
    format_name = _resolve_format_name(request)
    output_directory = _resolve_output_directory(request.output_directory)
    if not trial.ledger.find_last_record(Split):
        cause = "The suite is not split yet, and only dev tasks can be exported."
        raise InvalidInputError(cause, "Run `bakeoff suite split` first.", code="suite_not_split")
    assign_new_tasks_to_splits(trial)
    tasks, exclusion_reasons = _select_tasks(trial, format_name, progress)

    export = ExportContext(
        trial=trial,
        workspace_factory=WorkspaceFactory.from_trial(trial),
        tasks=tasks,
        recipient=request.recipient,
        agents=request.agents,
        canary=f"bakeoff-canary-{secrets.token_hex(16)}",
        with_environments=request.with_environments,
    )
    with create_scratch_directory() as scratch_directory:
        staging_directory = scratch_directory / "export"
        staging_directory.mkdir()
        progress.log_message(f"Writing {len(tasks)} dev tasks.")
        EXPORT_WRITERS[format_name](export, staging_directory)

        progress.log_message("Checking every byte for later tasks and for secrets.")
        accepted_secrets = inspect_export(export, staging_directory, request.accepted_secret_ids)

        note_lines = [f"Format: {format_name}", f"Folder: {output_directory}"]
        note_lines += [f"Accepted: {secret.kind}, in {secret.location}" for secret in accepted_secrets]
        _record_export(export, "\n".join(note_lines))
        _move_atomically(staging_directory, output_directory)
    return ExportResult([task.id for task in tasks], export.canary, format_name, exclusion_reasons)


def _resolve_format_name(request: ExportRequest) -> str:
    """Return the key of `EXPORT_WRITERS` that the request means, ignoring case and punctuation."""
    name_by_letters = {name.replace("-", ""): name for name in EXPORT_WRITERS}
    letters = "".join(filter(str.isalpha, request.format_name.lower()))
    format_name = name_by_letters.get(letters)
    if format_name is None:
        next_step = f"Use one of: {', '.join(EXPORT_WRITERS)}."
        raise InvalidInputError(f"There is no format {request.format_name!r}.", next_step, code="unknown_export_format")
    if request.with_environments and format_name != "kit":
        next_step = "Omit --format or --with-environments."
        raise InvalidInputError("Only a kit can hold built environments.", next_step, code="invalid_usage")
    return format_name


def _resolve_output_directory(path: Path) -> Path:
    """Return the real path of `path`, which must be an empty directory, or missing and possible to create."""
    directory = Path(os.path.realpath(os.path.expanduser(path)))
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        cause = f"{path} exists, and is not an empty directory."
        raise InvalidInputError(cause, "Specify a new directory with --out.", code="output_directory_not_empty")
    existing_parent = next(parent for parent in directory.parents if parent.exists())
    if not existing_parent.is_dir() or not os.access(existing_parent, os.W_OK):
        cause = f"Cannot create a directory in {existing_parent}."
        raise InvalidInputError(cause, "Specify another path with --out.", code="output_directory_not_writable")
    return directory


def _select_tasks(trial: Trial, format_name: str, progress: ProgressReporter) -> tuple[list[Task], dict[str, str]]:
    """Return the valid dev tasks that the format can express, and the reason for each of the others."""
    dev_tasks = read_tasks_in_split(trial.ledger, "dev", include_invalid=True)
    if not dev_tasks:
        cause = "The dev split has no tasks, and no other task can be exported."
        raise InvalidInputError(cause, "Mine older tasks, which then join it.", code="empty_split")
    # The recipient gets every required test, and not the means to determine them on another machine.
    baseline_store = BaselineStore(trial, WorkspaceFactory.from_trial(trial))
    dev_tasks = require_any_runnable_task(trial, dev_tasks, progress=progress)
    dev_tasks = [baseline_store.build_complete_task(task) for task in dev_tasks]
    exclusion_reasons = {
        task.id: f"it is not valid under the current settings, since {describe_invalid_reason(task)}"
        for task in read_tasks_in_split(trial.ledger, "dev", include_invalid=True)
        if task.invalid_reason
    }
    if format_name == "kit":
        return dev_tasks, exclusion_reasons

    tasks = []
    for task in dev_tasks:
        if reason := find_export_exclusion_reason(trial, task):
            exclusion_reasons[task.id] = reason
        else:
            tasks.append(task)
    if not tasks:
        cause = f"No dev task fits this format: {exclusion_reasons[dev_tasks[0].id]}."
        raise InvalidInputError(cause, "Omit --format.", code="no_exportable_tasks")
    return tasks, exclusion_reasons


def _record_export(export: ExportContext, note: str) -> None:
    trial = export.trial
    egress = Egress(
        tasks=tuple(task.id for task in export.tasks),
        recipient=export.recipient,
        route="export",
        parts=EGRESS_PARTS,
        canary=trial.blobs.put(export.canary),
        note=trial.blobs.put(note),
    )
    record_egress(trial, egress)


def _move_atomically(source: Path, destination: Path) -> None:
    """Move a directory through a hidden sibling of `destination`, since `source` may be on another file system."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    sibling = Path(tempfile.mkdtemp(dir=destination.parent, prefix=".partial-"))
    try:
        os.rename(shutil.move(source, sibling), destination)
    finally:
        remove_tree(sibling)
