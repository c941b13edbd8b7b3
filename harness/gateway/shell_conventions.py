"""Conventions of the POSIX shell: `${NAME}` references, and the exit codes of a command that cannot start."""

import re
from collections.abc import Callable

START_FAILURE_EXIT_CODES = (126, 127)
"""The command is not executable, or was not found."""
VARIABLE_REFERENCE_PATTERN = re.compile(r"\$\{(\w+)\}")


def list_referenced_variables(text: str) -> list[str]:
    """Return the NAME of each `${NAME}` in `text`."""
    return VARIABLE_REFERENCE_PATTERN.findall(text)


def expand_variables(text: str, get_value: Callable[[str], str | None]) -> str:
    """Replace each `${NAME}` in `text` with `get_value(NAME)`. A reference whose value is None is left unchanged."""

    def expand_reference(match: re.Match[str]) -> str:
        value = get_value(match[1])
        return match[0] if value is None else value

    return VARIABLE_REFERENCE_PATTERN.sub(expand_reference, text)
