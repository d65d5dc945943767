"""The core count of a machine, and the index of a worker among those that run on it."""

import itertools
import os
import re
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from combo_beam.corpus.arrays import ceil_div

_acquired_locks: list[BaseFileLock] = []


def count_usable_cores() -> int:
    """Returns the number of cores that this process may use, given its CPU affinity and cgroup quota."""
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # There may be no cgroup CPU quota.
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        return min(core_count, ceil_div(quota, period))
    return core_count


@cache
def claim_worker_index() -> int:
    """Returns a small index that is unique among this machine's workers until the process exits."""
    # Beam's workers may run in separate containers, but their IDs end in a sequence number.
    if match := re.search(r"-(\d+)$", os.environ.get("WORKER_ID", "")):
        return int(match[1])
    for index in itertools.count():
        lock = FileLock(Path(tempfile.gettempdir(), f"combo-beam-worker-{index}.lock"), thread_local=False)
        with suppress(Timeout, PermissionError):
            lock.acquire(blocking=False)
            _acquired_locks.append(lock)
            break
    return index
