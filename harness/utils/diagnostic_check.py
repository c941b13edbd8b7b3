"""The result type of the checks that `bakeoff doctor` runs."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DiagnosticCheck:
    """The result of one check of this machine or of a trial's set-up. The field names are `--json` keys."""

    name: str
    ok: bool
    detail: str
    """What the check observed."""
    fix: str | None = None
    """The next step for the user, if there is one."""
