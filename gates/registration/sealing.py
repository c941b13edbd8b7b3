"""Registers and amends the protocol: the `register` and `amend` commands."""

import json
import secrets
from collections.abc import Sequence

from gates.registration.changes import collect_private_settings, describe_term_changes, require_no_unsealed_changes
from gates.registration.curator_egress import require_attributed_curator_egress
from gates.registration.draws import get_sealed_sample, is_next_draw_stratified
from gates.registration.power import get_experiment_design, require_possible_winner
from gates.registration.records import SEALED_COMPARISON_KINDS, DrawPurpose, Registration, SealedDraw, SealedTerms
from gates.registration.sampling import draw_gate_samples
from gates.registration.terms import build_current_terms
from gates.registration.validation import validate_terms
from harness.agents.configuration import pin_configuration
from harness.errors import InvalidInputError
from harness.storage.ledger import LedgerEntry
from harness.storage.tasks import Task, read_tasks_in_split
from harness.trial import Trial
from harness.utils.progress import NULL_PROGRESS, ProgressReporter
from harness.utils.release import compute_release_id
from harness.workspace.images.pins import pin_trial_images
from harness.workspace.toolchain_pins import list_replaced_toolchain_pins, pin_trial_toolchains
from suites.egress.inheritance import synchronize_exposure
from suites.revalidation import require_any_valid_task
from suites.tasks.validity import TaskValidityIndex

MAX_AMENDMENT_REASON_LENGTH = 2000
SEED_BYTES = 16


def register_trial(
    trial: Trial, seed: str | None = None, progress: ProgressReporter = NULL_PROGRESS
) -> LedgerEntry[Registration]:
    """Pin the trial's images, seal its protocol and return the seal's ledger entry. `seed` defaults to a random one.

    If the trial is already registered, return its latest seal and write nothing. Raise `InvalidInputError` if the
    protocol cannot be sealed, or if the trial or `seed` differs from an existing seal.
    """
    if trial.ledger.find_last_record(Registration) is None:
        _revalidate_tasks(trial, progress)
    with trial.ledger.acquire_write_lock():
        seals = trial.ledger.read_entries(Registration)
        if not seals:
            seed = seed or secrets.token_hex(SEED_BYTES)
            terms, draws = _build_validated_terms(trial, seed)
            _require_possible_winners(trial, terms)
            return _append_seal(trial, seed, terms, draws)

        require_no_unsealed_changes(trial)
        if seed and seed != seals[-1].record.seed:
            raise InvalidInputError(
                f"--seed {seed!r} differs from the sealed seed, which cannot change.",
                "Omit --seed.",
                code="seed_already_sealed",
            )
        return seals[-1]


def amend_registration(
    trial: Trial, reason: str, progress: ProgressReporter = NULL_PROGRESS
) -> LedgerEntry[Registration]:
    """Pin the trial's images, seal its changes since the latest seal and return the new seal's ledger entry.

    Raise `InvalidInputError` if `reason` is blank or too long, if the trial is not registered, if nothing sealed has
    changed, or if the protocol cannot be sealed.
    """
    reason = " ".join(reason.split())
    if not 0 < len(reason) <= MAX_AMENDMENT_REASON_LENGTH:
        raise InvalidInputError(
            f"An amendment needs a reason of 1 to {MAX_AMENDMENT_REASON_LENGTH} characters, not {len(reason)}.",
            "Give it with --why.",
            code="invalid_amendment_reason",
        )

    seals = trial.ledger.read_entries(Registration)
    if not seals:
        raise InvalidInputError(
            "The protocol is not registered yet, so it can change without an amendment.",
            "Run `bakeoff register`.",
            code="not_registered",
        )

    try:
        return _seal_amendment(trial, seals[-1], reason, progress)
    except BaseException:
        # Without this, undoing the edit would not restore the seal.
        with trial.ledger.acquire_write_lock():
            latest_seal_number = trial.ledger.read_entries(Registration)[-1].number
            if sealed_pins := list_replaced_toolchain_pins(trial, latest_seal_number):
                trial.ledger.append(*sealed_pins)
        raise


