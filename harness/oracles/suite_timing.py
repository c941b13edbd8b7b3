"""The durations of a repository's latest long run of its entire suite, from which shards are planned."""

from collections.abc import Mapping

from pydantic import ValidationError

from harness.protocol.repository import Repository
from harness.sandbox.base import CommandResult
from harness.storage.ledger import FrozenModel
from harness.utils.cache import get_cache_entry_path, get_or_build_entry
from harness.utils.filesystem import write_file_atomically
from harness.utils.hashing import hash_values

MIN_LONG_SUITE_SECONDS = 8.0
TIMING_CACHE_KIND = "timings"
TIMING_FILE_NAME = "timing.json"


class SuiteTiming(FrozenModel):
    """One run of the entire suite."""

    seconds: float
    cpu_count: int
    """How many CPUs the runner kept busy. The minimum is 1."""
    seconds_by_test: dict[str, float]


def record_suite_timing(repository: Repository, result: CommandResult, seconds_by_test: Mapping[str, float]) -> None:
    """Store the timing of the run that gave `result`, if it took at least `MIN_LONG_SUITE_SECONDS`."""
    if result.seconds < MIN_LONG_SUITE_SECONDS:
        return
    cpu_count = max(1, round(result.cpu_seconds / result.seconds))
    timing = SuiteTiming(seconds=result.seconds, cpu_count=cpu_count, seconds_by_test=dict(seconds_by_test))
    entry_path = get_or_build_entry(TIMING_CACHE_KIND, _compute_key(repository), lambda _: None)
    write_file_atomically(entry_path / TIMING_FILE_NAME, timing.model_dump_json().encode())


def find_suite_timing(repository: Repository) -> SuiteTiming | None:
    """Return the latest stored timing, or None if the suite is short or has not run."""
    path = get_cache_entry_path(TIMING_CACHE_KIND, _compute_key(repository)) / TIMING_FILE_NAME
    try:
        return SuiteTiming.model_validate_json(path.read_bytes())
    except OSError, ValidationError:
        return None


def _compute_key(repository: Repository) -> str:
    return hash_values(repository.source, repository.package, repository.test)
