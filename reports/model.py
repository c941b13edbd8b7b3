"""The report's data model. report.json serializes it, and every other format is rendered from it.

Class and field names are part of the published JSON Schema, and must not change.
"""

from datetime import date, datetime
from typing import Literal

from pydantic import ConfigDict

from gates.compatibility.status import Compatibility
from gates.labels import LabelFacts, LabelName, Reason
from gates.resolution.results import Comparison, ComparisonKind
from gates.resolution.task_difficulty import TaskDifficulty
from gates.review.results import ReviewResult
from gates.rule.decision import RuleVerdict
from harness.protocol.commercial import VendorClaim
from harness.statistics.intervals import Interval
from harness.storage.ledger import FrozenModel
from harness.storage.task_sizes import SizeBand
from reports.declared import Declared

REPORT_FORMAT_VERSION = 1
FINGERPRINT_PLACEHOLDER = "FINGERPRINT".ljust(64, "X")
"""Stands for the fingerprint until the files are hashed. It has the same length, and no format escapes it."""
DecisionOutcome = Literal["challenger_wins", "incumbent_holds", "null_result", "declined", "no_decision", "pending"]
GateSummaryStatus = Literal["passed", "failed", "mixed", "neutral", "pending", "not_run"]


class ReportBaseModel(FrozenModel):
    """A model whose attribute docstrings become descriptions in the JSON Schema."""

    model_config = ConfigDict(use_attribute_docstrings=True)


class LabelledClaim(ReportBaseModel):
    """A finding with its label, and the statements that the label permits and forbids."""

    label: LabelName
    simulated: bool
    text: str
    """The finding, with the conditions under which it holds."""
    reasons: tuple[Reason, ...]
    """Every reason for the label, each with what would earn CAPABILITY. Empty for CAPABILITY."""
    may_say: tuple[str, ...]
    may_not_say: tuple[str, ...]


class WithoutFlagged(ReportBaseModel):
    """A comparison without some doubtful tasks. This subset was not sealed, so it never decides."""

    flagged_tasks: int
    """The number of tasks that are omitted."""
    tasks: int
    rates: dict[str, float]
    difference: Interval | None
    verdict: RuleVerdict | None
    """None if every task is omitted."""


class TaskProfile(ReportBaseModel):
    """The tasks that both rates of a comparison count, each in the version that was attempted."""

    median_lines: int | None
    """The lower median of the lines that a reference patch changes. None if no task has a size."""
    size_bands: dict[SizeBand, int]
    """The number of tasks in each band, among those that have a size."""
    challenger_ahead: int
    """The number of tasks on which the challenger resolved a larger fraction of its runs."""
    incumbent_ahead: int
    always_resolved: int
    """The number of tasks that every run of both sides resolved."""
    never_resolved: int
    difficulty: TaskDifficulty | None
    """Set if the rates leave no room for the margin, so that no lead is ruled out."""
    oracles_checked: int
    """The number of tasks whose required tests were run with hunks of the reference patch undone."""
    oracles_partly_checked: int
    """How many of those have more behavioural hunks than were tried."""
    oracles_unchecked: int
    """The number of the other tasks that tests grade."""
    weak_oracles: int | None
    """The number of checked tasks whose tests passed without a hunk. None if no task was checked."""
    without_weak_oracles: WithoutFlagged | None
    without_model_written_tests: WithoutFlagged | None = None
    """The comparison without the tasks whose tests a curator wrote, if there are any."""
    without_common_failures: WithoutFlagged | None
    """The comparison without the tasks on which every run of both sides failed the same test, if there are any."""
    common_failures_unknown: int
    """The number of tasks that no run resolved, and whose failed tests the ledger does not identify."""


class Grading(ReportBaseModel):
    """How the attempts of a comparison were graded."""

    rules: tuple[int, ...]
    """The versions of the grading rules that gave its outcomes. Version 1 had no controls."""
    tasks_without_controls: int
    """The number of tasks for which no control could be made."""


