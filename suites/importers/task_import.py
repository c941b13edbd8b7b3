"""Import of another tool's tasks: each is validated, and then all are recorded in one write."""

import json
from dataclasses import replace

from harness.runner.parallel import run_in_parallel
from harness.sandbox.backends import get_fork_capacity
from harness.storage.ledger import LedgerRecord
from harness.storage.tasks import Task
from harness.trial import Trial
from harness.utils.activity import track_activity
from harness.utils.cache import get_cache_entry_path, get_or_build_entry
from harness.utils.hashing import hash_values
from harness.utils.progress import NULL_PROGRESS, ProgressReporter
from suites.importers.commit_locator import CommitLocator
from suites.importers.loading import RowProposal, TaskImportOptions, TaskImportResult, load_import_proposals
from suites.importers.swe_bench import has_unconfirmed_fail_to_pass
from suites.tasks.blobs import list_task_blobs
from suites.tasks.import_records import TasksImported, read_imported_task_ids
from suites.tasks.listing import read_required_tests
from suites.tasks.positions import update_task_positions
from suites.tasks.rejections import REJECTION_DESCRIPTIONS, CandidateRejected
from suites.tasks.split import assign_new_tasks_to_splits
from suites.validation.admission import admit_proposal, compute_task_id, hash_mining_settings

CACHE_KIND = "imports"
CACHED_TASK_FILE_NAME = "task.json"

ValidationRecord = Task | CandidateRejected


def import_tasks(
    trial: Trial, source: str, options: TaskImportOptions, progress: ProgressReporter = NULL_PROGRESS
) -> TaskImportResult:
    """Validate and record the tasks in `source`, a path or `hf:OWNER/NAME`, that the suite does not have yet."""
    locator = CommitLocator(trial, options.repository)
    proposals, result = load_import_proposals(locator, source, options)

    existing_task_ids = {task.id for task in trial.ledger.read_records(Task)}
    new_proposals = {}
    for source_id, row_proposal in proposals.items():
        proposal = row_proposal.proposal
        task_id = compute_task_id(proposal.repository, proposal.commit or proposal.source_id)
        # In bakeoff's own exports, the source id is the task id.
        if matching_ids := existing_task_ids & {source_id, task_id}:
            result.existing_tasks[source_id] = min(matching_ids)
        else:
            new_proposals[source_id] = row_proposal

    update_task_positions(trial, locator.workspace_factory)
    records = _validate_proposals(locator, new_proposals, options.jobs, progress) if new_proposals else {}
    _record_import(trial, records, options.never_tuned, result)
    assign_new_tasks_to_splits(trial)
    return result


def _validate_proposals(
    locator: CommitLocator, proposals: dict[str, RowProposal], jobs: int | None, progress: ProgressReporter
) -> dict[str, ValidationRecord]:
    """Validate `proposals` in parallel, and return their records in the same order."""
    trial = locator.trial
    locator.workspace_factory.require_working_sandbox({proposal.repository for _, proposal in proposals.values()})
    progress.begin("Validating", len(proposals))

    def validate_row(source_id: str) -> tuple[str, ValidationRecord]:
        with track_activity(source_id, "validating it"):
            return source_id, _validate_with_cache(locator, proposals[source_id])

    records = {}
    job_count = jobs or get_fork_capacity(trial.protocol.sandbox, trial.ray_address)
    with run_in_parallel(validate_row, proposals, job_count) as results:
        for source_id, record in results:
            records[source_id] = record
            summary = f"task {record.id}" if isinstance(record, Task) else REJECTION_DESCRIPTIONS[record.reason]
            progress.advance(f"{source_id}: {summary}")
    return {source_id: records[source_id] for source_id in proposals}


def _validate_with_cache(locator: CommitLocator, row_proposal: RowProposal) -> ValidationRecord:
    """Validate one proposal. A valid task is cached, so that an interrupted import resumes."""
    trial = locator.trial
    row, proposal = row_proposal
    cache_key = hash_values(
        str(trial.directory),
        hash_mining_settings(trial.protocol, proposal.repository),
        # The repr of a set depends on the hash seed, so the set is hashed separately.
        repr(replace(proposal, oracle_paths=frozenset())),
        sorted(proposal.oracle_paths),
        row.get_test_names("FAIL_TO_PASS"),
    )
    cached_path = get_cache_entry_path(CACHE_KIND, cache_key) / CACHED_TASK_FILE_NAME
    if cached_path.exists():
        cached_task = Task.model_validate_json(cached_path.read_bytes())
        if all(trial.blobs.get_path(blob_id).exists() for blob_id in list_task_blobs(cached_task)):
            return cached_task

    record = admit_proposal(trial, locator.workspace_factory, proposal)
    if not isinstance(record, Task):
        return record
    if has_unconfirmed_fail_to_pass(row, read_required_tests(trial, record)):
        record = record.model_copy(update={"flags": (*record.flags, "tests_differ")})
    task_json = record.model_dump_json()
    get_or_build_entry(
        CACHE_KIND, cache_key, lambda entry: (entry / CACHED_TASK_FILE_NAME).write_text(task_json, "utf-8")
    )
    return record


def _record_import(
    trial: Trial, records: dict[str, ValidationRecord], never_tuned: bool, result: TaskImportResult
) -> None:
    """Append `records` and a `TasksImported`, and complete `result`.

    A change that the suite already has is not added twice, but its existing task then counts as imported.
    """
    with trial.ledger.acquire_write_lock():
        task_by_fingerprint = {task.fingerprint: task for task in trial.ledger.read_records(Task) if task.fingerprint}
        new_records: list[LedgerRecord] = []
        # A prediction for one of these rows would not apply to the existing task's base.
        ids_with_other_base = set()
        for source_id, record in records.items():
            if isinstance(record, CandidateRejected):
                new_records.append(record)
                result.rejection_reasons[source_id] = record.reason
                if record.log:
                    result.last_log = trial.blobs.get_text(record.log)
                continue

            first_task = task_by_fingerprint.setdefault(record.fingerprint, record) if record.fingerprint else record
            if first_task.id == record.id:
                new_records.append(record)
                result.new_tasks[source_id] = record.id
            else:
                result.existing_tasks[source_id] = first_task.id
                if first_task.base_commit != record.base_commit:
                    ids_with_other_base.add(source_id)

        if import_record := _store_import_record(trial, result, ids_with_other_base, never_tuned):
            new_records.append(import_record)
        if new_records:
            trial.ledger.append(*new_records)


def _store_import_record(
    trial: Trial, result: TaskImportResult, unmapped_source_ids: set[str], never_tuned: bool
) -> TasksImported | None:
    """Store the mapping of source ids to task ids as a blob, and return its record. None if it adds nothing."""
    recorded_task_ids = read_imported_task_ids(trial)
    task_ids = result.new_tasks | result.existing_tasks
    if not never_tuned:
        task_ids = {
            source_id: task_id for source_id, task_id in task_ids.items() if recorded_task_ids.get(source_id) != task_id
        }
    if not task_ids:
        return None
    mapping = {source_id: task_ids[source_id] for source_id in task_ids.keys() - unmapped_source_ids}
    mapping_blob = trial.blobs.put(json.dumps(mapping, sort_keys=True))
    return TasksImported(tasks=tuple(dict.fromkeys(task_ids.values())), names=mapping_blob, never_tuned=never_tuned)
