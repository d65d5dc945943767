"""Encodes a language's word-order features from the World Atlas of Language Structures (WALS)."""

from collections.abc import Mapping

import numpy as np

from combo_beam.corpus.arrays import Array

# Chapters 95 to 97 only combine others, and a chapter's later features refine its first.
WORD_ORDER_FEATURES = tuple(f"{chapter}A" for chapter in (*range(81, 95), 143, 144))
MAX_FEATURE_VALUES = 21
TYPOLOGY_SIZE = len(WORD_ORDER_FEATURES) * (1 + MAX_FEATURE_VALUES)
_UNKNOWN_VALUE = 0


def build_typology_vector(values: Mapping[str, int]) -> Array:
    """Encodes each of `WORD_ORDER_FEATURES` as one-hot, because WALS values are categorical.

    Args:
        values: The WALS value number of each known feature.

    Returns:
        float32 `[TYPOLOGY_SIZE]`.
    """
    value_ids = [values.get(feature, _UNKNOWN_VALUE) for feature in WORD_ORDER_FEATURES]
    return np.eye(1 + MAX_FEATURE_VALUES, dtype=np.float32)[value_ids].ravel()