class Claim(LabelledClaim):
    """The comparison of one challenger's resolution rate with the incumbent's."""

    number: int
    verdict: RuleVerdict
    comparison: Comparison
    without_flagged: WithoutFlagged | None
    task_profile: TaskProfile | None
    """None while the comparison has no result."""
    grading: Grading | None
    """None while the comparison counts no graded attempt."""


class SupersededResult(ReportBaseModel):
    """The first result of a sealed comparison, as it stood before a later amendment. It no longer decides."""

    amendment: int
    """The number, from 1, of the first amendment after the result."""
    kind: ComparisonKind
    challenger: str
    label: LabelName
    verdict: RuleVerdict
    rates: dict[str, float]
    difference: Interval
    text: str


class ReviewClaim(LabelledClaim):
    """The comparison of one challenger's review time with the incumbent's."""

    result: ReviewResult
    facts: LabelFacts


class Decision(ReportBaseModel):
    """The trial's overall outcome, and the recommended action."""

    outcome: DecisionOutcome
    """The rule's verdict only under the label CAPABILITY. Under any other label it is `no_decision`."""
    title: str
    text: str
    advice: str
    label: LabelName | None
    claim: int | None
    """The number of the claim that the decision is based on."""
    null_result_means: str | None
    """The protocol's sealed `null_result_means`, if the result is null."""


class Gate(ReportBaseModel):
    """The summary of one gate on the first page."""

    number: int
    question: str
    standing: GateSummaryStatus
    answer: str
    detail: str


class Price(ReportBaseModel):
    """One agent's declared commercial terms. None means that a value was not declared."""

    agent: str
    side: str
    seats: int | None
    seats_per_year: float | None
    usage_per_year: float | None
    per_year: float | None
    switching_weeks: float | None
    switching_cost: float | None
    first_year_extra: float | None
    """`per_year` plus `switching_cost`, minus the incumbent's `per_year`."""
    support: str | None
    data_policy: str | None


class Runs(ReportBaseModel):
    """One agent's counted attempts in a round. A total is None unless it is known for every graded attempt."""

    agent: str
    resolved: int
    graded: int
    errors: int
    retried: int
    by_reason: dict[str, int]
    """The number of unresolved attempts, by reason."""
    stopped_by: dict[str, int]
    """The number of graded attempts that each limit terminated, regardless of their outcome."""
    median_seconds: float | None
    tokens: int | None
    cost: float | None
    cost_per_resolved: float | None
    void_tries: int
    """The number of tries that do not count, because an infrastructure fault occurred in them."""
    void_cost: float | None
    """The model cost of the void tries, which `cost` excludes. None unless it is known for each."""
    grid: dict[str, str]
    """By task id, one letter per run: r(esolved), u(nresolved) or e(rror)."""


class Round(ReportBaseModel):
    """The claims that share their tasks and the incumbent's attempts."""

    kind: ComparisonKind
    sealed: bool
    claims: tuple[int, ...]
    tasks: tuple[str, ...]
    agents: tuple[Runs, ...]


class VendorFinding(ReportBaseModel):
    """The result of testing a vendor's declared score or gain against the trial's interval."""

    claim: VendorClaim
    status: Literal["ruled_out", "not_ruled_out", "met", "not_tested"]
    text: str
    interval: tuple[float, float] | None
    tested_by: int | None
    """The number of the claim whose interval was used."""


class Route(ReportBaseModel):
    """The decomposition of a difference into two steps, via one crossed agent. The steps sum to the difference."""

    crossed: str
    harness_of: str
    model_of: str
    model: Interval
    """The effect of changing only the model, in the crossed agent's harness."""
    harness: Interval
    """The effect of changing only the harness, with the crossed agent's model."""


class Attribution(ReportBaseModel):
    """The difference between two agents, decomposed into a model effect and a harness effect."""

    label: LabelName
    simulated: bool
    text: str
    kind: ComparisonKind
    incumbent: str
    challenger: str
    tasks: int
    rates: dict[str, float]
    level: float
    """The confidence level of each interval. It equals that of the claim that compares the two agents."""
    gap: Interval
    routes: tuple[Route, ...]


