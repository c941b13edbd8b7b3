"""A read-only view of a ledger up to a fixed record."""

from collections.abc import Iterator
from typing import override

from harness.storage.ledger import Ledger, LedgerLine, LedgerRecord, serialize_line


class LedgerSnapshot(Ledger):
    """The first `record_count` records of `ledger`, or by default all that it has now.

    It does not change while a gate appends, so every number in a report is computed from the same records.
    """

    def __init__(self, ledger: Ledger, record_count: int | None = None) -> None:
        super().__init__(ledger.path)
        self._pending_lines = iter(ledger.read_lines()[:record_count])

    def to_bytes(self) -> bytes:
        """Return the content of a ledger file that has exactly these records."""
        return b"".join(map(serialize_line, self.read_lines()))

    @override
    def append(self, *records: LedgerRecord) -> str:
        """Raise TypeError. The inherited method would truncate the ledger's file, which a snapshot does not track."""
        raise TypeError(f"Cannot append to a snapshot of {self.path}.")

    @override
    def _iter_new_lines(self) -> Iterator[LedgerLine]:
        return self._pending_lines
