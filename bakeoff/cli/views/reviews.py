"""The output of gate 2's progress and results, for `gate 2` and `review close`."""

from collections.abc import Sequence

from bakeoff.cli.output import ExitCode, emit_result, print_stdout, print_table
from gates.review.descriptions import describe_review_result
from gates.review.results import Findings, ReviewResult
from gates.review.state import ReviewSetState, get_current_review_set, read_reviewer_names
from harness.trial import Trial


def emit_review_results(trial: Trial, results: Sequence[ReviewResult], as_json: bool) -> None:
    """Print `results` with each reviewer's progress, and exit with `UNFINISHED` if any verdict is pending."""
    state = get_current_review_set(trial.ledger)
    is_pending = any(result.verdict == "pending" for result in results)
    queues = _count_queue_items(trial, state)

    def print_text() -> None:
        for result in results:
            print_stdout("\n".join(describe_review_result(result)) + "\n")
            if result.findings:
                _print_side_table(result.findings)
        if is_pending:
            rows = [(name, queue["done"], queue["needed"]) for name, queue in queues.items()]
            print_table(("reviewer", "done", "needed"), rows)
            print_stdout(
                "\nNext: `bakeoff review serve`, and send each reviewer their link. Results stay hidden until the end."
            )

    comparisons = [result.model_dump(mode="json") for result in results]
    summary = {**comparisons[0], "comparisons": comparisons, "queues": queues}
    if is_pending:
        summary["verdict"] = "pending"
        summary["reviews_done"] = state.completed_review_count
        summary["reviews_needed"] = state.required_review_count
    emit_result(as_json, summary, print_text, ExitCode.UNFINISHED if is_pending else ExitCode.SUCCESS)


def _count_queue_items(trial: Trial, state: ReviewSetState) -> dict[str, dict[str, int]]:
    queues = {}
    for reviewer_index, name in enumerate(read_reviewer_names(trial, state.review_set)):
        item_count = len(state.get_queue(reviewer_index))
        pending_count = len(state.list_pending_items(reviewer_index))
        queues[name] = {"done": item_count - pending_count, "needed": item_count}
    return queues


def _print_side_table(findings: Findings) -> None:
    rows = []
    for side in (findings.incumbent, findings.challenger):
        row = [side.agent, side.reviews, f"{side.minutes:.1f}", f"{side.median_lines:g}"]
        for verdict in side.verdicts.values():
            cell = f"{verdict.share:.0%}"
            if verdict.reviews:
                cell += f" in {verdict.median_minutes:.1f} min"
            row.append(cell)
        rows.append(row)
    print_table(("agent", "reviews", "minutes", "lines", "merge", "merge with changes", "reject"), rows)
    print_stdout("A side's minutes are a geometric mean. Its lines, and its minutes by verdict, are medians.\n")
