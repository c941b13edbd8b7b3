"""`egress audit`, `egress record`, `egress share` and `egress merge`."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from bakeoff.cli.options import JsonOption
from bakeoff.cli.output import ExitCode, emit_result, print_stdout, print_table
from bakeoff.cli.progress import open_progress_display
from bakeoff.cli.trials import find_trial, open_trial
from harness.errors import InvalidInputError
from harness.storage.exposure_record import (
    Disclosure,
    get_exposure_record_path,
    merge_exposure_record,
    read_disclosures,
    serialize_disclosures,
)
from harness.trial import Trial
from harness.utils.filesystem import write_file_atomically
from suites.egress.audit import EgressAuditResult, audit_paths, list_recorded_leaks, record_leaks
from suites.egress.findings import LeakFinding
from suites.egress.inheritance import inherit_exposure, synchronize_exposure
from suites.egress.receipts import UNKNOWN_RECIPIENT, EgressReceipt, group_tasks_by_recipient, list_egress_receipts
from suites.egress.recipients import list_recipients, record_declared_egress, resolve_recipient_or_unknown

MAX_LISTED_FINDINGS = 50


def audit_egress(
    context: typer.Context,
    paths: Annotated[
        list[Path] | None, typer.Argument(metavar="[PATH]...", help="Files, directories, archives.")
    ] = None,
    recipient: Annotated[
        str | None, typer.Option(metavar="NAME", help="Who had these files. Default: every challenger.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show leaks without recording them.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Show who received which task. Given paths, search them for held-out and fresh tasks, and record each leak."""
    trial = open_trial(context)
    recipient_name = resolve_recipient_or_unknown(trial.protocol, recipient) if recipient else None
    if not dry_run:
        synchronize_exposure(trial)
    audit = None
    if paths:
        with open_progress_display() as progress:
            audit = audit_paths(trial, paths, recipient_name, progress)
        if not dry_run:
            record_leaks(trial, audit.leaks, recipient_name)
    leaks = [leak.to_summary() for leak in audit.leaks] if audit else list_recorded_leaks(trial)
    receipts = list_egress_receipts(trial.ledger)
    commits_by_recipient = _group_commits_by_recipient(read_disclosures())

    def print_text() -> None:
        _print_receipts(trial, receipts)
        _print_exposure_record(commits_by_recipient)
        if audit:
            _print_audit(audit, recipient_name, dry_run)
        elif leaks:
            print_stdout("\nLeaks that earlier audits found:")
            print_table(("task", "where"), [(leak["task"], leak["where"]) for leak in leaks])

    result: dict[str, object] = {
        "recipients": group_tasks_by_recipient(receipts),
        "leaks": leaks,
        "receipts": [asdict(receipt) | {"time": receipt.time.isoformat()} for receipt in receipts],
        "exposure_record": {"path": get_exposure_record_path(), "commits": commits_by_recipient},
    }
    if audit:
        result |= _serialize_audit(audit)

    exit_code = ExitCode.SUCCESS
    if leaks:
        exit_code = ExitCode.NEGATIVE
    elif audit and audit.read_errors:
        exit_code = ExitCode.UNFINISHED
    emit_result(as_json, result, print_text, exit_code)


def _serialize_audit(audit: EgressAuditResult) -> dict[str, object]:
    return {
        "through_gateway": [finding.to_summary() for finding in audit.gateway_findings],
        "traces": [finding.to_summary() for finding in audit.inconclusive_findings],
        "canaries": audit.canaries,
        "unread": [{"where": location, "why": message} for location, message in audit.read_errors.items()],
        "links": audit.skipped_symlinks,
        "searched": {"tasks": audit.task_count, "files": audit.file_count, "bytes": audit.byte_count},
    }


def _print_receipts(trial: Trial, receipts: Sequence[EgressReceipt]) -> None:
    if receipts:
        header = ("task", "split", "recipient", "recorded (UTC)", "route", "parts")
        print_table(header, map(_format_receipt_row, receipts))
        print_stdout()
    tasks_by_recipient = group_tasks_by_recipient(receipts)
    for name in dict.fromkeys([*list_recipients(trial.protocol), *tasks_by_recipient]):
        tasks_by_split = tasks_by_recipient.get(name, {})
        counts = [f"{len(task_ids)} {split.replace('_', '-')}" for split, task_ids in tasks_by_split.items()]
        print_stdout(f"{name}: {', '.join(counts) or 'nothing is recorded as sent'}.")


def _group_commits_by_recipient(disclosures: Sequence[Disclosure]) -> dict[str, list[str]]:
    """Return the distinct commit of each task that was sent, or its base commit if it has none."""
    commits_by_recipient: dict[str, set[str]] = defaultdict(set)
    for disclosure in disclosures:
        commits = (task.commit or task.base_commit for task in disclosure.tasks)
        commits_by_recipient[disclosure.recipient or UNKNOWN_RECIPIENT].update(commits)
    return {name: sorted(commits) for name, commits in commits_by_recipient.items()}


def _print_exposure_record(commits_by_recipient: Mapping[str, Sequence[str]]) -> None:
    if commits_by_recipient:
        print_stdout(f"\nSent in all trials, according to {get_exposure_record_path()}:")
        print_table(("recipient", "commits"), [(name, len(commits)) for name, commits in commits_by_recipient.items()])


