"""Run gate 2: one attempt for each agent on held-out tasks drawn by the seal, then a blind review set of the diffs."""

import logging
from collections.abc import Sequence

from gates.compatibility.status import get_compatibility_status, require_compatible_agents
from gates.exposure_guard import require_no_sealed_task_exposure
from gates.registration.changes import require_registration
from gates.registration.draws import get_sealed_sample
from gates.registration.records import Registration, SealedTerms
from gates.registration.sealed_tasks import require_sealed_baselines, require_valid_sealed_tasks
from gates.review.records import ReviewSet
from gates.review.results import ConfigurationHashes, ReviewResult, matches_configurations, read_review_result
from gates.review.set_builder import build_review_set
from gates.review.state import ReviewSetState, build_closing_record, read_review_sets
from gates.rule.conditions import REVIEW_METRICS
from gates.rule.decision import parse_rule
from gates.scheduling import interleave_attempts
from harness.errors import InfrastructureError, InvalidInputError
from harness.protocol.gates import Gate2
from harness.runner.driver import run_attempts
from harness.runner.regrading import unify_grading_rules
from harness.storage.attempts import Attempt, find_common_rules
from harness.storage.ledger import LedgerRecord
from harness.storage.tasks import Task
from harness.trial import Trial
from harness.utils.progress import NULL_PROGRESS, ProgressReporter
from suites.tasks.availability import TaskAvailability

logger = logging.getLogger(__name__)


def run_gate_2(
    trial: Trial,
    jobs: int | None = None,
    progress: ProgressReporter = NULL_PROGRESS,
    *,
    allow_exposure: bool = False,
    rebuild_review_set: bool = False,
) -> list[ReviewResult]:
    """Return each challenger's result, after creating a review set for the configurations that no set covers.

    `allow_exposure` permits sending held-out tasks to a recipient that may still tune. `rebuild_review_set` blinds the
    same attempts again, and is refused if that would discard reviews. Raise `InvalidInputError` if the trial is not
    ready for gate 2, and `InfrastructureError` if an attempt ends in an error.
    """
    settings = _require_settings(trial)
    registration = require_registration(trial)
    incumbent, challengers = _select_agents(trial, registration.terms)
    configurations = {name: facts.configuration for name, facts in registration.terms.agents.items()}

    states = read_review_sets(trial.ledger)
    unmeasured_challengers = [name for name in challengers if not _has_findings(trial, name, configurations)]
    reusable_state = _find_reusable_review_set(states, unmeasured_challengers, configurations)
    if rebuild_review_set:
        _require_rebuild_allowed(unmeasured_challengers, reusable_state)

    if unmeasured_challengers and reusable_state and not rebuild_review_set:
        _warn_if_settings_changed(reusable_state.review_set, settings, registration, progress)
    elif unmeasured_challengers:
        agents = [incumbent, *unmeasured_challengers]
        tasks = _draw_tasks(trial, registration, settings, jobs, progress)
        require_no_sealed_task_exposure(trial, agents, tasks, allow_exposure)
        attempts = _run_agents(trial, agents, tasks, jobs, progress)
        set_configurations = {name: configurations[name] for name in agents}
        review_set = build_review_set(trial, settings, tasks, attempts, set_configurations, progress)
        _record_review_set(trial, review_set, expected_set_count=len(states))

    results = (read_review_result(trial.ledger, name, configurations) for name in challengers)
    return [result for result in results if result]


def _require_settings(trial: Trial) -> Gate2:
    if trial.protocol.gate_2 is None:
        raise InvalidInputError(
            "The protocol has no `gate_2` section.",
            "Add `gate_2: {tasks: 20, reviewers: 3}` and register.",
            code="gate_2_not_configured",
        )
    return trial.protocol.gate_2


def _select_agents(trial: Trial, terms: SealedTerms) -> tuple[str, list[str]]:
    """Return the incumbent and the challengers to review. All of them must have passed gates 0 and 1."""
    incumbents = trial.protocol.list_agents_on_side("incumbent")
    candidates = _list_candidate_challengers(trial, terms)
    challengers = [name for name in candidates if get_compatibility_status(trial, name) != "failed"]
    if len(incumbents) != 1 or not challengers:
        raise InvalidInputError(
            "Gate 2 needs one incumbent, and at least one challenger that passed gates 0 and 1; "
            f"the trial has {len(incumbents)} and {len(challengers)}.",
            "Check each agent's `side`, then run `bakeoff gate 0` and `bakeoff gate 1`.",
            code="no_agents_to_review",
        )

    require_compatible_agents(trial, [*incumbents, *challengers])
    return incumbents[0], challengers


