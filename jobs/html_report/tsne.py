"""Projects a sample of word vectors to two dimensions with a simplified t-SNE."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from combo_beam.corpus.arrays import Array

_MAX_WORDS = 600
_MAX_LABELS = 12
_MAX_NEIGHBORS = 25
_ITERATION_COUNT = 250


class LabelCluster(NamedTuple):
    """The projected words of one label, and their median position."""

    label: str
    center: list[float]
    points: list[tuple[float, float, str]]
    """The x and y coordinates in [0, 1] and the form of each word."""


TsneProjection = list[LabelCluster]


def project_vectors(
    vectors: Array, labels: Sequence[str], label_ids: Array, forms: pa.Array, rng: np.random.Generator
) -> TsneProjection:
    """Projects up to 50 randomly chosen words of each of the 12 most frequent labels.

    Args:
        vectors: Float32 or int8 `[word_count, size]`.
        labels: The distinct labels.
        label_ids: Integer `[word_count]` indices into `labels`.
        forms: The form of each word.
        rng: Selects the words and their initial positions.

    Returns:
        One cluster for each label, most frequent first.
    """
    top_label_ids = np.argsort(-np.bincount(label_ids), kind="stable")[:_MAX_LABELS]
    index_groups = [
        rng.permutation(np.flatnonzero(label_ids == label_id))[: _MAX_WORDS // _MAX_LABELS]
        for label_id in top_label_ids
    ]
    coordinates = _compute_embedding(vectors[np.concatenate(index_groups)].astype(np.float32), rng)
    coordinates = (coordinates - coordinates.min(0)) / np.maximum(np.ptp(coordinates, axis=0), 1e-9)
    coordinate_groups = np.split(coordinates, np.cumsum(list(map(len, index_groups)))[:-1])
    return [
        LabelCluster(
            labels[label_id],
            np.median(points, 0).tolist(),
            [
                (x, y, form)
                for (x, y), form in zip(points.tolist(), forms.take(word_indices).to_pylist(), strict=True)
            ],
        )
        for label_id, word_indices, points in zip(top_label_ids, index_groups, coordinate_groups, strict=True)
    ]


def _compute_embedding(vectors: Array, rng: np.random.Generator) -> Array:
    """Returns float32 `[count, 2]` coordinates for float32 `[count, size]` `vectors`.

    This is a simplified t-SNE (van der Maaten and Hinton 2008). The input affinities are uniform over the
    nearest neighbors of each word, instead of Gaussians calibrated to a perplexity, and the optimizer has
    fixed momentum and no adaptive gains.
    """
    count = len(vectors)
    distances = _compute_squared_distances(vectors) + np.diag(np.full(count, np.inf, np.float32))
    adjacency = np.zeros((count, count), np.float32)
    np.put_along_axis(adjacency, np.argsort(distances)[:, : max(min(_MAX_NEIGHBORS, count // 4), 1)], 1, 1)
    affinities = (adjacency + adjacency.T) / (2 * adjacency.sum())
    coordinates = rng.normal(0, 0.01, (count, 2)).astype(np.float32)
    velocity = np.zeros_like(coordinates)
    for iteration in range(_ITERATION_COUNT):
        kernel = 1 / (1 + _compute_squared_distances(coordinates))
        exaggeration = 4 if iteration < _ITERATION_COUNT // 4 else 1
        forces = (exaggeration * affinities - kernel / kernel.sum()) * kernel
        velocity = 0.8 * velocity + count / 4 * (
            forces @ coordinates - forces.sum(1, keepdims=True) * coordinates
        )
        coordinates += velocity
    return coordinates


def _compute_squared_distances(rows: Array) -> Array:
    squared_norms = (rows * rows).sum(1)
    return np.maximum(squared_norms[:, None] + squared_norms - 2 * rows @ rows.T, 0)
