"""Retries a batch in halves after an out-of-memory error."""

from collections.abc import Callable

import numpy as np

from combo_beam.corpus.arrays import Array
from combo_beam.corpus.heartbeat import send_heartbeat
from combo_beam.model.backends.base import Backend

_MIN_BATCH_WORDS = 256


def run_with_oom_retry(backend: Backend, process_batch: Callable[[Array], None], batch: Array) -> None:
    """Calls `process_batch(batch)`, and after an out-of-memory error recurses on each half of `batch`.

    Args:
        backend: The backend that `process_batch` uses. Each error halves its `max_batch_words`, so that
            later batches are smaller.
        process_batch: The function that processes a batch and stores the results.
        batch: The integer indices of the items to process, `[item_count]`.

    Raises:
        BaseException: One of `backend.oom_error_types`, if a single item does not fit in memory.
    """
    send_heartbeat()
    try:
        return process_batch(batch)
    except backend.oom_error_types:
        if len(batch) == 1:
            raise
    # The retry is outside the handler, whose traceback would keep the failed batch's tensors alive.
    backend.max_batch_words = max(backend.max_batch_words // 2, _MIN_BATCH_WORDS)
    for half in np.array_split(batch, 2):
        run_with_oom_retry(backend, process_batch, half)
    return None
