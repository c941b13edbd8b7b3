"""The output of attempt lists, for `run` and `grade`."""

from collections.abc import Sequence

from bakeoff.cli.output import ExitCode, print_stdout, print_table
from gates.review.hidden_outcomes import summarize_attempt
from harness.storage.attempts import Attempt


def print_attempt_table(attempts: Sequence[Attempt], hidden_ids: frozenset[str] = frozenset()) -> None:
    """Print a row for each attempt, and how to retry those that ended in an error. `attempts` must not be empty."""
    summaries = [summarize_attempt(attempt, hidden_ids) for attempt in attempts]
    print_table(list(summaries[0]), [list(summary.values()) for summary in summaries])
    print_stdout()
    error_count = sum(not attempt.final for attempt in attempts)
    if error_count:
        print_stdout(f"{error_count} ended in an infrastructure error. Run the same command again to retry them.")


def get_attempts_exit_code(attempts: Sequence[Attempt]) -> ExitCode:
    """Return `UNFINISHED` unless every attempt has a final outcome."""
    return ExitCode.SUCCESS if all(attempt.final for attempt in attempts) else ExitCode.UNFINISHED
