"""What bakeoff itself reports about an agent's run, separately from the agent's output."""

from collections.abc import Sequence

from harness.gateway.faults import InfrastructureFault
from harness.storage.ledger import FrozenModel

MAX_STORED_OMITTED_PATHS = 20


class AttemptDiagnostics(FrozenModel):
    """The content of the blob `AttemptCaptured.diagnostics`. The field names are stored."""

    cause: str | None = None
    """The explanation of an infrastructure termination."""
    next_step: str | None = None
    """What the user can do about `cause`."""
    omitted_paths: tuple[str, ...] = ()
    """The first paths that were omitted from the diff because it exceeded its limits."""
    omitted_path_count: int = 0
    """The number of omitted paths, including those that are not listed."""

    def format_text(self) -> str:
        """Return the cause, the next step and the omitted paths as lines of text, or "" if there are none."""
        lines = [self.cause, f"Next: {self.next_step}"] if self.cause else []
        lines += [f"{path!r} was omitted, because the diff exceeds its limits." for path in self.omitted_paths]
        unlisted_count = self.omitted_path_count - len(self.omitted_paths)
        if unlisted_count > 0:
            lines.append(f"[{unlisted_count} more omitted paths]")
        return "\n".join(lines)


def build_diagnostics(fault: InfrastructureFault | None, omitted_paths: Sequence[str]) -> AttemptDiagnostics | None:
    """Return the diagnostics to store for a run, or None if there is nothing to report."""
    if not fault and not omitted_paths:
        return None
    return AttemptDiagnostics(
        cause=_escape_surrogates(fault.cause) if fault else None,
        next_step=_escape_surrogates(fault.next_step) if fault else None,
        omitted_paths=tuple(map(_escape_surrogates, omitted_paths[:MAX_STORED_OMITTED_PATHS])),
        omitted_path_count=len(omitted_paths),
    )


def _escape_surrogates(text: str) -> str:
    """Make `text` encodable as UTF-8. A file name that is not UTF-8 is decoded with lone surrogates."""
    return text.encode(errors="backslashreplace").decode()