def _seal_amendment(
    trial: Trial, previous_seal: LedgerEntry[Registration], reason: str, progress: ProgressReporter
) -> LedgerEntry[Registration]:
    """Update the toolchain pins that the amendment covers, validate the stale tasks, and append the seal."""
    previous = previous_seal.record

    # Stale tasks are validated with the tools that their new settings name. An amendment that was killed left its pins.
    index = TaskValidityIndex(trial)
    repository_names = {task.repository for task in _list_sealable_tasks(trial) if not index.find_current_version(task)}
    repository_names.update(pin.repository for pin in list_replaced_toolchain_pins(trial, previous_seal.number))
    pin_trial_toolchains(trial, update=True, repository_names=repository_names)
    _revalidate_tasks(trial, progress)

    # A system update must not enter an unrelated amendment, where it could lower a label unnoticed.
    baseline_terms = previous.terms
    terms, _ = _build_validated_terms(trial, previous.seed, previous)
    has_changes = describe_term_changes(previous.terms, terms)
    if not has_changes and pin_trial_toolchains(trial, update=True):
        baseline_terms = build_current_terms(trial, get_sealed_sample(previous, "gate_3"))
        _revalidate_tasks(trial, progress)

    with trial.ledger.acquire_write_lock():
        if trial.ledger.read_entries(Registration)[-1].number != previous_seal.number:
            raise InvalidInputError(
                "Another command amended the trial in the meantime.", "Run `bakeoff status`.", code="nothing_to_amend"
            )
        terms, draws = _build_validated_terms(trial, previous.seed, previous)
        replaced_pins = list_replaced_toolchain_pins(trial, previous_seal.number)
        changes = [f"repositories.{pin.repository}: toolchain changed" for pin in replaced_pins]
        changes += describe_term_changes(baseline_terms, terms)
        if not changes:
            raise InvalidInputError(
                "Nothing that is sealed has changed.",
                "There is nothing to amend. Run `bakeoff status`.",
                code="nothing_to_amend",
            )
        _require_possible_winners(trial, terms, previous.terms)
        return _append_seal(trial, previous.seed, terms, draws, reason, changes)


def _list_sealable_tasks(trial: Trial) -> list[Task]:
    held_out_tasks = read_tasks_in_split(trial.ledger, "held_out", include_invalid=True)
    fresh_tasks = read_tasks_in_split(trial.ledger, "fresh", include_invalid=True)
    return [*held_out_tasks, *fresh_tasks]


def _revalidate_tasks(trial: Trial, progress: ProgressReporter) -> None:
    """Validate the stale tasks that a seal would contain. The caller must not hold the ledger's write lock."""
    require_any_valid_task(trial, _list_sealable_tasks(trial), progress=progress)


def _build_validated_terms(
    trial: Trial, seed: str, previous: Registration | None = None
) -> tuple[SealedTerms, dict[DrawPurpose, SealedDraw]]:
    """Return the terms and the draws of the seal that follows `previous`, or raise if they cannot be sealed."""
    terms = build_current_terms(trial, gate_3_tasks=())
    validate_terms(trial, terms)
    synchronize_exposure(trial)
    require_attributed_curator_egress(trial, terms)

    draws = draw_gate_samples(trial, terms, seed, previous)
    if "gate_3" in draws:
        terms = build_current_terms(trial, draws["gate_3"].tasks)
    return terms, draws


def _require_possible_winners(trial: Trial, terms: SealedTerms, previous_terms: SealedTerms | None = None) -> None:
    """Check each comparison, except one that `previous_terms` sealed with the same size and rule."""
    for kind in SEALED_COMPARISON_KINDS:
        design = terms.get_comparison(kind)
        if design is None:
            continue
        previous = previous_terms.get_comparison(kind) if previous_terms else None
        if (
            previous
            and previous.rule == design.rule
            and get_experiment_design(previous) == get_experiment_design(design)
        ):
            continue
        require_possible_winner(trial, kind, design)


def _append_seal(
    trial: Trial,
    seed: str,
    terms: SealedTerms,
    draws: dict[DrawPurpose, SealedDraw],
    reason: str | None = None,
    changes: Sequence[str] = (),
) -> LedgerEntry[Registration]:
    """Append a seal and return its entry. The caller holds the ledger's write lock."""
    pin_trial_toolchains(trial, update=False)
    for name, facts in terms.agents.items():
        if facts.admitted:
            pin_configuration(trial, name)
    # The conditions hashes in `terms` cover image digests. Without a pin, a tag that moves would break the seal.
    pin_trial_images(trial)
    settings = trial.blobs.put(json.dumps(collect_private_settings(trial), sort_keys=True))
    registration = Registration(
        seed=seed,
        terms=terms,
        settings=settings,
        why=reason,
        changes=tuple(changes),
        release=compute_release_id(),
        stratified=is_next_draw_stratified(trial.ledger.find_last_record(Registration)),
        draws=draws,
    )
    trial.ledger.append(registration)
    return trial.ledger.read_entries(Registration)[-1]
