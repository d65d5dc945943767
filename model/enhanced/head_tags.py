"""Encodes an unlabeled enhanced graph as a tag sequence: for each word, BEGIN_TAG and one tag per head.

A head's tag is its signed offset from the word, negative to the left. The root word is its own head.
"""

from collections.abc import Sequence

import numpy as np

from combo_beam.corpus.arrays import Array
from combo_beam.model.batching import to_flat_indices

ROOT_TAG, BEGIN_TAG, END_TAG = 0, 1 << 20, 1 << 21
NEXT_WORD_CLASS = 0
"""The decoder's class for both BEGIN_TAG and END_TAG, which the word count disambiguates. Head `i` has class
`i + 1`."""


def encode_head_tags(heads: Sequence[Sequence[int]]) -> list[int]:
    """Returns the tag sequence of a graph, where `heads[i]` lists the zero-based heads of word `i`."""
    tags = []
    for word, word_heads in enumerate(heads):
        tags.append(BEGIN_TAG)
        tags.extend(head - word for head in word_heads)
    return [*tags, END_TAG]


def decode_head_tags(tags: Sequence[int]) -> list[list[int]]:
    """Returns the zero-based heads of each word in `tags`. This is the inverse of `encode_head_tags`."""
    heads: list[list[int]] = []
    for tag in tags[:-1]:
        if tag == BEGIN_TAG:
            heads.append([])
        else:
            heads[-1].append(len(heads) - 1 + tag)
    return heads


def tags_to_classes(tags: Array, words: Array) -> Array:
    """Returns the decoder classes of `tags`, given their word indices `words` (integer, same shape)."""
    return np.where(tags >= BEGIN_TAG, NEXT_WORD_CLASS, words + tags + 1)


def classes_to_tags(classes: Array, words: Array) -> Array:
    """Returns the tags of the decoder `classes`, given their word indices `words` (integer, same shape)."""
    return np.where(classes == NEXT_WORD_CLASS, BEGIN_TAG, classes - 1 - words)


def build_decoder_inputs(tags: Array, words: Array, max_length: int, max_distance: int) -> tuple[Array, ...]:
    """Builds the per-step inputs of the `sequence` stage.

    Args:
        tags: int64 `[batch, step_count]`, the input tag of each step.
        words: int64 `[batch, step_count]`, the index of the word that each tag belongs to.
        max_length: The padded sentence length.
        max_distance: The magnitude to which distances are clipped.

    Returns:
        The flat index of each word in the padded batch, the flat index of its head and the tag's embedding
        index (each int64 `[batch, step_count]`), and the distance class of every word from the current one
        (int64 `[batch, step_count, max_length]`).
    """
    words = words.clip(max=max_length - 1)
    is_boundary = tags >= BEGIN_TAG
    heads = np.where(is_boundary, words, words + tags).clip(0, max_length - 1)
    distances = np.arange(max_length) - words[..., None]
    return (
        to_flat_indices(words, max_length),
        to_flat_indices(heads, max_length),
        np.where(is_boundary, 2 * max_distance + 1, tags.clip(-max_distance, max_distance) + max_distance),
        distances.clip(-max_distance, max_distance) + max_distance,
    )
