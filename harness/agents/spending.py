"""Tracking of a trial's spending on model calls against its cap."""

import threading

from harness.storage.attempts import AttemptCaptured
from harness.storage.curation import CuratorRun
from harness.storage.ledger import Ledger, LedgerRecord
from harness.trial import Trial

MAX_UNRECORDED_SPEND_FRACTION = 0.001
"""The fraction of the cap that may be spent between two `SpendRecorded` records."""


class SpendRecorded(LedgerRecord):
    """The trial's cumulative spending, written only if `spending.trial` is set.

    It lets the cap count attempts that were killed before they were captured.
    """

    kind = "spent"

    total: float
    """The cost of all model calls so far, in the currency of `spending.prices`."""


class SpendTracker:
    """A thread-safe total of the trial's spending, over every try of every attempt."""

    def __init__(self, trial: Trial) -> None:
        self._cap = trial.protocol.spending.trial
        self._ledger = trial.ledger
        self._lock = threading.Lock()
        self._next_record_threshold = 0.0
        self._total_cost = 0.0
        if self._cap:
            recorded_totals = [record.total for record in self._ledger.read_records(SpendRecorded)]
            self._total_cost = max([compute_captured_cost(self._ledger), *recorded_totals])

    def charge(self, cost: float) -> bool:
        """Add `cost` to the total, and return whether the trial may spend more. May append a `SpendRecorded`."""
        if self._cap is None:
            return True
        with self._lock:
            self._total_cost += cost
            if cost and self._total_cost >= min(self._next_record_threshold, self._cap):
                self._ledger.append(SpendRecorded(total=self._total_cost))
                self._next_record_threshold = self._total_cost + self._cap * MAX_UNRECORDED_SPEND_FRACTION
            return self._total_cost < self._cap


def compute_captured_cost(ledger: Ledger) -> float:
    """Return the known cost of every captured try and every run of the curator in `ledger`."""
    usages = [capture.usage for capture in ledger.read_records(AttemptCaptured)]
    usages += [run.usage for run in ledger.read_records(CuratorRun)]
    return sum(usage.known_cost for usage in usages)
