"""The check that the entire test suite runs in an environment. Only the environment's first task pays for it."""

import threading
from weakref import WeakKeyDictionary

from harness.runner.baselines import BaselineStore, hash_environment
from harness.storage.baselines import BaselineRecorded
from harness.storage.tasks import Task
from harness.trial import Trial
from harness.utils.activity import set_current_step
from harness.workspace.factory import WorkspaceFactory

_first_checks_by_factory: WeakKeyDictionary[WorkspaceFactory, dict[str, threading.Event]] = WeakKeyDictionary()
"""For each environment's hash, an event that is set when the first check of one command has ended."""


def require_working_suite(trial: Trial, workspace_factory: WorkspaceFactory, task: Task) -> None:
    """Record the baseline of `task`, unless one exists in its environment. Raise `BaselineError` on a failure.

    Threads that share `workspace_factory` wait for the first check. If that fails, each runs its own, since the
    failure may be specific to one commit.
    """
    environment = hash_environment(trial, task)
    own_check = threading.Event()
    first_check = _first_checks_by_factory.setdefault(workspace_factory, {}).setdefault(environment, own_check)
    try:
        if first_check is not own_check:
            set_current_step("waiting for the run of the entire suite in its environment")
            first_check.wait()
        if all(record.environment != environment for record in trial.ledger.read_records(BaselineRecorded)):
            BaselineStore(trial, workspace_factory).record_baseline(task)
    finally:
        own_check.set()
