"""Why a commit or an imported row is not a task, for `suite show`. Nothing here runs a test or writes a record."""

import re
from typing import NamedTuple

from harness.errors import InvalidInputError
from harness.git.mirror import RepositoryMirror
from harness.storage.tasks import Task, TaskDropped
from harness.trial import Trial
from suites.mining.candidates import CandidateFinder
from suites.tasks.listing import list_rejections
from suites.tasks.rejections import RejectionReason, TaskRejectedError

COMMIT_PREFIX_PATTERN = re.compile(r"[0-9a-fA-F]{4,64}")


class RejectionDetails(NamedTuple):
    """A rejection with the text of its log. `commit` is the source id of an imported row that has no commit."""

    commit: str
    reason: RejectionReason
    log: str


def matches_commit(identifier: str, commit: str) -> bool:
    """Return whether `identifier` is an abbreviation of `commit`, in either case."""
    return bool(COMMIT_PREFIX_PATTERN.fullmatch(identifier)) and commit.startswith(identifier.lower())


def find_rejection(trial: Trial, identifier: str) -> RejectionDetails:
    """Return the last recorded rejection that `identifier` names, or else the one that the commit's history gives.

    Raise `InvalidInputError` if `identifier` names a dropped task, a candidate that was not tried yet, or nothing.
    """
    _require_not_dropped(trial, identifier)
    for rejection in reversed(list_rejections(trial)):
        if rejection.commit == identifier or matches_commit(identifier, rejection.commit):
            log = trial.blobs.get_text(rejection.log) if rejection.log else ""
            return RejectionDetails(rejection.commit, rejection.reason, log)

    rejections = _screen_commit(trial, identifier) if COMMIT_PREFIX_PATTERN.fullmatch(identifier) else []
    if not rejections:
        raise InvalidInputError(
            f"There is no task or commit {identifier!r}.",
            "Run `bakeoff suite list` to see the ids.",
            code="task_not_found",
        )
    # Of the packages of a monorepo, the one whose source the commit changes gives the most specific reason.
    return min(rejections, key=lambda rejection: rejection.reason == RejectionReason.NO_SOURCE_CHANGE)


def _require_not_dropped(trial: Trial, identifier: str) -> None:
    commit_by_task = {task.id: task.commit for task in trial.ledger.read_records(Task)}
    for record in trial.ledger.read_records(TaskDropped):
        if identifier == record.task or matches_commit(identifier, commit_by_task.get(record.task, "")):
            reason = trial.blobs.get_text(record.why) or "no reason was given"
            raise InvalidInputError(
                f"Task {record.task} was dropped: {reason}",
                "Run `bakeoff suite list` to see the remaining tasks.",
                code="task_dropped",
            )


def _screen_commit(trial: Trial, commit_prefix: str) -> list[RejectionDetails]:
    """Return the rejection by each repository that has the commit. Raise `InvalidInputError` if one would mine it."""
    task_commits = {task.commit for task in trial.ledger.read_records(Task)}
    rejections = []
    for name, settings in trial.protocol.repositories.items():
        mirror = RepositoryMirror(settings.source)
        commit = mirror.find_commit(commit_prefix)
        if not commit:
            continue
        finder = CandidateFinder(name, settings, mirror, task_commits)
        reason = finder.find_rejection_reason(finder.get_candidate(commit))
        if reason is None:
            raise InvalidInputError(
                f"Commit {commit[:10]} of {name} has not been tried.",
                f"Run `bakeoff suite mine --commit {commit[:10]}`.",
                code="commit_not_mined",
            )
        rejections.append(RejectionDetails(commit, reason, TaskRejectedError(reason).log))
    return rejections
