"""Groups sentences by length into padded batches, and computes indices into those batches."""

from collections.abc import Iterator

import numpy as np

from combo_beam.corpus.arrays import Array

# The arc score matrix is quadratic in the sentence length, so above this length the cost is quadratic too.
_QUADRATIC_COST_THRESHOLD = 256


def iter_batches_by_length(lengths: Array, budget: int, order: Array | None = None) -> Iterator[Array]:
    """Groups sentences into batches of bounded padded size.

    Args:
        lengths: The sentence lengths, integer `[sentence_count]`.
        budget: The maximum padded size of a batch. A sentence that exceeds it forms a batch alone.
        order: The sentence indices in batching order, integer `[sentence_count]`. The default is by length.

    Yields:
        The sentence indices of each batch, integer `[batch]`.
    """
    order = np.argsort(lengths, kind="stable") if order is None else order
    costs = lengths[order] * np.maximum(lengths[order] / _QUADRATIC_COST_THRESHOLD, 1)
    start = 0
    while start < len(order):
        max_costs = np.maximum.accumulate(costs[start : start + budget])
        padded_costs = max_costs * np.arange(1, len(max_costs) + 1)
        batch_size = max(int(np.searchsorted(padded_costs, budget, "right")), 1)
        yield order[start : start + batch_size]
        start += batch_size


def build_padded_indices(offsets: Array, sentence_indices: Array) -> tuple[Array, Array, Array]:
    """Builds the indices that gather the words of some sentences into a padded batch.

    Args:
        offsets: The index of each sentence's first word, then the word count; integer `[sentence_count + 1]`.
        sentence_indices: The sentences of the batch, integer `[batch]`.

    Returns:
        `word_indices` (int64 `[batch, max_length]`, where padding repeats the last word), `mask` (bool, same
        shape, False at padding) and `lengths` (`[batch]`).
    """
    lengths = offsets[sentence_indices + 1] - offsets[sentence_indices]
    positions = np.arange(lengths.max())
    word_indices = offsets[sentence_indices, None] + np.minimum(positions, lengths[:, None] - 1)
    mask = positions < lengths[:, None]
    return word_indices, mask, lengths


def compute_unpadded_indices(mask: Array) -> Array:
    """Maps each position of a padded batch to the index of its word after padding is removed.

    Args:
        mask: Bool `[batch, max_length]`, False at padding.

    Returns:
        int64 `[batch, max_length]`. Padding maps to the preceding word.
    """
    return mask.cumsum().reshape(mask.shape) - 1


def compute_distance_classes(max_length: int, max_distance: int) -> Array:
    """Computes the class of the signed distance from each word to each candidate head.

    Args:
        max_length: The padded sentence length.
        max_distance: The absolute distance at which distances are clipped.

    Returns:
        int64 `[max_length, max_length]`, indexed by word and head, with values from 0 to `2 * max_distance`.
    """
    positions = np.arange(max_length)
    return np.clip(positions - positions[:, None], -max_distance, max_distance) + max_distance


def to_flat_indices(positions: Array, max_length: int | None = None) -> Array:
    """Converts positions within sentences to indices into the flattened padded batch.

    Args:
        positions: Zero-based positions, integer `[batch, count]`.
        max_length: The padded sentence length. The default is `count`.

    Returns:
        int64 `[batch, count]`.
    """
    return positions + np.arange(len(positions))[:, None] * (max_length or positions.shape[1])
