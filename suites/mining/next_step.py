"""What to do in a trial that has no task. `status` and `suite mine` both print it, so they cannot disagree."""

from typing import NamedTuple

from harness.git.mirror import RepositoryMirror
from harness.storage.tasks import Task
from harness.trial import Trial
from suites.mining.candidates import CandidateFinder, create_candidate_finders
from suites.tasks.rejections import CandidateRejected, RejectionReason
from suites.tasks.split import FreshWindow, compute_fresh_window


class EmptySuiteAdvice(NamedTuple):
    """Why the suite is empty, and the command or edit that can change that."""

    detail: str
    next_step: str


def find_step_without_tasks(trial: Trial) -> EmptySuiteAdvice:
    """Return `suite mine` as the next step only if it has a candidate left to try."""
    protocol = trial.protocol
    window = compute_fresh_window(protocol, trial.ledger)
    finders = create_candidate_finders(trial, lambda name: RepositoryMirror(protocol.get_repository(name).source))
    tried_commits = {name: _read_tried_commits(trial, name) for name in finders}
    newest_candidate = None
    for name, finder in finders.items():
        for candidate in finder:
            if candidate.commit.date.date() > window.as_of:
                continue
            if candidate.commit.id not in tried_commits[name]:
                return EmptySuiteAdvice("none yet", "bakeoff suite mine")
            newest_candidate = newest_candidate or candidate

    detail = "none: every candidate was tried" if newest_candidate else "none: no commit changes both source and tests"
    if protocol.curator and any(_has_untested_fix(finders[name], window, tried_commits[name]) for name in finders):
        return EmptySuiteAdvice(detail, "bakeoff suite curate --write-tests")
    if newest_candidate:
        advice = f"see why with `bakeoff suite show {newest_candidate.commit.id[:10]}`, and correct protocol.yaml"
    else:
        advice = "check `test_paths` and `suite.as_of` in protocol.yaml"
    return EmptySuiteAdvice(detail, f"{advice}, or add a repository with `bakeoff init REPO`")


def _read_tried_commits(trial: Trial, repository: str) -> set[str]:
    """Return the commits that became tasks, even dropped ones, or that the current settings rejected."""
    commits = {task.commit for task in trial.ledger.read_records(Task) if task.repository == repository}
    rejections = [item for item in trial.ledger.read_records(CandidateRejected) if item.repository == repository]
    if not rejections:
        return commits

    from suites.validation.admission import hash_mining_settings  # Lazy: it imports every parser.

    settings_hash = hash_mining_settings(trial.protocol, repository)
    return commits | {rejection.commit for rejection in rejections if rejection.settings == settings_hash}


def _has_untested_fix(finder: CandidateFinder, window: FreshWindow, tried_commits: set[str]) -> bool:
    return any(
        finder.find_screening_reason(candidate) == RejectionReason.NO_TEST_CHANGE
        for candidate in finder.iter_changes_in_window(window)
        if candidate.commit.id not in tried_commits
    )
