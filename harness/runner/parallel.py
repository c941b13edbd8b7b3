"""A bounded thread pool for work that mostly waits on sandboxes."""

import resource
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from itertools import islice

from harness.sandbox.base import cancellation_event

FILE_DESCRIPTORS_PER_JOB = 64


@contextmanager
def run_in_parallel[T, R](function: Callable[[T], R], items: Iterable[T], jobs: int) -> Iterator[Iterator[R]]:
    """Yield an iterator over `function(item)` for each of `items`, in order of completion, with `jobs` threads.

    `items` is consumed lazily, as threads become free. An exception in the `with` block, including one that the
    iterator re-raises, cancels all running sandbox commands. The process's soft limit on open files may be raised.
    """
    _ensure_open_file_limit(jobs * FILE_DESCRIPTORS_PER_JOB)
    executor = ThreadPoolExecutor(jobs)
    try:
        yield _iter_results(executor, function, iter(items), jobs)
    except BaseException:
        cancellation_event.set()
        raise
    finally:
        executor.shutdown()
        cancellation_event.clear()


def _iter_results[T, R](
    executor: ThreadPoolExecutor, function: Callable[[T], R], pending_items: Iterator[T], jobs: int
) -> Iterator[R]:
    running_futures: set[Future[R]] = set()
    while True:
        for item in islice(pending_items, jobs - len(running_futures)):
            running_futures.add(executor.submit(function, item))
        if not running_futures:
            return
        completed_futures, running_futures = wait(running_futures, return_when=FIRST_COMPLETED)
        for future in completed_futures:
            yield future.result()


def _ensure_open_file_limit(descriptor_count: int) -> None:
    """Raise the soft limit on open files to `descriptor_count`, as far as the hard limit allows."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    new_limit = min(descriptor_count, hard_limit)
    if soft_limit < new_limit:
        resource.setrlimit(resource.RLIMIT_NOFILE, (new_limit, hard_limit))
