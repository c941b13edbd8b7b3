"""Failures of bakeoff or of a provider that end an attempt. This module must not import aiohttp."""

from dataclasses import dataclass

from harness.errors import InfrastructureError
from harness.storage.reasons import Termination


@dataclass(frozen=True)
class InfrastructureFault:
    """A failure that the agent did not cause. It voids the try, whatever the diff would have scored."""

    reason: Termination
    """One of `INFRASTRUCTURE_TERMINATIONS`."""
    cause: str
    next_step: str = "Run the same command again to resume."
    is_fatal: bool = False
    """Whether no retry can succeed until the user acts, so that no more attempts should start."""

    def to_error(self) -> InfrastructureError:
        """Return the error that reports this fault to the user. Its code is the value of `reason`."""
        return InfrastructureError(self.cause, self.next_step, code=self.reason.value)


class GatewayFaultError(Exception):
    """Aborts the handling of a request. The server records `fault`, which terminates the agent."""

    def __init__(self, fault: InfrastructureFault) -> None:
        self.fault = fault


TRIAL_BUDGET_FAULT = InfrastructureFault(
    Termination.TRIAL_BUDGET,
    "The trial has spent its cap, `spending.trial`.",
    "Raise the cap in protocol.yaml, then run the same command again.",
    is_fatal=True,
)
