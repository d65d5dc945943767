"""Keeps a training run, including its final evaluation, within a time limit."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

# These give a conservative estimate of the final evaluation, which annotates the dev data twice.
_EVALUATION_OVERHEAD_SECONDS = 4.0
_SCORER_SECONDS_PER_WORD = 2e-4
_ANNOTATION_TO_TRAINING_TIME_RATIO = 0.7

_MIN_TRAINING_TO_EVALUATION_TIME_RATIO = 8


class TimeBudget:
    """Measures training speed, and reserves time for the final evaluation.

    Args:
        start_time: The `time.monotonic()` value at which the run would have started without interruptions.
        max_seconds: The time limit, or None for no limit.
        dev_word_count: The number of words in the dev data.
    """

    def __init__(self, start_time: float, max_seconds: float | None, dev_word_count: int) -> None:
        self._start_time = start_time
        self._max_seconds = max_seconds
        self._dev_word_count = dev_word_count
        self._trained_word_count = 0
        self._training_seconds = 0.0
        self._max_step_seconds = 0.0
        self._last_evaluation_time = time.monotonic()

    def get_elapsed_seconds(self) -> float:
        """Returns the time since `start_time`."""
        return time.monotonic() - self._start_time

    @contextmanager
    def measure_step(self, word_count: int) -> Iterator[None]:
        """Times the training step inside the context, whose batch has `word_count` words."""
        step_start_time = time.monotonic()
        yield
        step_seconds = time.monotonic() - step_start_time
        if self._max_step_seconds:  # The first step includes warm-up costs, so it does not count for speed.
            self._trained_word_count += word_count
            self._training_seconds += step_seconds
        self._max_step_seconds = max(self._max_step_seconds, step_seconds)

    def get_used_fraction(self) -> float:
        """Returns the used fraction, at most 1, of the time available for training, or 0 without a limit."""
        if self._max_seconds is None:
            return 0.0
        available_seconds = self._max_seconds - self._estimate_evaluation_seconds() - self._max_step_seconds
        return min(self.get_elapsed_seconds() / max(available_seconds, 1e-3), 1.0)

    def try_start_evaluation(self) -> bool:
        """Returns whether an intermediate evaluation may start now, and records its start time if so.

        With a limit, evaluations are spaced so that they use a small fraction of it.
        """
        if self._max_seconds is not None:
            evaluation_seconds = self._estimate_evaluation_seconds()
            min_interval = _MIN_TRAINING_TO_EVALUATION_TIME_RATIO * evaluation_seconds
            is_too_soon = time.monotonic() - self._last_evaluation_time < min_interval
            if is_too_soon or self.get_elapsed_seconds() + 3 * evaluation_seconds > self._max_seconds:
                return False
        self._last_evaluation_time = time.monotonic()
        return True

    def _estimate_evaluation_seconds(self) -> float:
        annotation_seconds_per_word = (
            _ANNOTATION_TO_TRAINING_TIME_RATIO * self._training_seconds / max(self._trained_word_count, 1)
        )
        seconds_per_word = annotation_seconds_per_word + _SCORER_SECONDS_PER_WORD
        return _EVALUATION_OVERHEAD_SECONDS + self._dev_word_count * seconds_per_word
