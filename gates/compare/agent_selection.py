"""Selects the result sets that belong to each agent named on the command line."""

import re
import unicodedata
from collections.abc import Sequence

from gates.compare.result_sets import ResultSet, TableResults
from gates.compare.tables import normalize_spaces
from harness.errors import InvalidInputError

MAX_LISTED_AGENTS = 50
IGNORED_NAME_PARTS_PATTERN = re.compile(r"(?s)\x1b\[[\d;]*m|<[^>]*>|&\w+;|[\t\r\n].*|[\W_]")
"""Terminal colours, HTML tags and entities, anything after a tab or a line break, and punctuation."""


def select_agent_results(result_sets: Sequence[ResultSet], agent_names: Sequence[str]) -> list[list[ResultSet]]:
    """Return the result sets of each of `agent_names`, matched by name or else by alias, in any letter case.

    Raise `InvalidInputError` if a name matches no agent or several, or if two names match the same results.
    """
    selections = [_select_by_name(result_sets, name) for name in agent_names]
    selected_sets = [results for selection in selections for results in selection]
    if len(set(selected_sets)) < len(selected_sets):
        raise InvalidInputError(
            f"{' and '.join(agent_names)} name the same results.", "Name each agent once.", code="duplicate_agent"
        )
    return selections


def _select_by_name(result_sets: Sequence[ResultSet], name: str) -> list[ResultSet]:
    normalized_name = _fold_name(name)
    name_matches = [results for results in result_sets if _fold_name(results.agent) == normalized_name]
    if name_matches:
        _require_no_misspelled_rows(result_sets, name_matches)
        return name_matches

    alias_matches = [results for results in result_sets if normalized_name in map(_fold_name, results.aliases)]
    agents = list(dict.fromkeys(results.agent for results in alias_matches or result_sets))
    next_step = f"Use one of: {', '.join(agents[:MAX_LISTED_AGENTS])}."
    if not alias_matches:
        raise InvalidInputError(f"The results have no agent named {name!r}.", next_step, code="agent_not_found")
    if len(agents) > 1:
        raise InvalidInputError(f"{name!r} matches several agents.", next_step, code="ambiguous_agent")
    return alias_matches


def _require_no_misspelled_rows(result_sets: Sequence[ResultSet], matches: Sequence[ResultSet]) -> None:
    """Reject a minority of rows in the same table under a nearly identical name, which would be dropped silently."""
    first_match = matches[0]
    if not isinstance(first_match, TableResults):
        return  # A benchmark's file holds only one agent.

    name = first_match.agent
    row_count = sum(results.row_count for results in matches if isinstance(results, TableResults))
    for other in result_sets:
        if not isinstance(other, TableResults) or other.table is not first_match.table or other in matches:
            continue
        if _simplify_name(other.agent) == _simplify_name(name) and 2 * other.row_count <= row_count:
            raise InvalidInputError(
                f"{other.format_location(other.first_position)}: the agent {other.agent!r} looks like a misspelling "
                f"of {name!r}.",
                "Use one spelling, or give the agents clearly different names.",
                code="misspelled_agent",
            )


def _fold_name(name: str) -> str:
    return normalize_spaces(name).casefold()


def _simplify_name(name: str) -> str:
    return IGNORED_NAME_PARTS_PATTERN.sub("", unicodedata.normalize("NFKC", name).casefold())
