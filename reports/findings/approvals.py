"""How many tasks the authors of their fixes approved."""

from gates.registration.records import Registration
from harness.storage.ledger import Ledger
from harness.storage.tasks import read_tasks
from reports.formatting import format_count
from reports.model import Approvals
from suites.tasks.approvals import AuthorAction, AuthorDecision, hash_oracle

EDIT_ACTIONS = (AuthorAction.EDIT_STATEMENT, AuthorAction.EDIT_TESTS)


def summarize_approvals(ledger: Ledger) -> Approvals:
    """Count the decisions that the latest seal covers, for its tasks. Without a seal, count for all tasks."""
    entries = ledger.read_entries(AuthorDecision)
    seals = ledger.read_entries(Registration)
    if seals:
        terms = seals[-1].record.terms
        decisions = [entry.record for entry in entries if entry.number < seals[-1].number]
        hashes_by_task = {task_id: (task.statement, task.oracle) for task_id, task in terms.tasks.items()}
        gate_3_ids = set(terms.gate_3.tasks) if terms.gate_3 else set()
    else:
        decisions = [entry.record for entry in entries]
        tasks = [task for task in read_tasks(ledger).values() if not task.invalid_reason]
        hashes_by_task = {task.id: (task.statement, hash_oracle(task)) for task in tasks}
        gate_3_ids = set()

    relevant_decisions = [decision for decision in decisions if decision.task in hashes_by_task]
    approved_ids = {item.task for item in relevant_decisions if item.approves_version(*hashes_by_task[item.task])}
    return Approvals(
        sealed=bool(seals),
        tasks=len(hashes_by_task),
        approved=len(approved_ids),
        gate_3_tasks=len(gate_3_ids),
        gate_3_approved=len(approved_ids & gate_3_ids),
        edited=len({decision.task for decision in relevant_decisions if decision.action in EDIT_ACTIONS}),
        dropped=len({decision.task for decision in decisions if decision.action == AuthorAction.DROP}),
    )


def describe_approvals(approvals: Approvals) -> str:
    """Return the report's sentences on `approvals`."""
    tasks = format_count(approvals.tasks, "sealed task" if approvals.sealed else "task")
    text = f"The people who wrote the real fixes approved {approvals.approved:,} of {tasks}"
    if approvals.approved and approvals.gate_3_tasks:
        text += f", and {approvals.gate_3_approved:,} of the {approvals.gate_3_tasks:,} drawn for gate 3"
    if approvals.edited or approvals.dropped:
        edited = f"{approvals.edited:,}" if approvals.edited else "none"
        dropped = format_count(approvals.dropped, "other task") if approvals.dropped else "none"
        text += f". They edited {edited}, and dropped {dropped}"
    return f"{text}."
