"""The stored form of a blinded diff. It is built once, and the server sends the same bytes to every reviewer."""

from enum import StrEnum
from typing import Annotated, Literal, NamedTuple

from pydantic import ConfigDict, Field

from gates.review.records import ReviewItem
from harness.storage.blobs import BlobStore
from harness.storage.ledger import FrozenModel

HighlightedSpan = tuple[str, str]
"""A highlight class (see `syntax`) and the text that it applies to."""
HighlightedLine = tuple[HighlightedSpan, ...]
FileStatus = Literal["added", "deleted", "modified", "renamed"]


class FoldReason(StrEnum):
    """Why a file is collapsed by default and excluded from line counts. The values are stored and displayed."""

    BINARY = "binary"
    LOCK_FILE = "lock file"
    GENERATED = "generated"
    TOO_LARGE = "too large to show"


class Treatment(StrEnum):
    """A kind of change that blinding makes. The values are stored as the keys of `ItemOrigin.treatments`."""

    SIGNATURE_REMOVED = "signatures removed"
    NAME_REMOVED_FROM_COMMENT = "names removed from comments"
    NAME_REPLACED_IN_CODE = "names replaced in code"
    AGENT_FILE_REMOVED = "agent's own files removed"
    UNCHANGED_FILE_REMOVED = "files with no real change removed"


class ChangedLineRange(NamedTuple):
    """The lines `before[before_start:before_end]` were replaced by `after[after_start:after_end]`."""

    before_start: int
    before_end: int
    after_start: int
    after_end: int

    @property
    def line_count(self) -> int:
        """The number of removed and added lines."""
        return (self.before_end - self.before_start) + (self.after_end - self.after_start)


class BlindedFile(FrozenModel):
    """One changed file, with all its lines before and after. A binary or oversized file has no lines."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    path: str
    status: FileStatus
    renamed_from: str | None = None
    fold_reason: Annotated[FoldReason | None, Field(alias="folded")] = None
    before: tuple[HighlightedLine, ...] = ()
    after: tuple[HighlightedLine, ...] = ()
    changed_ranges: Annotated[tuple[ChangedLineRange, ...], Field(alias="blocks")] = ()

    @property
    def changed_line_count(self) -> int:
        """The number of removed and added lines."""
        return sum(changed_range.line_count for changed_range in self.changed_ranges)


class BlindedDiff(FrozenModel):
    """A task's statement and one agent's changed files, sorted by path."""

    statement: str
    files: tuple[BlindedFile, ...]


def read_blinded_diff(blobs: BlobStore, item: ReviewItem) -> BlindedDiff:
    """Return the item's diff from its blob."""
    return BlindedDiff.model_validate_json(blobs.get(item.blinded_diff))


def get_line_text(line: HighlightedLine) -> str:
    """Return the line's text without its highlight classes."""
    return "".join(text for _, text in line)