def _list_candidate_challengers(trial: Trial, terms: SealedTerms) -> list[str]:
    """Return the challengers whose sealed verdict can depend on review time, since reviewers' time is scarce.

    If there are none, fall back to the admitted challengers that run in their own harness, then to all admitted ones.
    """
    sealed_challengers = list(terms.gate_3.challengers) if terms.gate_3 else []
    if terms.held_out and parse_rule(terms.held_out.rule).metrics & REVIEW_METRICS:
        sealed_challengers += terms.held_out.challengers
    if sealed_challengers:
        return list(dict.fromkeys(sealed_challengers))

    admitted = [name for name in trial.protocol.list_agents_on_side("challenger") if terms.agents[name].admitted]
    with_native_harness = [name for name in admitted if not terms.agents[name].harness]
    return with_native_harness or admitted


def _has_findings(trial: Trial, challenger: str, configurations: ConfigurationHashes) -> bool:
    result = read_review_result(trial.ledger, challenger, configurations)
    return result is not None and result.findings is not None


def _find_reusable_review_set(
    states: Sequence[ReviewSetState], challengers: Sequence[str], configurations: ConfigurationHashes
) -> ReviewSetState | None:
    """Return the latest set, if it covers all of `challengers` with these configurations."""
    if states and all(matches_configurations(states[-1], name, configurations) for name in challengers):
        return states[-1]
    return None


def _require_rebuild_allowed(unmeasured_challengers: Sequence[str], reusable_state: ReviewSetState | None) -> None:
    """Refuse to replace a set that has findings, or that is open and has reviews."""
    is_in_progress = reusable_state and reusable_state.reviews and not reusable_state.closing_record
    if not unmeasured_challengers or is_in_progress:
        raise InvalidInputError(
            "The review set already has reviews, and reviews are final.",
            "Run the command without `--remake`.",
            code="review_set_has_reviews",
        )


def _draw_tasks(
    trial: Trial, registration: Registration, settings: Gate2, jobs: int | None, progress: ProgressReporter
) -> list[Task]:
    task_ids = get_sealed_sample(registration, "gate_2")
    availability = TaskAvailability.from_split(trial, "held_out")
    if not task_ids:
        raise availability.build_shortage_error(
            "There are no held-out tasks to review.",
            "Mine more tasks, or lower `suite.dev`, before the split.",
            code="empty_split",
        )
    if len(task_ids) < settings.tasks:
        message = f"`gate_2.tasks` is {settings.tasks}, but only {len(task_ids)} tasks are held out. All are used."
        progress.log_message(availability.append_exclusions(message))

    return require_valid_sealed_tasks(trial, task_ids, jobs, progress)


def _run_agents(
    trial: Trial, agents: list[str], tasks: list[Task], jobs: int | None, progress: ProgressReporter
) -> Sequence[Attempt]:
    """Return one final attempt for each agent and task, running those that are missing."""
    require_sealed_baselines(trial, tasks, jobs, progress)
    requests = interleave_attempts(tasks, agents, runs_per_task=1)
    attempts = run_attempts(trial, requests, purpose="gate_2", jobs=jobs, progress=progress).attempts
    failed_attempt_ids = [attempt.id for attempt in attempts if not attempt.final]
    if failed_attempt_ids:
        raise InfrastructureError(
            f"{len(failed_attempt_ids)} of {len(attempts)} attempts ended in an infrastructure error.",
            f"See `bakeoff attempt {failed_attempt_ids[0]}`, correct the cause, and run `bakeoff gate 2` again.",
            code="attempts_failed",
        )

    attempts = unify_grading_rules(trial, attempts, jobs, progress)
    if find_common_rules(attempts) is None:
        raise InfrastructureError(
            "Some stored diffs could not be graded under the current rules.",
            "Correct the cause, and run `bakeoff gate 2` again.",
            code="regrading_failed",
        )
    return attempts


def _record_review_set(trial: Trial, review_set: ReviewSet, expected_set_count: int) -> None:
    """Append `review_set`, unless a concurrent command has appended one. A set without items is closed at once."""
    with trial.ledger.acquire_write_lock():
        if len(trial.ledger.read_records(ReviewSet)) != expected_set_count:
            logger.debug("Discarded review set %s: a concurrent command recorded another", review_set.id)
            return

        records: list[LedgerRecord] = [review_set]
        if not review_set.items:
            records.append(build_closing_record(trial, review_set))
        trial.ledger.append(*records)
    logger.debug("Recorded review set %s with %d items", review_set.id, len(review_set.items))


def _warn_if_settings_changed(
    review_set: ReviewSet, settings: Gate2, registration: Registration, progress: ProgressReporter
) -> None:
    task_count = min(settings.tasks, len(registration.terms.held_out_tasks))
    if (
        len(review_set.tasks) != task_count
        or len(review_set.queues) != len(settings.reviewers)
        or review_set.not_worse_ratio != settings.not_worse_ratio
        or review_set.idle_seconds != settings.idle_after
    ):
        progress.log_message(
            "The review set keeps the settings that it was created with. "
            "Until its first review, `--remake` replaces it."
        )
