"""Static word vectors, computed as the mean of a word's subword embeddings."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from tokenizers import Tokenizer

from combo_beam.corpus.arrays import Array, lengths_to_offsets

STATIC_TABLE_SCALE = 32


def quantize_table(table: Array) -> Array:
    """Quantizes `table` (float `[vocabulary_size, size]`, in standard deviations) and returns it as int8."""
    return np.rint(table * STATIC_TABLE_SCALE).clip(-127, 127).astype(np.int8)


@dataclass(frozen=True)
class StaticVectors:
    """A subword tokenizer and its embedding table.

    Attributes:
        tokenizer: Maps a form to rows of `table`.
        table: int8 `[vocabulary_size, size]`. One standard deviation is `STATIC_TABLE_SCALE` levels.
    """

    tokenizer: Tokenizer
    table: Array

    @property
    def size(self) -> int:
        return self.table.shape[1]

    def tokenize_forms(self, forms: Sequence[str]) -> tuple[Array, Array]:
        """Tokenizes the normalized `forms`.

        Returns:
            The concatenated subword IDs (int64 `[subword_count]`) and the offset of each form in them
            (int64 `[len(forms) + 1]`).
        """
        encode = self.tokenizer.encode
        token_ids = [encode(form, add_special_tokens=False).ids for form in forms]
        offsets = lengths_to_offsets(list(map(len, token_ids)))
        return np.fromiter(chain.from_iterable(token_ids), np.int64, offsets[-1]), offsets

    def __call__(self, forms: Sequence[str]) -> Array:
        """Returns float32 `[len(forms), size]` for the normalized `forms`. A form with no subword is zero."""
        token_ids, offsets = self.tokenize_forms(forms)
        subword_counts = np.diff(offsets)
        sums = np.zeros((len(subword_counts), self.table.shape[1]), np.float32)
        for position in range(subword_counts.max(initial=0)):
            form_indices = np.flatnonzero(subword_counts > position)
            sums[form_indices] += self.table[token_ids[offsets[form_indices] + position]]
        return sums / (np.maximum(subword_counts, 1).astype(np.float32)[:, None] * STATIC_TABLE_SCALE)
