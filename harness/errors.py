"""Errors that a user can act on. Each has a cause, a next step, a stable code and an exit code."""

import copyreg
import os
from typing import Any


class BakeoffError(Exception):
    """The base class of every error that a command reports without a traceback.

    `cause` and `next_step` are prose, and may change between releases. `code` is a snake_case identifier of the
    condition, and does not change. A subclass that stands for one condition sets `code` as a class attribute.
    """

    exit_code = 3
    code = "error"

    def __init__(self, cause: str, next_step: str, *, code: str | None = None) -> None:
        super().__init__(cause, next_step)
        self.cause = cause
        self.next_step = next_step
        self.code = code or self.code

    def __str__(self) -> str:
        return f"{self.cause}\n{self.next_step}"

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the attributes and bypass `__init__`, whose signature differs between subclasses."""
        return copyreg.__newobj__, (type(self), *self.args), self.__dict__  # type: ignore[attr-defined]


class IntegrityError(BakeoffError):
    """Stored evidence differs from what was written."""

    exit_code = 1


class InvalidInputError(BakeoffError):
    """The input is invalid, or a step was run out of order. No state has changed."""

    exit_code = 2


class InfrastructureError(BakeoffError):
    """A failure that no agent caused. Running the same command again resumes the work."""

    exit_code = 3


def convert_os_error(error: OSError) -> InfrastructureError:
    """Return `error` as an `InfrastructureError` whose cause names the affected file, if there is one."""
    cause = str(error.strerror or error)
    if isinstance(error.filename, str | bytes):
        cause += f" ({os.fsdecode(error.filename)})"
    return InfrastructureError(f"{cause}.", "Correct that, then run the same command again.", code="os_error")
