"""A disk cache of a frozen transformer's output, so that each sentence is encoded only once."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from combo_beam.corpus.arrays import Array, lengths_to_offsets
from combo_beam.model.backends.base import EncodeFunction
from combo_beam.training.checkpoint import VECTOR_CACHE_FILE_NAME


class EncoderOutputCache:
    """Memoizes word vectors by sentence in a float16 memory map, which survives an interruption.

    Args:
        encode: Computes the word vectors of the sentences that are not cached.
        vector_size: The size of a word vector.
    """

    def __init__(self, encode: EncodeFunction, vector_size: int) -> None:
        self._encode = encode
        self._vector_size = vector_size
        self._row_slices: dict[tuple[str, ...], slice] = {}

    def open_cache_file(self, directory: Path, sentences: Sequence[Sequence[str]]) -> None:
        """Creates or reopens the cache file. Nothing is cached before this call.

        Args:
            directory: The directory of the cache file.
            sentences: The word forms of every sentence to cache, in the same order when a run is resumed.
        """
        keys = list(dict.fromkeys(map(tuple, sentences)))
        offsets = lengths_to_offsets(list(map(len, keys))).tolist()
        self._row_slices = {key: slice(offsets[index], offsets[index + 1]) for index, key in enumerate(keys)}
        # The extra last column marks a row as filled.
        shape = (offsets[-1], self._vector_size + 1)
        path = directory / VECTOR_CACHE_FILE_NAME
        with path.open("ab") as file:
            file.truncate(np.dtype(np.float16).itemsize * shape[0] * shape[1])
        self._table = np.memmap(path, np.float16, "r+", shape=shape)

    def encode(self, sentences: Sequence[Sequence[str]], batch_tokens: int) -> Array:
        """Returns the word vectors of `sentences`, computing and storing those that are not yet cached.

        Args:
            sentences: The word forms of each sentence.
            batch_tokens: The size of an encoder batch, in subword tokens.

        Returns:
            Float32 `[words, vector_size]`, rounded to float16 precision whether it was cached or not.
        """
        keys = list(map(tuple, sentences))
        vectors_by_key = {}
        for key in keys:
            rows = self._row_slices.get(key)
            if rows is not None and self._table[rows, -1].all():
                vectors_by_key[key] = self._table[rows, :-1]
        missing_keys = [key for key in dict.fromkeys(keys) if key not in vectors_by_key]
        if missing_keys:
            vectors = self._encode(missing_keys, batch_tokens).astype(np.float16)
            split_indices = np.cumsum(list(map(len, missing_keys)))[:-1]
            for key, sentence_vectors in zip(missing_keys, np.split(vectors, split_indices), strict=True):
                vectors_by_key[key] = sentence_vectors
                if key in self._row_slices:
                    self._table[self._row_slices[key], :-1] = sentence_vectors
                    self._table[self._row_slices[key], -1] = 1
        return np.concatenate([vectors_by_key[key] for key in keys], dtype=np.float32)
