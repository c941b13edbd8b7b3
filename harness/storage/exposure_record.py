"""The user's exposure record: which commits reached which recipient, in any trial.

It is a JSON Lines file in the user's state directory. It holds names and hashes, and no source.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from pydantic import AwareDatetime, ValidationError

from harness.errors import InfrastructureError, IntegrityError, InvalidInputError
from harness.storage.egress import EgressPart, EgressRoute
from harness.storage.ledger import FrozenModel
from harness.utils.filesystem import acquire_file_lock, read_bytes_with_limit, sync_directory

MAX_MERGED_FILE_BYTES = 256 * 2**20
TAIL_CHUNK_BYTES = 4096


class DisclosedTask(FrozenModel):
    """The fields of a task that identify it in another trial."""

    commit: str
    base_commit: str
    fingerprint: str


class Disclosure(FrozenModel):
    """One `Egress` of one trial, with commits in place of task ids."""

    version: Literal[1] = 1
    origin: str
    """The hash of the `Egress` entry. A trial whose ledger has that entry made the disclosure itself."""
    time: AwareDatetime
    recipient: str | None
    route: EgressRoute
    parts: tuple[EgressPart, ...]
    agent: str | None = None
    configuration: str | None = None
    hosts: tuple[str, ...] = ()
    tasks: tuple[DisclosedTask, ...]
    ancestors: tuple[str, ...] = ()
    """The commits of the latest earlier tasks that the snapshots contain, for a clone that lacks the base commits."""


def get_exposure_record_path() -> Path:
    """Return the record's path, which is under $XDG_STATE_HOME if that is set. The file may not exist."""
    import platformdirs  # Lazy: `status` imports this module, and never reads the record.

    return platformdirs.user_state_path("bakeoff").absolute() / "exposure.jsonl"


def read_disclosures() -> list[Disclosure]:
    """Return the distinct disclosures, oldest first. An incomplete last line is ignored.

    Raise `IntegrityError` if another line is invalid, since skipping it could make an exposed task fresh again.
    """
    path = get_exposure_record_path()
    try:
        with path.open("rb") as file:
            lines = [line for line in file if line.endswith(b"\n")]
    except FileNotFoundError, NotADirectoryError:
        return []

    try:
        return _parse_lines(lines)
    except _InvalidLineError as error:
        raise IntegrityError(
            f"Line {error.line_number} of the exposure record {path} is damaged, or is from a newer bakeoff.",
            "Upgrade bakeoff, or restore that line. If you delete it, run `bakeoff egress audit` in each trial, "
            "which writes that trial's lines again.",
            code="exposure_record_damaged",
        ) from None


def append_disclosures(disclosures: Iterable[Disclosure]) -> None:
    """Store `disclosures` with one synced write. Raise `InfrastructureError` if the record cannot be written."""
    data = serialize_disclosures(disclosures)
    if not data:
        return
    with _lock_record() as descriptor:
        size = _remove_incomplete_line(descriptor)
        while data:
            written_count = os.write(descriptor, data)
            data = data[written_count:]
        os.fsync(descriptor)
        if size == 0:
            sync_directory(get_exposure_record_path().parent)


def require_writable_record() -> None:
    """Create the record if it is missing. Raise `InfrastructureError` if it cannot be written."""
    with _lock_record():
        pass


def serialize_disclosures(disclosures: Iterable[Disclosure]) -> bytes:
    """Return `disclosures` in the record's format."""
    return b"".join(disclosure.model_dump_json().encode() + b"\n" for disclosure in disclosures)


def merge_exposure_record(path: Path) -> int:
    """Add the disclosures of the record at `path` that the user's record lacks, and return their number.

    Raise `InvalidInputError`, and add nothing, if any line of `path` is invalid.
    """
    data = read_bytes_with_limit(path, MAX_MERGED_FILE_BYTES, "exposure record")
    try:
        disclosures = _parse_lines(data.splitlines())
    except _InvalidLineError as error:
        raise InvalidInputError(
            f"Line {error.line_number} of {path} is not a line of an exposure record.",
            "Specify a file that `bakeoff egress share` wrote, with this release or an older one.",
            code="invalid_exposure_record",
        ) from None

    existing_disclosures = set(read_disclosures())
    new_disclosures = [disclosure for disclosure in disclosures if disclosure not in existing_disclosures]
    append_disclosures(new_disclosures)
    return len(new_disclosures)


class _InvalidLineError(ValueError):
    def __init__(self, line_number: int) -> None:
        super().__init__(line_number)
        self.line_number = line_number


def _parse_lines(lines: Iterable[bytes]) -> list[Disclosure]:
    disclosures = []
    for line_number, line in enumerate(lines, start=1):
        if not line.strip():
            continue
        try:
            disclosures.append(Disclosure.model_validate_json(line))
        except ValidationError:
            raise _InvalidLineError(line_number) from None
    return sorted(dict.fromkeys(disclosures), key=lambda disclosure: disclosure.time)


@contextmanager
def _lock_record() -> Iterator[int]:
    """Exclude other writers, and yield a descriptor that appends. An OSError becomes an `InfrastructureError`."""
    path = get_exposure_record_path()
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with acquire_file_lock(path) as descriptor:
            yield descriptor
    except OSError as error:
        raise InfrastructureError(
            f"Cannot write the exposure record {path}: {error.strerror}.",
            "Make it writable, or set XDG_STATE_HOME to a directory that you keep. Then run the same command again.",
            code="exposure_record_not_writable",
        ) from error


def _remove_incomplete_line(descriptor: int) -> int:
    """Truncate the file after its last newline, and return its new size."""
    size = os.fstat(descriptor).st_size
    end = size
    while end > 0:
        start = max(0, end - TAIL_CHUNK_BYTES)
        newline_index = os.pread(descriptor, end - start, start).rfind(b"\n")
        end = start + newline_index + 1
        if newline_index >= 0:
            break
    if end < size:
        os.ftruncate(descriptor, end)
    return end
