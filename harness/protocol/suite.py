"""The `suite` section."""

import re
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, PositiveInt, model_validator

from harness.protocol.fields import CalendarDate, ConfigSection, StringList


def _parse_count_or_share(value: object) -> object:
    """Convert text to an int, which is a count, or to a float from 0 to 1, which is a share."""
    if not isinstance(value, str):
        return value
    if value.isdecimal():
        return int(value)

    if match := re.fullmatch(r"(?P<number>\d*\.?\d+)\s*(?P<percent_sign>%?)", value):
        number = float(match["number"])
        share = number / 100 if match["percent_sign"] else number
        if share <= 1:
            return share
    raise ValueError("write a count such as 60, or a share such as 0.3 or 30%")


class SuiteSettings(ConfigSection):
    """How tasks are mined and split."""

    dev: Annotated[int | float | None, BeforeValidator(_parse_count_or_share)] = None
    """The dev split, as a count or a share of the tasks before the fresh window. By default 60 of every 187."""
    fresh_weeks: Annotated[int, Field(ge=0, le=5200)] = 8
    """The length of the fresh window."""
    as_of: CalendarDate | None = None
    """The last day of the fresh window. By default, the day of the split."""
    older_tasks: Annotated[int, Field(ge=0)] = 187
    """How many tasks to mine from before the fresh window."""
    min_lines: Annotated[int, Field(ge=0)] = 0
    """The size floor: gates 2 and 3 and the held-out comparison use only tasks that change at least this many lines."""
    repeats: PositiveInt = 3
    """How often each fail-to-pass test must fail before the fix and pass after it."""
    agent_authors: StringList = ()
    """Names or addresses that mark a commit as written by a coding agent, besides the well-known ones."""
    rewrite_command: str | None = None
    """A host command that rewrites each statement: JSON on standard input, the new text on standard output."""
    rewrite_recipient: str | None = None
    """Who receives what `rewrite_command` is sent. Required with it."""

    @model_validator(mode="after")
    def _require_rewrite_recipient(self) -> Self:
        if self.rewrite_command and not self.rewrite_recipient:
            raise ValueError("with `rewrite_command`, name who receives the tasks in `rewrite_recipient`")
        return self
