"""Applies `--worker-timeout` on a cluster: a hung worker process exits, and the runner retries its work."""

import faulthandler
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from combo_beam.corpus.heartbeat import has_heartbeat_listener, set_heartbeat_listener
from combo_beam.pipeline.settings import PROCESS_ID, Job

_STDERR_FILENO = 2
_lock = threading.Lock()
_busy_thread_count = 0


@contextmanager
def exit_if_hung(job: Job) -> Iterator[None]:
    """Prints all stack traces and exits the process if no heartbeat is sent for `job.worker_timeout` seconds.

    It does nothing in the user's own process, or in a local worker, whose parent supervises it.
    """
    global _busy_thread_count

    def restart_timer() -> None:
        with _lock:
            if _busy_thread_count:  # The timer runs in C, so it also fires while a hung call holds the GIL.
                faulthandler.dump_traceback_later(job.worker_timeout, file=_STDERR_FILENO, exit=True)

    with _lock:
        is_enabled = job.driver_id != PROCESS_ID and (_busy_thread_count > 0 or not has_heartbeat_listener())
        if is_enabled:
            _busy_thread_count += 1
            set_heartbeat_listener(restart_timer)
    if not is_enabled:
        yield
        return
    restart_timer()
    try:
        yield
    finally:
        with _lock:
            _busy_thread_count -= 1
            if not _busy_thread_count:
                set_heartbeat_listener(None)
                faulthandler.cancel_dump_traceback_later()