class Delivery(ReportBaseModel):
    """The tasks that one recipient received by one egress route."""

    recipient: str | None
    route: str
    parts: tuple[str, ...]
    """The parts that were sent for at least one of the tasks."""
    hosts: tuple[str, ...]
    tasks: dict[str, tuple[str, ...]]
    """Task ids, by split."""


class Effort(ReportBaseModel):
    """One agent's declared tuning before the trial, and its tuning budget and log during the trial."""

    agent: str
    months: float | None
    commits: int | None
    budget_days: float | None
    logged_days: float


class Seal(ReportBaseModel):
    """The registration or an amendment."""

    hash: str
    time: datetime
    record: int
    why: str | None
    changes: tuple[str, ...]


class Pool(ReportBaseModel):
    """Summary statistics of one repository's tasks in one split."""

    repository: str
    split: str | None
    tasks: int
    first: date
    last: date
    flagged: int
    model_written: int
    median_lines: float


class Curator(ReportBaseModel):
    """A curator that wrote statements and waived tests."""

    models: tuple[str, ...]
    """Its pinned models, and any others that answered it."""
    tasks: int
    """The number of tasks whose current statement it wrote."""
    shares_provider_with: tuple[str, ...]
    """The agents that use one of its providers or models."""
    cost: float | None
    """The model cost of all its runs. None unless it is known for each."""
    simulated: bool


class Approvals(ReportBaseModel):
    """What the authors of the reference patches decided in `suite review`."""

    sealed: bool
    """Whether the counts are those of the latest seal. Otherwise they cover every task."""
    tasks: int
    approved: int
    """The tasks whose counted version was approved."""
    gate_3_tasks: int
    gate_3_approved: int
    edited: int
    """The counted tasks whose statement or required tests an author edited."""
    dropped: int
    """The tasks that an author dropped, which `tasks` excludes."""


class Evidence(ReportBaseModel):
    """The ledger prefix that the report was computed from."""

    records: int
    head: str
    time: datetime | None
    """The time of the last record."""
    fingerprint: str
    """The SHA-256 of manifest.json, which lists the hash of each file of the report and of the bundle's ledger."""


class Report(ReportBaseModel):
    """The report of a bakeoff trial. Rates are fractions, and a difference is challenger minus incumbent."""

    format_version: int = REPORT_FORMAT_VERSION
    made_by: str
    """The version of bakeoff and, after a plus sign, a hash of the source code that generated the report."""
    title: str
    simulated: bool
    decision: Decision
    gates: tuple[Gate, ...]
    prices: tuple[Price, ...]
    claims: tuple[Claim, ...]
    superseded: tuple[SupersededResult, ...]
    reviews: tuple[ReviewClaim, ...]
    rounds: tuple[Round, ...]
    vendor_claims: tuple[VendorFinding, ...]
    attributions: tuple[Attribution, ...]
    compatibility: dict[str, Compatibility]
    """Gate 1's result, by agent."""
    deliveries: tuple[Delivery, ...]
    tuning: tuple[Effort, ...]
    seals: tuple[Seal, ...]
    """The registration, then each amendment."""
    suite: tuple[Pool, ...]
    curators: tuple[Curator, ...] = ()
    approvals: Approvals
    flags: dict[str, tuple[str, ...]]
    """The flags that mining and `suite check` set, by task id."""
    limits: tuple[str, ...]
    declared: Declared
    evidence: Evidence

    def get_claim(self, number: int) -> Claim:
        """Return the claim with this 1-based `number`."""
        return self.claims[number - 1]

    @property
    def headline(self) -> str:
        """The decision's title, followed by its label and SIMULATED where they apply."""
        qualifiers: list[str] = []
        if self.decision.label:
            qualifiers.append(self.decision.label)
        if self.simulated:
            qualifiers.append("SIMULATED")
        return f"{self.decision.title} ({', '.join(qualifiers)})" if qualifiers else self.decision.title
