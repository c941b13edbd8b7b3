"""The sections on how the trial was conducted: tasks, egress, tuning, seals, limitations, method and evidence."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from reports.declared import Declared, DeclaredAgent
from reports.findings.approvals import describe_approvals
from reports.formatting import format_count, format_long_date, join_with_conjunction
from reports.model import Claim, Delivery, Effort, Pool, Report, Seal
from reports.rendering.blocks import (
    MISSING_VALUE_CELL,
    BulletListBlock,
    HeadingBlock,
    ReportBlock,
    ReportSection,
    StyledCell,
    TableBlock,
    TableRow,
    TextBlock,
)

ALWAYS_DISPLAYED_SPLITS = ("dev", "held_out", "fresh")
NO_TUNING_CELL = StyledCell("None", "muted")
SPLIT_DISPLAY_NAMES = {
    "dev": "Dev",
    "held_out": "Held-out",
    "fresh": "Fresh",
    "retired": "Retired",
    "unplaced": "Not placed",
}
EGRESS_ROUTE_DISPLAY_NAMES = {
    "export": "Exported",
    "model_api": "Through its model API",
    "rewrite": "To rewrite statements",
    "declared": "Declared by the team",
    "leak": "A leak",
}
TASK_PART_DISPLAY_NAMES = {"statement": "statement", "snapshot": "source", "oracle": "tests", "solution": "real fix"}
METHOD_PARAGRAPHS = (
    "A task is a real change from the team's own history. The agent gets the code as it was before, and a statement "
    "of what is wanted. It resolves the task if its change passes the checks that the real one passed.",
    "Tasks are split by date. The oldest (dev) are open for tuning; the next (held-out) and newest (fresh) are not.",
    "Each attempt runs in a sandbox, without the later history. The sides share the statement, the checks and the "
    "grading. Searching, editing, retrying and stopping are each agent's own.",
    "A rate is the share of runs that resolved a task, averaged over the tasks. An error of ours, or of a model's "
    "provider, is tried again and is never a loss. A crash or a time-out is the agent's, if its change then fails.",
    "An interval holds the true values that the runs leave open. It is built to hold the truth in 95 of 100 trials, "
    "and is widened for several challengers. Runs of one task count for less than runs of different tasks. "
    "The formulas are Wilson's and Tango's, with an adjustment for repeated runs that only simulation supports.",
    "A lead counts for the rule only when it is larger than the margin and the interval excludes zero. A null result "
    "leaves open every lead within the interval. It excludes those beyond it, unless the rates leave no room for "
    "the margin.",
    "Observed means that bakeoff saw it. Declared means that a person typed it.",
)


def build_methodology_sections(report: Report) -> Iterator[ReportSection]:
    """Yield the report's closing sections."""
    task_blocks = list(_iter_suite_blocks(report.suite))
    if report.approvals.tasks:
        task_blocks.append(TextBlock(describe_approvals(report.approvals)))
    task_blocks += _iter_delivery_blocks(report.deliveries)
    yield ReportSection("The tasks, and who received them", task_blocks)
    yield ReportSection("The agents, and their tuning", list(_iter_tuning_blocks(report)))
    yield ReportSection("The registered rule", list(_iter_registration_blocks(report)))
    yield ReportSection("What this trial cannot show", [BulletListBlock(report.limits)])
    yield ReportSection("The method", [BulletListBlock(METHOD_PARAGRAPHS)])
    yield ReportSection("How to check this report", list(_iter_evidence_blocks(report)))


def _iter_suite_blocks(pools: Sequence[Pool]) -> Iterator[ReportBlock]:
    if not pools:
        yield TextBlock("The trial has no tasks yet.")
        return

    header = ["Repository", "Split", "Dates", "Tasks", "Flagged", "Median lines"]
    rows = [_build_pool_row(pool) for pool in pools]
    yield TableBlock(header, rows, numeric_columns=(3, 4, 5), column_widths=(25, 12, 27))
    if any(pool.flagged for pool in pools):
        yield TextBlock(
            "A task is flagged when its statement says too little or too much, its tests are weak, "
            "or a model wrote its fix or its tests.",
            "note",
        )


def _build_pool_row(pool: Pool) -> TableRow:
    return [
        pool.repository,
        SPLIT_DISPLAY_NAMES[pool.split or "unplaced"],
        f"{pool.first} to {pool.last}",
        f"{pool.tasks:,}",
        f"{pool.flagged:,}",
        f"{pool.median_lines:g}",
    ]


def _iter_delivery_blocks(deliveries: Sequence[Delivery]) -> Iterator[ReportBlock]:
    yield HeadingBlock("What left")
    if not deliveries:
        yield TextBlock("The ledger records no task as having left.")
        return

    yield _build_delivery_counts_table(deliveries)
    yield TextBlock("A task's source also holds the tests and fixes of all earlier tasks, so those count too.", "note")
    yield _build_delivered_tasks_table(deliveries)


def _build_delivery_counts_table(deliveries: Sequence[Delivery]) -> TableBlock:
    displayed_splits = set(ALWAYS_DISPLAYED_SPLITS)
    for delivery in deliveries:
        displayed_splits.update(delivery.tasks)
    splits = [split for split in SPLIT_DISPLAY_NAMES if split in displayed_splits]

    rows: list[TableRow] = []
    for delivery in deliveries:
        parts = join_with_conjunction(TASK_PART_DISPLAY_NAMES.get(part, part) for part in delivery.parts)
        task_counts = [f"{len(delivery.tasks.get(split, ())):,}" for split in splits]
        rows.append([*_build_destination_cells(delivery), parts, *task_counts])

    header = ["Recipient", "Route", "Parts, of some or all", *(SPLIT_DISPLAY_NAMES[split] for split in splits)]
    return TableBlock(header, rows, numeric_columns=range(3, len(header)), column_widths=(16, 24, 24))


