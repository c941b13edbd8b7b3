"""The gateway's settings for one attempt, and its callbacks. This module must not import aiohttp."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from harness.protocol.agent import AgentSettings
from harness.protocol.api import Spending

GATEWAY_PORT = 18471
"""The port on the sandbox's loopback interface."""


@dataclass(frozen=True)
class GatewayConfig:
    """The settings of one attempt's gateway."""

    agent: AgentSettings
    spending: Spending
    working_directory: Path
    """The directory in which host tools and key commands run."""
    task_context: dict[str, str] = field(default_factory=dict)
    """`task`, `repository` and `base_commit`, which are passed to host tools and services."""
    key_variables: frozenset[str] = frozenset()
    """The host's environment variables whose values are redacted from the output of host tools."""


class GatewayDriver(Protocol):
    """Callbacks into the process that holds the ledger, which may be on another machine."""

    def record_egress(self, hosts: tuple[str, ...]) -> None:
        """Record durably that the task is about to be sent to `hosts`. If this raises, nothing is sent."""

    def charge(self, cost: float) -> bool:
        """Add `cost` to the trial's spending, and return whether the trial may spend more."""
