"""A readers-writer lock, across threads and processes, that keeps other forks off the machine during timed grading."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from harness.utils.cache import get_or_build_entry
from harness.utils.filesystem import acquire_file_lock
from harness.utils.hashing import hash_values

TIMING_LOCK_CACHE_KIND = "turns"
"""The name of a cache directory, so it must not change."""


@contextmanager
def acquire_timing_lock(lock_key: str, *, exclusive: bool = False) -> Iterator[None]:
    """Acquire the lock named `lock_key`: shared by default, exclusive if `exclusive` is true. Not reentrant.

    Hold it for as long as forks run.
    """
    lock_directory = get_or_build_entry(TIMING_LOCK_CACHE_KIND, hash_values(lock_key), lambda _: None)
    with ExitStack() as stack:
        # Holding the queue lock while waiting prevents later shared holders from starving an exclusive one.
        with acquire_file_lock(lock_directory / "queue"):
            stack.enter_context(acquire_file_lock(lock_directory / "machine", shared=not exclusive))
        yield
