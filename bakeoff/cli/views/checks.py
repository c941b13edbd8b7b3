"""The output of the checks of gates 0 and 1."""

from collections.abc import Iterable

from bakeoff.cli.output import print_stdout, print_table
from gates.screening import Check, get_check_caption

ANSWER_BY_RESULT = {True: "yes", False: "NO", None: "untested"}


def print_checks(checks: Iterable[Check]) -> None:
    """Print `checks` as an indented table, followed by a blank line."""
    rows = []
    for check in checks:
        answer = ANSWER_BY_RESULT[check.ok] if check.known else "unknown"
        rows.append(("", get_check_caption(check.name), answer, check.basis, check.evidence))
    print_table(("", "requirement", "met", "basis", "evidence"), rows)
    print_stdout()
