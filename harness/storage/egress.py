"""The ledger record of task content that left the team's control."""

from datetime import datetime
from typing import Literal

from harness.storage.blobs import BlobId
from harness.storage.ledger import FrozenModel, LedgerRecord

EgressRoute = Literal["export", "model_api", "rewrite", "declared", "leak"]
EgressPart = Literal["statement", "snapshot", "oracle", "solution"]


class InheritedEgress(FrozenModel):
    """When another trial disclosed the tasks, according to the user's exposure record."""

    time: datetime
    """When that trial recorded it."""
    after_record: int
    """The number of this ledger's last record from before the disclosure, or 0."""


class Egress(LedgerRecord):
    """Parts of tasks were disclosed. Where bakeoff sends them itself, it appends this record first."""

    kind = "egress"

    tasks: tuple[str, ...]
    """The ids of the tasks."""
    recipient: str | None
    """Who received them, or null for a leak with no known recipient."""
    route: EgressRoute
    """How they were disclosed."""
    parts: tuple[EgressPart, ...]
    """Which parts of each task were disclosed. `solution` is the reference patch."""
    agent: str | None = None
    """On the `model_api` route, the agent whose attempt sent them. On the `rewrite` route, the curator, if it did."""
    configuration: str | None = None
    """That agent's configuration hash."""
    hosts: tuple[str, ...] = ()
    """The API's host and the providers that are declared behind it."""
    canary: BlobId | None = None
    """The canary string that was embedded in an export."""
    note: BlobId | None = None
    """A free-text explanation."""
    inherited: InheritedEgress | None = None
    """Set if another trial disclosed the tasks."""

    @property
    def is_from_curator(self) -> bool:
        """Whether a run of the curator sent the tasks."""
        return self.route == "rewrite" and self.agent is not None


class SnapshotSent(LedgerRecord):
    """The curator got a commit that is no task, and its history. Each task in them gets an `egress` once mined."""

    kind = "snapshot_sent"

    repository: str
    """The repository's name in the protocol."""
    commit: str
    """The commit that was checked out, or whose change was given with its parent."""
    recipient: str
    """Who received it."""
    configuration: str
    """The curator's configuration hash."""
    hosts: tuple[str, ...]
    """The API's host and the providers that are declared behind it."""


class KitOrigin(LedgerRecord):
    """This trial is a kit that another trial exported."""

    kind = "kit_origin"

    release: str
    """The release of bakeoff that exported it."""
