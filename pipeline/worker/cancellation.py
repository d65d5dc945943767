"""Cancels a run that Beam executes in threads of this process, which do not receive signals."""

import threading
import time
from collections.abc import Iterable, Iterator

from combo_beam.pipeline.settings import Job

_SHUTDOWN_TIMEOUT_SECONDS = 8
_cancelled_jobs: set[tuple[str, float]] = set()
_busy_thread_ids: set[int] = set()


def iter_until_cancelled[Item](job: Job, items: Iterable[Item]) -> Iterator[Item]:
    """Yields `items`, none of which may be None, until `cancel_run` is called for `job`."""
    thread_id = threading.get_ident()
    _busy_thread_ids.add(thread_id)
    try:
        iterator = iter(items)
        while (job.run_id, job.start_time) not in _cancelled_jobs:
            item = next(iterator, None)
            if item is None:
                break
            yield item
    finally:
        _busy_thread_ids.discard(thread_id)


def cancel_run(job: Job, wait: bool) -> None:
    """Makes the threads of this process stop reading chunks.

    Args:
        job: The job to cancel.
        wait: Whether to wait, with a timeout, until other threads finish their current chunk. A thread that
            is still running inference at interpreter exit aborts the process.
    """
    _cancelled_jobs.add((job.run_id, job.start_time))
    deadline = time.monotonic() + _SHUTDOWN_TIMEOUT_SECONDS
    while wait and _busy_thread_ids - {threading.get_ident()} and time.monotonic() < deadline:
        time.sleep(0.02)
