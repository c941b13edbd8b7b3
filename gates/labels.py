"""Labels, which state what a comparison may claim. A label follows from facts alone, and no option raises it."""

from collections.abc import Iterator
from typing import Literal

from harness.storage.ledger import FrozenModel
from suites.tasks.tuning import TuningEffort

LabelName = Literal["FIT", "EXPLORATORY", "CAPABILITY"]
EvidenceBasis = Literal["observed", "declared"]
TaskSetName = Literal["dev", "held_out", "fresh", "other"]

TUNING_DAYS_DECIMALS = 6
"""Logged days are rounded, so that floating-point error cannot leave their sum below the budget."""


class SideFacts(FrozenModel):
    """The facts about one agent that determine a comparison's label."""

    name: str
    harness: str | None = None
    """The agent whose harness it ran in. None if it ran in its own."""
    exposed_tasks: int = 0
    """The number of the comparison's tasks that were exposed to it before it ran them."""
    ways_to_later_code: tuple[str, ...] = ()
    """A description of each mount, service or host tool that gave it access to future commits."""
    models_outside_pin: tuple[str, ...] = ()
    """The models outside its pin that answered its requests."""
    tuned_months: float | None = None
    """The declared months of tuning before the trial."""
    tuned_commits: int | None = None
    """The declared number of tuning commits before the trial."""
    budget_days: float | None = None
    """Its tuning budget."""
    tuned_days: float = 0
    """The days of tuning that were logged before its first attempt in this comparison."""

    @property
    def was_tuned(self) -> bool:
        """Whether any tuning was declared or logged."""
        return bool(self.tuned_months or self.tuned_commits or self.tuned_days)

    @property
    def has_used_tuning_budget(self) -> bool:
        """Whether the agent has a nonzero tuning budget, and all of it was logged."""
        if not self.budget_days:
            return False
        return round(self.tuned_days, TUNING_DAYS_DECIMALS) >= self.budget_days

    def describe_tuning(self) -> str:
        """Return a summary of the agent's tuning, such as "3 of 8 budgeted days"."""
        effort = TuningEffort(
            agent=self.name,
            side="",
            budget_days=self.budget_days,
            days=self.tuned_days,
            months=self.tuned_months,
            commits=self.tuned_commits,
        )
        return effort.format_summary()


class LabelFacts(FrozenModel):
    """All the facts that determine a comparison's label."""

    incumbent: SideFacts
    challenger: SideFacts
    tasks: TaskSetName
    """The split of the tasks. `other` stands for tasks that belong to no single split."""
    sealed: bool
    """Whether the tasks, the run count and the rule are exactly those of a seal."""
    imported: bool = False
    """Whether the results were produced outside bakeoff."""
    late_changes: tuple[str, ...] = ()
    """A sentence for each amendment that changed this comparison after it had results."""


class Reason(FrozenModel):
    """One reason why a comparison is not labelled CAPABILITY."""

    code: str
    """A stable identifier of the reason."""
    label: LabelName
    """The label that this reason alone would give."""
    text: str
    """The reason, in plain English."""
    remedy: str
    """What it would take to earn CAPABILITY."""
    basis: EvidenceBasis = "observed"
    """Whether bakeoff observed the underlying fact, or a person declared it."""


def select_label(reasons: tuple[Reason, ...]) -> LabelName:
    """Return the label of the first of `reasons`, or CAPABILITY if there is none."""
    return reasons[0].label if reasons else "CAPABILITY"


def format_label(label: str, simulated: bool) -> str:
    """Return `label`, followed by "SIMULATED" if `simulated` is true."""
    return f"{label}, SIMULATED" if simulated else label


def find_label_reasons(facts: LabelFacts) -> tuple[Reason, ...]:
    """Return every reason that applies to `facts`, in order of precedence."""
    return (*_iter_harness_reasons(facts), *_iter_exploratory_reasons(facts), *_iter_tuning_reasons(facts))


# Reports store the `text` and `remedy` of each reason below, and verification compares them. Do not reword.


def _iter_harness_reasons(facts: LabelFacts) -> Iterator[Reason]:
    for side in (facts.challenger, facts.incumbent):
        if side.harness:
            yield Reason(
                code="borrowed_harness",
                label="FIT",
                text=f"{side.name} ran in the harness of {side.harness}, not its own.",
                remedy=f"Run {side.name} in its own harness.",
                basis="declared" if facts.imported else "observed",
            )


def _iter_exploratory_reasons(facts: LabelFacts) -> Iterator[Reason]:
    if facts.tasks == "dev":
        yield _build_exploratory_reason(
            code="dev_tasks",
            text="These are dev tasks, which are open for tuning.",
            remedy="Use fresh or held-out tasks.",
        )
    if not facts.sealed or facts.tasks == "other":
        yield _build_exploratory_reason(
            code="not_sealed",
            text="These tasks, runs and rule were not sealed beforehand.",
            remedy="Register the comparison first, then run exactly its tasks and run count.",
        )
    for late_change in facts.late_changes:
        yield _build_exploratory_reason(
            code="amended",
            text=late_change,
            remedy="Seal the present protocol in a new trial, on tasks that have not been run.",
        )
    for side in (facts.challenger, facts.incumbent):
        yield from _iter_exploratory_side_reasons(side)
    if facts.imported:
        yield _build_exploratory_reason(
            code="imported",
            text="The results were imported, so bakeoff did not see how they were made.",
            remedy="Run both agents in a bakeoff trial.",
        )


def _iter_exploratory_side_reasons(side: SideFacts) -> Iterator[Reason]:
    if side.exposed_tasks:
        yield _build_exploratory_reason(
            code="exposed",
            text=f"{side.exposed_tasks} of the tasks had reached those who can tune {side.name}.",
            remedy=f"Use tasks that were never exposed to {side.name}.",
        )
    for access_description in side.ways_to_later_code:
        yield _build_exploratory_reason(
            code="later_code",
            text=f"{side.name} had a way to later code: {access_description}.",
            remedy="Close the agent's way to later code, then use tasks that have not been run.",
        )
    if side.models_outside_pin:
        yield _build_exploratory_reason(
            code="outside_pin",
            text=f"A model outside the pin answered {side.name}: {', '.join(side.models_outside_pin)}.",
            remedy=f"Have the provider of {side.name} keep to the pinned models.",
        )


def _iter_tuning_reasons(facts: LabelFacts) -> Iterator[Reason]:
    incumbent = facts.incumbent
    challenger = facts.challenger
    if facts.tasks == "held_out" and incumbent.was_tuned and not challenger.has_used_tuning_budget:
        yield Reason(
            code="no_tuning_budget",
            label="FIT",
            text=f"{incumbent.name} was tuned on this suite ({incumbent.describe_tuning()}), "
            f"and {challenger.name} had not had a tuning budget ({challenger.describe_tuning()}).",
            remedy=f"Use fresh tasks, or log the whole budget before {challenger.name} runs held-out tasks.",
            basis="declared",
        )


def _build_exploratory_reason(*, code: str, text: str, remedy: str) -> Reason:
    return Reason(code=code, label="EXPLORATORY", text=text, remedy=remedy)
