"""Gate 2's ledger records. They do not map diffs to agents until the review set is closed."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field, PositiveFloat

from harness.storage.blobs import BlobId
from harness.storage.ledger import FrozenModel, LedgerRecord

MAX_NOTE_LENGTH = 20_000
SECONDS_PER_MINUTE = 60

ReviewVerdict = Literal["merge", "merge_with_changes", "reject"]
SideGuess = Literal["incumbent", "challenger", "unsure"]


class ReviewItem(FrozenModel):
    """One agent's blinded diff of one task."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    id: str
    """A random id, which reveals neither the agent nor the task."""
    task: str
    """The task's id."""
    blinded_diff: Annotated[BlobId, Field(alias="shown")]
    """The `BlindedDiff` that reviewers see, as JSON."""


class ItemOrigin(FrozenModel):
    """The attempt that produced a review item, and the size and treatment of its blinded diff."""

    agent: str
    """The agent's name."""
    attempt: str
    """The attempt's id."""
    lines: int
    """The number of added and removed lines, excluding folded files."""
    folded_files: int
    """The number of folded files."""
    treatments: dict[str, int]
    """The number of times that each blinding treatment was applied."""


class UnblindingKey(FrozenModel):
    """The mapping from a review set's items to the agents that produced them."""

    origins: dict[str, ItemOrigin]
    """The origin of each item, by item id."""


class ReviewSet(LedgerRecord):
    """The blinded diffs of gate 2, and each reviewer's queue. Only the latest set accepts reviews."""

    kind = "review_set"

    id: str
    """A random id."""
    incumbent: str
    """The incumbent's name."""
    challengers: tuple[str, ...]
    """The challengers' names."""
    configurations: dict[str, str]
    """The configuration hash of each agent, by name."""
    tasks: tuple[str, ...]
    """The ids of the drawn tasks, including those that have no items."""
    no_diff: dict[str, tuple[str, ...]]
    """By agent, the ids of the tasks on which its blinded diff has no files."""
    items: tuple[ReviewItem, ...]
    """The diffs to review, sorted by id."""
    queues: tuple[tuple[str, ...], ...]
    """Each reviewer's item ids, in review order. Other records identify a reviewer by the index of their queue."""
    names: BlobId
    """The reviewers' names as JSON, salted so that the blob's hash cannot confirm a guess at them."""
    key: BlobId
    """The `UnblindingKey`, as JSON."""
    not_worse_ratio: float
    """The highest review time ratio that gives the verdict `not_worse`."""
    idle_seconds: float
    """The time without input after which the page stops the review clock."""
    simulated: bool
    """Whether any attempt was made by a simulated agent."""
    hidden_in_reports: bool = False
    """Whether reports omit the results on `tasks` while the set is open. Those of release 0.2.0 do not."""


class ReviewLink(LedgerRecord):
    """A reviewer's private link. A later link for the same reviewer and set revokes it."""

    kind = "review_link"

    review_set: str
    """The review set's id."""
    reviewer: int
    """The index of the reviewer's queue."""
    token: BlobId
    """The secret token in the link's path."""


class SubmittedReview(LedgerRecord):
    """One reviewer's review of one item. It is final."""

    kind = "review"

    review_set: str
    """The review set's id."""
    reviewer: int
    """The index of the reviewer's queue."""
    item: str
    """The item's id."""
    seconds: PositiveFloat
    """The review time."""
    timing: Literal["observed", "declared", "simulated"]
    """The source of `seconds`: the server's clock, an imported sheet, or a script."""
    verdict: ReviewVerdict
    """Whether the reviewer would merge the diff."""
    guess: SideGuess
    """The reviewer's guess at the side that wrote the diff."""
    note: BlobId | None = None
    """The reviewer's note, if there is one."""


class ReviewerRecusal(LedgerRecord):
    """Removes a task's items from one reviewer's queue, and that reviewer's reviews of them from the result."""

    kind = "review_stepped_aside"

    review_set: str
    """The review set's id."""
    reviewer: int
    """The index of the reviewer's queue."""
    task: str
    """The task's id."""


class ReviewSetClosed(LedgerRecord):
    """Closes a review set and discloses its key. It is written with the last review, or earlier by `review close`."""

    kind = "review_closed"

    review_set: str
    """The review set's id."""
    key: UnblindingKey
    """The content of the review set's `key` blob."""
    why: BlobId | None = None
    """The reason for closing early. Null if no review was pending."""