def _format_receipt_row(receipt: EgressReceipt) -> tuple[object, ...]:
    parts = ", ".join(receipt.parts) or "id"
    if not receipt.times:
        parts += " (inside a later task's snapshot)"
    route = f"{receipt.route} (another trial)" if receipt.inherited else receipt.route
    return receipt.task, receipt.split or "-", receipt.recipient, f"{receipt.time:%Y-%m-%d %H:%M}", route, parts


def _print_audit(audit: EgressAuditResult, recipient_name: str | None, dry_run: bool) -> None:
    print_stdout(
        f"\nSearched for {audit.task_count} tasks. "
        f"Files: {audit.file_count:,}, with {audit.byte_count / 1e6:,.1f} MB unpacked."
    )
    if symlinks := audit.skipped_symlinks:
        print_stdout(f"Links not followed: {len(symlinks)}, such as {symlinks[0]}. Name one to have it searched.")
    for canary in audit.canaries:
        print_stdout(
            f"The canary of the export to {canary['recipient']} at {canary['exported']} is in {canary['where']}."
        )
    _print_findings("Too little to tell from coincidence, so not counted:", audit.inconclusive_findings)
    _print_findings("Text that this trial's attempts sent or could send, as the ledger says:", audit.gateway_findings)
    _print_findings("Leaks:", audit.leaks)
    for location, message in audit.read_errors.items():
        print_stdout(f"Could not read all of {location}: {message}.")

    if audit.leaks:
        subject = "Nothing was recorded. These tasks would be" if dry_run else "Recorded. These tasks are now"
        recipient = recipient_name or "every challenger"
        print_stdout(f"\n{subject} exposed to {recipient}, and a comparison on them is EXPLORATORY.")
    elif audit.read_errors:
        print_stdout("\nNo leak in what could be read. Make the rest readable, and search again.")
    else:
        print_stdout("\nNo leak.")


def _print_findings(title: str, findings: Sequence[LeakFinding]) -> None:
    if not findings:
        return
    rows = [
        (finding.task_id, ", ".join(finding.parts), len(finding.phrases), finding.location_with_line)
        for finding in findings[:MAX_LISTED_FINDINGS]
    ]
    print_stdout(f"\n{title}")
    print_table(("task", "parts", "matches", "where"), rows)
    if len(findings) > MAX_LISTED_FINDINGS:
        print_stdout(f"and {len(findings) - MAX_LISTED_FINDINGS} more, which --json lists.")


def record_egress(
    context: typer.Context,
    to: Annotated[str, typer.Option(metavar="RECIPIENT", help="Who received them, or `unknown`.")],
    task: Annotated[list[str] | None, typer.Option(metavar="ID", help="A task that left. Repeatable.")] = None,
    split: Annotated[str | None, typer.Option(metavar="S", help="Every task of this split.")] = None,
    part: Annotated[
        list[str] | None, typer.Option(metavar="P", help="statement, snapshot, oracle or solution. Default: all.")
    ] = None,
    note: Annotated[str, typer.Option(metavar="TEXT", help="What happened, and when. It stays private.")] = "",
    as_json: JsonOption = False,
) -> None:
    """Record that tasks were sent outside bakeoff. It cannot be undone."""
    trial = open_trial(context)
    recipient_name = resolve_recipient_or_unknown(trial.protocol, to)
    egress = record_declared_egress(trial, recipient_name, task or (), split, part or (), note)
    text = f"Recorded. Tasks now exposed to {recipient_name or 'every challenger'}: {len(egress.tasks)}."
    if "snapshot" in egress.parts:
        text += " So are all earlier tasks of the same history, whose fixes a snapshot holds."
    emit_result(as_json, egress.model_dump(include={"recipient", "tasks", "parts"}), text)


def share_record(
    context: typer.Context,
    out: Annotated[Path, typer.Option(metavar="FILE", help="A new file.")],
    as_json: JsonOption = False,
) -> None:
    """Write your exposure record to a file, for a teammate's `egress merge`. It holds commit ids, and no source."""
    if out.exists() or not out.parent.is_dir():
        raise InvalidInputError(
            f"{out} exists, or its directory does not.", "Specify a new file with --out.", code="invalid_output_file"
        )
    if trial := find_trial(context):
        synchronize_exposure(trial)
    disclosures = read_disclosures()
    write_file_atomically(out, serialize_disclosures(disclosures))
    text = f"Wrote {out}. Disclosures: {len(disclosures)}. A teammate adds them with `bakeoff egress merge FILE`."
    emit_result(as_json, {"out": out, "disclosures": len(disclosures)}, text)


def merge_record(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A file that `egress share` wrote.")],
    as_json: JsonOption = False,
) -> None:
    """Add a teammate's exposure record to yours. It applies to all your trials, and cannot be undone."""
    added_count = merge_exposure_record(file)
    if trial := find_trial(context):
        inherit_exposure(trial)
    emit_result(as_json, {"added": added_count}, f"New disclosures in {get_exposure_record_path()}: {added_count}.")
