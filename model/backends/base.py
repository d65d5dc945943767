"""The interfaces that inference backends implement."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from combo_beam.corpus.arrays import Array

EncodeFunction = Callable[[Sequence[Sequence[str]], int], Array]
"""Maps sentences of word forms, and a batch size in subword tokens, to float32 `[word_count, size]`."""


class Backend(Protocol):
    """Runs the stages of one network on one device."""

    max_batch_words: int
    """The maximum number of words in a batch, padding included."""
    oom_error_types: tuple[type[BaseException], ...]
    """The out-of-memory exceptions, which a smaller batch may avoid."""

    def run_stage(self, stage: str, *inputs: Any) -> tuple[Any, ...]:
        """Runs the `predict` method of one stage.

        Args:
            stage: The name of a child module of `ComboNetwork`.
            *inputs: The arguments of `predict`: numpy arrays, or outputs of earlier stages. An int8 array
                holds values in [-1, 1] multiplied by `INT8_SCALE`.

        Returns:
            The outputs in the backend's representation, to pass to `run_stage` or `fetch_output`.
        """

    def fetch_output(self, output: Any) -> Array:
        """Returns `output`, one result of `run_stage`, as a numpy array in host memory."""
