"""The table of commands, and the command group that imports each one on demand."""

from pkgutil import resolve_name
from typing import Any, NamedTuple, override

import typer
import typer.main
from typer.core import TyperCommand, TyperGroup

from bakeoff.cli.verbosity import VerboseOption


class CommandInfo(NamedTuple):
    """A row of `COMMANDS`."""

    target: str | None
    """`module:function`, relative to `bakeoff.cli.commands`, or None for a group."""
    summary: str


COMMANDS = {
    "demo": CommandInfo("demo:run_demo", "Run a whole SIMULATED trial."),
    "doctor": CommandInfo("doctor:run_doctor", "Check this machine, the repositories and the agents."),
    "init": CommandInfo("init:init_trial", "Add repositories to protocol.yaml, and prove their commands."),
    "status": CommandInfo("status:show_status", "Show the trial's progress, and the next command."),
    "suite": CommandInfo(None, "Mine, inspect, split, import and export tasks."),
    "suite mine": CommandInfo("suite.mine:mine_suite", "Turn commits into tasks."),
    "suite list": CommandInfo("suite.show:list_tasks", "List the tasks and the rejections."),
    "suite show": CommandInfo("suite.show:show_task", "Show a task, or why a commit was rejected."),
    "suite check": CommandInfo("suite.check:check_suite", "Find and repair unfair tasks."),
    "suite curate": CommandInfo("suite.curate:curate_suite", "Have a model rewrite and check the statements."),
    "suite review": CommandInfo("suite.review:review_suite", "Have the authors approve their tasks."),
    "suite edit": CommandInfo("suite.edit:edit_task", "Replace a task's statement."),
    "suite drop": CommandInfo("suite.edit:remove_task", "Remove a task from the suite."),
    "suite add": CommandInfo("suite.add:add_task", "Add a metric task or an answer task."),
    "suite import": CommandInfo("suite.import_:import_suite", "Import tasks from another format."),
    "suite split": CommandInfo("suite.split:split_tasks", "Split the tasks into dev, held-out and fresh."),
    "suite export": CommandInfo("suite.export:export_suite", "Export the dev tasks to a recipient."),
    "agent": CommandInfo(None, "Install and check agents."),
    "agent install": CommandInfo("agent:install_agent", "Install a preset's pinned version."),
    "agent check": CommandInfo("agent:check_agent", "Try an agent on one task."),
    "plan": CommandInfo("plan:show_plan", "Forecast gate 3's power, time and cost."),
    "register": CommandInfo("registration:register_protocol", "Seal the protocol."),
    "amend": CommandInfo("registration:amend_protocol", "Seal a change to the protocol."),
    "run": CommandInfo("run:run_selected_agents", "Run agents on dev or held-out tasks."),
    "gate": CommandInfo(None, "Run gate 0, 1, 2 or 3."),
    "gate 0": CommandInfo("gate.screening:run_screening_gate", "May we run each agent at all?"),
    "gate 1": CommandInfo("gate.compatibility:run_compatibility_gate", "Does each agent run in our sandbox?"),
    "gate 2": CommandInfo("gate.review:run_review_gate", "What does each agent's output cost to review?"),
    "gate 3": CommandInfo("gate.resolution:run_resolution_gate", "Does the challenger resolve more?"),
    "review": CommandInfo(None, "Collect gate 2's blind reviews."),
    "review serve": CommandInfo("review_server:serve_review_page", "Serve the review page."),
    "review relink": CommandInfo("review_server:relink_reviewer", "Replace a reviewer's link."),
    "review export": CommandInfo("review:export_sheets", "Write sheets, to review without a server."),
    "review import": CommandInfo("review:import_sheets", "Import reviews from filled sheets."),
    "review close": CommandInfo("review:close_review", "End gate 2 before all reviews are in."),
    "review notes": CommandInfo("review:show_notes", "Print the reviewers' notes."),
    "tuning": CommandInfo(None, "Record tuning effort."),
    "tuning log": CommandInfo("tuning:log_tuning_days", "Record days spent tuning an agent."),
    "tuning show": CommandInfo("tuning:show_tuning", "Show each agent's tuning effort."),
    "egress": CommandInfo(None, "Show and record which tasks left the network."),
    "egress audit": CommandInfo("egress:audit_egress", "Show who received which task, and search for leaks."),
    "egress record": CommandInfo("egress:record_egress", "Record that tasks were sent outside bakeoff."),
    "egress share": CommandInfo("egress:share_record", "Write your exposure record, for a teammate."),
    "egress merge": CommandInfo("egress:merge_record", "Add a teammate's exposure record to yours."),
    "report": CommandInfo("report:write_report", "Write the report."),
    "verify": CommandInfo("verify:verify_trial", "Check the chain, the seal and every number."),
    "attempt": CommandInfo("attempt:show_attempt", "Show one attempt."),
    "transcripts": CommandInfo("transcripts:export_transcripts", "Export the transcripts as ATIF."),
    "shell": CommandInfo("shell:open_shell", "Open a temporary fork of a task."),
    "grade": CommandInfo("grade:grade_submission", "Grade a patch or a predictions file."),
    "sql": CommandInfo("sql:query_ledger", "Query the ledger."),
    "compare": CommandInfo("compare:compare_results", "Compare agents on results that you have."),
    "ab": CommandInfo("ab:run_ab", "Keep or discard a change, by its scores."),
    "image": CommandInfo(None, "Pin the repositories' images."),
    "image update": CommandInfo("image:update_images", "Pin each image to its current digest."),
    "cache": CommandInfo(None, "Show and free the cache's disk space."),
    "cache list": CommandInfo("cache:list_cache", "Show the size of each kind of entry."),
    "cache prune": CommandInfo("cache:prune_cache_entries", "Remove entries that can be rebuilt."),
    "schema": CommandInfo("schema:print_schema", "Print the JSON Schema of protocol.yaml."),
}
"""Every command and group by its full name, in the order of `--help`."""


class LazyCommandGroup(TyperGroup):
    """A group that lists its commands from `COMMANDS`, and imports only the one that is invoked."""

    def __init__(self, *, name: str | None = None, **attributes: Any) -> None:
        super().__init__(name=name, **attributes)
        self._group_name = name or ""
        for full_name, info in COMMANDS.items():
            group_name, _, command_name = full_name.rpartition(" ")
            if group_name == self._group_name:
                placeholder = TyperCommand(command_name, short_help=info.summary)
                self.add_command(placeholder)

    @override
    def resolve_command(self, ctx: Any, args: list[str]) -> tuple[str | None, Any, list[str]]:
        name, placeholder, remaining_arguments = super().resolve_command(ctx, args)
        if placeholder is None:
            return name, None, remaining_arguments
        full_name = f"{self._group_name} {name}".lstrip()
        return name, load_command(full_name), remaining_arguments


def load_command(full_name: str) -> Any:
    """Import and build the command or group that `COMMANDS` lists as `full_name`."""
    info = COMMANDS[full_name]
    if info.target is None:
        return LazyCommandGroup(name=full_name, help=info.summary, no_args_is_help=True, rich_markup_mode=None)

    command = _build_command(resolve_name(f"bakeoff.cli.commands.{info.target}"))
    command.params += _build_command(_declare_common_options).params
    return command


def _build_command(function: Any) -> Any:
    application = typer.Typer(add_completion=False, rich_markup_mode=None)
    application.command()(function)
    return typer.main.get_command(application)


def _declare_common_options(verbose: VerboseOption = False) -> None:
    """Declare the options that every command accepts without receiving their values."""
