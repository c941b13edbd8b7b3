"""`suite split`."""

from collections.abc import Mapping, Sequence
from typing import Annotated

import typer

from bakeoff.cli.options import JsonOption
from bakeoff.cli.output import emit_result, print_stdout, print_table
from bakeoff.cli.trials import open_trial
from harness.storage.tasks import Split, Task, read_split, read_tasks
from suites.tasks.availability import ELIGIBILITY_REPAIR, TaskAvailability
from suites.tasks.split import SPLIT_ORDER, compute_next_split, split_suite

UNASSIGNED = "waiting"
SPLIT_DESCRIPTIONS = {
    "dev": "open for tuning",
    "held_out": "run once registered",
    "fresh": "only for gate 3",
    "retired": "used already, or out of order",
    UNASSIGNED: "dated after the fresh window",
}


def split_tasks(
    context: typer.Context,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the split without recording it.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Split the tasks by date into dev, held-out and fresh. Later tasks join, and no task ever moves."""
    trial = open_trial(context)
    was_already_split = trial.ledger.find_last_record(Split) is not None
    next_split = compute_next_split(trial.protocol, trial.ledger)
    new_assignments = next_split.tasks if dry_run else split_suite(trial)

    split_by_task = read_split(trial.ledger) | new_assignments
    tasks_by_split: dict[str, list[Task]] = {name: [] for name in SPLIT_DESCRIPTIONS}
    for task in read_tasks(trial.ledger).values():
        tasks_by_split[split_by_task.get(task.id, UNASSIGNED)].append(task)

    availability_by_split: dict[str, TaskAvailability] = {
        name: TaskAvailability.from_tasks(trial.protocol, name, tasks_by_split[name]) for name in SPLIT_ORDER
    }

    def print_text() -> None:
        _print_split_table(tasks_by_split, availability_by_split)
        if any(availability.ineligible_count for availability in availability_by_split.values()):
            print_stdout(ELIGIBILITY_REPAIR)
        print_stdout(f"\nThe fresh window is {next_split.fresh_from} to {next_split.as_of}.")
        if dry_run:
            print_stdout("Nothing was recorded. Run it without --dry-run to record this split.")
        elif was_already_split:
            print_stdout(
                f"The split was fixed already, whatever `suite` now says. Tasks that joined it: {len(new_assignments)}."
            )
        else:
            print_stdout(
                "The split is now fixed. `bakeoff suite export --to RECIPIENT --out DIR` exports the dev tasks."
            )

    result: dict[str, object] = {name: [task.id for task in tasks] for name, tasks in tasks_by_split.items()}
    result |= {"fresh_from": next_split.fresh_from, "as_of": next_split.as_of, "added": list(new_assignments)}
    result["available"] = {name: len(availability.tasks) for name, availability in availability_by_split.items()}
    emit_result(as_json, result, print_text)


def _print_split_table(
    tasks_by_split: Mapping[str, Sequence[Task]], availability_by_split: Mapping[str, TaskAvailability]
) -> None:
    rows: list[tuple[object, ...]] = []
    for name, tasks in tasks_by_split.items():
        description = SPLIT_DESCRIPTIONS[name]
        availability = availability_by_split.get(name)
        task_count = len(availability.tasks if availability else tasks)
        if availability and (exclusions := availability.describe_exclusions()):
            description += f"; not counted: {exclusions}"
        if tasks:
            rows.append((name, task_count, tasks[0].date.date(), tasks[-1].date.date(), description))
        elif availability:
            rows.append((name, 0, "", "", description))
    print_table(("split", "tasks", "from", "to", ""), rows)