def _build_delivered_tasks_table(deliveries: Sequence[Delivery]) -> TableBlock:
    rows: list[TableRow] = []
    for delivery in deliveries:
        for split, split_name in SPLIT_DISPLAY_NAMES.items():
            if split in delivery.tasks:
                task_ids = StyledCell(" ".join(delivery.tasks[split]), "code")
                rows.append([*_build_destination_cells(delivery), split_name, task_ids])
    return TableBlock(["Recipient", "Route", "Split", "Tasks"], rows, collapsed_title="The same, with each task's id")


def _build_destination_cells(delivery: Delivery) -> TableRow:
    """Return the cells of the columns "Recipient" and "Route"."""
    route = EGRESS_ROUTE_DISPLAY_NAMES.get(delivery.route, delivery.route)
    if delivery.hosts:
        route += f" ({', '.join(delivery.hosts)})"
    return [delivery.recipient or "Unknown", StyledCell(route, "bad") if delivery.route == "leak" else route]


def _iter_tuning_blocks(report: Report) -> Iterator[ReportBlock]:
    yield TextBlock("An agent that was tuned on a team's tasks has a head start on them. All tuning is declared.")
    header = ["Agent", "Side", "Harness", "Model", "Tuned before", "Tuned in the trial"]
    rows = [_build_tuning_row(effort, report.declared.agents[effort.agent]) for effort in report.tuning]
    yield TableBlock(header, rows, column_widths=(22, 11, 15, 19, 17))


def _build_tuning_row(effort: Effort, agent: DeclaredAgent) -> TableRow:
    prior_tuning = []
    if effort.months:
        prior_tuning.append(format_count(effort.months, "month"))
    if effort.commits:
        prior_tuning.append(format_count(effort.commits, "commit"))

    trial_tuning = ""
    if effort.budget_days:
        trial_tuning = f"{effort.logged_days:g} of {format_count(effort.budget_days, 'budgeted day')}"
    elif effort.logged_days:
        trial_tuning = format_count(effort.logged_days, "day")

    return [
        effort.agent,
        agent.side.capitalize(),
        f"That of {agent.harness}" if agent.harness else "Its own",
        agent.model or MISSING_VALUE_CELL,
        ", ".join(prior_tuning) or NO_TUNING_CELL,
        trial_tuning or NO_TUNING_CELL,
    ]


def _iter_registration_blocks(report: Report) -> Iterator[ReportBlock]:
    if not report.seals:
        yield TextBlock("The protocol is not registered, so no rule is sealed.")
        return
    yield from _iter_rule_blocks(report.claims)
    yield from _iter_seal_blocks(report.seals)
    yield from _iter_unsealed_change_blocks(report.declared)


def _iter_rule_blocks(claims: Sequence[Claim]) -> Iterator[ReportBlock]:
    claim_numbers_by_rule: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for claim in claims:
        if claim.comparison.seal:
            claim_numbers_by_rule[claim.comparison.rule].append(str(claim.number))

    for rule, claim_numbers in claim_numbers_by_rule.items():
        noun = "claims" if len(claim_numbers) > 1 else "claim"
        yield HeadingBlock(f"For {noun} {join_with_conjunction(claim_numbers)}")
        yield BulletListBlock(rule)


def _iter_seal_blocks(seals: Sequence[Seal]) -> Iterator[ReportBlock]:
    registration, *amendments = seals
    yield HeadingBlock("Registration and amendments")
    yield TextBlock(
        f"Registered on {format_long_date(registration.time)}, as record {registration.record:,}. "
        f"Amendments: {len(amendments) or 'none'}."
    )
    if amendments:
        rows = [
            [str(number), format_long_date(amendment.time), amendment.why or "", "; ".join(amendment.changes)]
            for number, amendment in enumerate(amendments, start=1)
        ]
        yield TableBlock(["No.", "Date", "The team's reason", "What changed"], rows, column_widths=(5, 19, 30))


def _iter_unsealed_change_blocks(declared: Declared) -> Iterator[ReportBlock]:
    if declared.unsealed_changes is None:
        yield TextBlock(
            "The protocol could not be held against its seal: an agent's files are no longer there.", "note"
        )
    elif declared.unsealed_changes:
        yield TextBlock(
            "The protocol differs from its seal. The results are read by the seal, not by these changes:", "warning"
        )
        yield BulletListBlock(declared.unsealed_changes)


def _iter_evidence_blocks(report: Report) -> Iterator[ReportBlock]:
    yield TextBlock(
        "Every figure comes from a ledger in which each record holds a hash of the one before. Ask the trial's lead "
        "for the evidence bundle, which holds no source code. Put it in one directory with this report. "
        "The command below checks each file and the chain, and works out every number and label again. "
        "Give it the seal that you were sent when the trial was registered, which fixes "
        "the rule, and the fingerprint that you were sent with the result, which fixes the results and every file. "
        "A rewritten trial shows only against a hash that was kept elsewhere."
    )

    seal_option = " --seal SEAL" if report.seals else ""
    value_by_caption = {"Command": f"bakeoff verify DIRECTORY{seal_option} --fingerprint FINGERPRINT"}
    for index, seal in enumerate(report.seals):
        caption = f"Seal of amendment {index}" if index else "Seal"
        value_by_caption[caption] = seal.hash
    value_by_caption |= {
        f"Last of {format_count(report.evidence.records, 'record')}": report.evidence.head,
        "This report's fingerprint": report.evidence.fingerprint,
        "Made by": f"bakeoff {report.made_by}",
    }
    rows: list[TableRow] = [[caption, StyledCell(value, "code")] for caption, value in value_by_caption.items()]
    yield TableBlock(["Item", "Value"], rows)
