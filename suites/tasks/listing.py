"""Read-only views of tasks and rejections, for `suite list` and `suite show`."""

from harness.oracles.tests import RequiredTests
from harness.storage.baselines import find_version_baseline
from harness.storage.task_sizes import get_size_band
from harness.storage.tasks import SplitName, Task
from harness.trial import Trial
from suites.tasks.rejections import CandidateProvisionallyRejected, CandidateRejected

INTERNAL_TASK_FIELDS = {
    "oracle",
    "oracle_patch",
    "solution",
    "fingerprint",
    "depth",
    "branch_order",
    "protects_inline_tests",
    "settings",
    "image_digest",
    "toolchain",
    "revalidated",
    "invalid_log",
    "check",
    "validated_oracle",
    "defers_baseline",
}


def read_required_tests(trial: Trial, task: Task) -> RequiredTests:
    """Return the tests that a solution to `task` must pass. There are none unless its oracle kind is `tests`.

    If the result has `needs_baseline`, it lacks the tests outside the selection, because the baseline is not made yet.
    """
    if task.oracle_kind != "tests":
        return RequiredTests(selection=(), fail_to_pass=())
    required_tests = RequiredTests.model_validate_json(trial.blobs.get(task.oracle))
    if required_tests.needs_baseline and (record := find_version_baseline(trial.ledger, task)):
        return required_tests.apply_baseline(record.read_results(trial.blobs))
    return required_tests


def describe_task(trial: Trial, task: Task, split: SplitName | None) -> dict[str, object]:
    """Return the task as `--json` prints it: its public fields, required tests, split, size band and statement text."""
    required_tests = read_required_tests(trial, task)
    return task.model_dump(mode="json", exclude=INTERNAL_TASK_FIELDS) | {
        "fail_to_pass": list(required_tests.fail_to_pass),
        "pass_to_pass": required_tests.pass_to_pass,
        "needs_baseline": required_tests.needs_baseline,
        "split": split,
        "size": get_size_band(task),
        "statement": trial.blobs.get_text(task.statement),
    }


def list_rejections(trial: Trial) -> list[CandidateRejected]:
    """Return the latest rejection of each commit that never became a task."""
    entries = [
        *trial.ledger.read_entries(CandidateRejected),
        *trial.ledger.read_entries(CandidateProvisionallyRejected),
    ]
    entries.sort(key=lambda entry: entry.number)
    latest_rejections: dict[tuple[str, str], CandidateRejected] = {
        (entry.record.repository, entry.record.commit): entry.record for entry in entries
    }
    for task in trial.ledger.read_records(Task):
        latest_rejections.pop((task.repository, task.commit), None)
    return list(latest_rejections.values())
