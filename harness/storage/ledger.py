"""The append-only, hash-chained JSON Lines ledger of a trial. All of a trial's state is a fold over its records."""

import json
import logging
import os
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, ValidationError

from harness.errors import IntegrityError, InvalidInputError
from harness.utils.filesystem import acquire_file_lock, sync_directory
from harness.utils.hashing import hash_bytes, to_canonical_json

logger = logging.getLogger(__name__)

LEDGER_FORMAT_VERSION = 1
GENESIS_HASH = "0" * 64
"""The `previous` hash of the first line."""
RECORD_TYPES: dict[str, type[LedgerRecord]] = {}
"""The record types of every module imported so far, by kind."""

type LedgerLine = dict[str, Any]
"""One line as stored, with the keys `version`, `number`, `time`, `previous`, `kind`, `data` and `hash`."""


class FrozenModel(BaseModel):
    """An immutable value that is stored or printed as JSON."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class LedgerRecord(FrozenModel):
    """One fact in the ledger. Private data goes in a blob, never in a field. A field added later needs a default."""

    kind: ClassVar[str]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """Register the subclass in `RECORD_TYPES` under its `kind`, which must be unique."""
        super().__init_subclass__(**kwargs)
        if cls.kind in RECORD_TYPES:
            raise TypeError(f"{cls.__name__} and {RECORD_TYPES[cls.kind].__name__} both have the kind {cls.kind!r}.")
        RECORD_TYPES[cls.kind] = cls


@dataclass(frozen=True)
class LedgerEntry[R: LedgerRecord]:
    """A record with its position in the chain. Order entries by `number`, not by `time`: clocks can go backwards."""

    number: int
    time: datetime
    hash: str
    record: R


class Ledger:
    """The ledger at `path`, which the first append creates. Threads and processes may share it.

    Every read first verifies the lines that were appended since the last read, and raises `IntegrityError` if the chain
    is damaged. An incomplete last line, as a crash leaves it, is ignored by reads and overwritten by the next append.
    """

    def __init__(self, path: Path, display_name: str | None = None) -> None:
        self.path = path
        self._display_name = display_name or str(path)
        """The ledger's name in error messages."""
        self._lock = threading.RLock()
        self._write_descriptor: int | None = None
        self._verified_byte_count = 0
        self._lines: list[LedgerLine] = []
        self._unparsed_lines_by_kind: dict[str, list[LedgerLine]] = defaultdict(list)
        self._entries_by_kind: dict[str, list[LedgerEntry[Any]]] = defaultdict(list)

    def read_lines(self) -> list[LedgerLine]:
        """Return every line as stored, oldest first."""
        with self._lock:
            self._load_new_lines()
            return list(self._lines)

    def read_head_hash(self) -> str:
        """Return the hash of the last line, or `GENESIS_HASH` if the ledger is empty."""
        with self._lock:
            self._load_new_lines()
            return self._get_head_hash()

    def read_entries[R: LedgerRecord](self, record_type: type[R]) -> list[LedgerEntry[R]]:
        """Return the entries of `record_type`, oldest first."""
        with self._lock:
            self._load_new_lines()
            unparsed_lines = self._unparsed_lines_by_kind[record_type.kind]
            new_entries = [self._parse_entry(line, record_type) for line in unparsed_lines]
            unparsed_lines.clear()

            entries = self._entries_by_kind[record_type.kind]
            entries.extend(new_entries)
            return list(entries)

    def read_records[R: LedgerRecord](self, record_type: type[R]) -> list[R]:
        """Return the records of `record_type`, oldest first."""
        return [entry.record for entry in self.read_entries(record_type)]

    def find_last_record[R: LedgerRecord](self, record_type: type[R]) -> R | None:
        """Return the newest record of `record_type`, or None."""
        entries = self.read_entries(record_type)
        return entries[-1].record if entries else None

    @contextmanager
    def acquire_write_lock(self) -> Iterator[int]:
        """Exclude all other writers, so that a check and the append that depends on it are atomic.

        The lock is reentrant, and yields the ledger's file descriptor.
        """
        with self._lock:
            if self._write_descriptor is not None:
                yield self._write_descriptor
                return

            self.path.parent.mkdir(mode=0o700, exist_ok=True)
            with acquire_file_lock(self.path) as descriptor:
                self._write_descriptor = descriptor
                try:
                    yield descriptor
                finally:
                    self._write_descriptor = None

    def append(self, *records: LedgerRecord) -> str:
        """Store `records` with one synced write, and return the new head hash."""
        with self.acquire_write_lock() as descriptor:
            self._load_new_lines()
            head_hash = self._get_head_hash()
            timestamp = datetime.now(UTC).isoformat(timespec="milliseconds")

            data = bytearray()
            for number, record in enumerate(records, start=len(self._lines) + 1):
                line = {
                    "version": LEDGER_FORMAT_VERSION,
                    "number": number,
                    "time": timestamp,
                    "previous": head_hash,
                    "kind": record.kind,
                    "data": record.model_dump(mode="json"),
                }
                head_hash = _hash_line(line)
                data += serialize_line(line | {"hash": head_hash})

            self._write_durably(descriptor, bytes(data))
            return head_hash

    def _write_durably(self, descriptor: int, data: bytes) -> None:
        """Append `data` after the last verified line and sync it. On an OSError, remove what was written."""
        if os.fstat(descriptor).st_size > self._verified_byte_count:
            logger.debug("Removing an incomplete last line from %s", self.path)
            os.ftruncate(descriptor, self._verified_byte_count)

        try:
            while data:
                written_count = os.write(descriptor, data)
                data = data[written_count:]
            os.fsync(descriptor)
        except OSError:
            os.ftruncate(descriptor, self._verified_byte_count)
            raise

        is_new_file = self._verified_byte_count == 0
        if is_new_file:
            sync_directory(self.path.parent)

    def _get_head_hash(self) -> str:
        return str(self._lines[-1]["hash"]) if self._lines else GENESIS_HASH

    def _load_new_lines(self) -> None:
        for line in self._iter_new_lines():
            self._lines.append(line)
            self._unparsed_lines_by_kind[line["kind"]].append(line)

    def _iter_new_lines(self) -> Iterator[LedgerLine]:
        """Yield the verified lines that no earlier call has yielded. A subclass overrides this to read elsewhere."""
        file_size = self.path.stat().st_size if self.path.exists() else 0
        if file_size < self._verified_byte_count:
            raise self._build_integrity_error(
                len(self._lines), "was removed while bakeoff was running", code="ledger_truncated"
            )
        if file_size == self._verified_byte_count:
            return

        with self.path.open("rb") as file:
            file.seek(self._verified_byte_count)
            for raw_line in file:
                if not raw_line.endswith(b"\n"):
                    return
                line = self._verify_next_line(raw_line)
                self._verified_byte_count += len(raw_line)
                yield line

    def _verify_next_line(self, raw_line: bytes) -> LedgerLine:
        """Parse `raw_line`, and verify its hash, its format version and that it follows the last loaded line."""
        number = len(self._lines) + 1
        try:
            line: LedgerLine = json.loads(raw_line)
            is_intact = _hash_line(line) == line["hash"] and isinstance(line["kind"], str)
            follows_head = line["previous"] == self._get_head_hash() and line["number"] == number
            has_newer_format = line["version"] > LEDGER_FORMAT_VERSION
        except ValueError, KeyError, TypeError, AttributeError, RecursionError:
            raise self._build_integrity_error(number, "cannot be read", code="ledger_record_unreadable") from None

        if not is_intact:
            raise self._build_integrity_error(number, "was changed", code="ledger_record_modified")
        if not follows_head:
            predicate = "does not follow the one before it: a record was removed, added or moved"
            raise self._build_integrity_error(number, predicate, code="ledger_chain_broken")
        if has_newer_format:
            raise InvalidInputError(
                f"Record {number} of {self._display_name} was written by a newer bakeoff "
                f"(format version {line['version']}).",
                "Upgrade bakeoff.",
                code="ledger_format_unsupported",
            )
        return line

    def _parse_entry[R: LedgerRecord](self, line: LedgerLine, record_type: type[R]) -> LedgerEntry[R]:
        try:
            record = record_type.model_validate(line["data"])
        except ValidationError:
            predicate = f"is not a valid {record_type.kind} record"
            raise self._build_integrity_error(line["number"], predicate, code="ledger_record_invalid") from None
        return LedgerEntry(line["number"], datetime.fromisoformat(line["time"]), line["hash"], record)

    def _build_integrity_error(self, number: int, predicate: str, *, code: str) -> IntegrityError:
        return IntegrityError(
            f"Record {number} of the ledger {self._display_name} {predicate}.",
            "Restore the ledger from a backup.",
            code=code,
        )


def serialize_line(line: LedgerLine) -> bytes:
    """Return `line` as it is stored, with its newline."""
    return to_canonical_json(line) + b"\n"


def _hash_line(line: LedgerLine) -> str:
    """Return the hash of every key of `line` except `hash`."""
    content = {key: value for key, value in line.items() if key != "hash"}
    return hash_bytes(to_canonical_json(content))
