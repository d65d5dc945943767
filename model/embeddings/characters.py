"""Normalizes word forms and converts them to the inputs of the character CNN."""

from collections.abc import Sequence

import numpy as np
import regex

from combo_beam.corpus.arrays import Array, compute_segment_positions, lengths_to_offsets
from combo_beam.corpus.unicode import normalize_nfc

MAX_FORM_LENGTH = 30
UNKNOWN_CHARACTER_ID, WORD_BEGIN_ID, WORD_END_ID, FIRST_CHARACTER_ID = range(4)

_ASCII_PUNCTUATION_TABLE = str.maketrans(
    dict.fromkeys("\u2018\u2019\u201b\u02bc\u00b4", "'")
    | dict.fromkeys("\u201c\u201d\u201e\u201f", '"')
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2212", "-")
    | {"\u2014": "--", "\u2015": "--", "\u2026": "..."}
)
_INVISIBLE_CHARACTER = regex.compile(r"[\p{Cf}\p{Variation_Selector}]")


def normalize_punctuation(form: str) -> str:
    """Returns `form` with typographic quotes, dashes and ellipses replaced by their ASCII equivalents."""
    return form if form.isascii() else form.translate(_ASCII_PUNCTUATION_TABLE)


def normalize_form(form: str) -> str:
    """Returns `form` in NFC, with ASCII punctuation and without invisible characters.

    A form longer than `MAX_FORM_LENGTH` is truncated to that length by removing its middle.
    """
    if not form.isascii():
        form = normalize_punctuation(normalize_nfc(_INVISIBLE_CHARACTER.sub("", form) or form))
    half_length = MAX_FORM_LENGTH // 2
    return form if len(form) <= MAX_FORM_LENGTH else form[:half_length] + form[-half_length:]


def build_convolution_windows(lengths: Array, layer_count: int) -> Array:
    """Builds the gather indices of width-3 convolutions over sequences that are concatenated without padding.

    Args:
        lengths: Integer `[sequence_count]`, the length of each sequence. Their sum is `item_count`.
        layer_count: The number of layers. Their dilations are 1, 2, 4 and so on.

    Returns:
        int64 `[layer_count, item_count, 3]`, the indices of the left neighbor, the item and the right
        neighbor. A neighbor outside the item's sequence has the index `item_count`.
    """
    left_counts = compute_segment_positions(lengths)
    right_counts = np.repeat(lengths, lengths) - 1 - left_counts
    item_count = len(left_counts)
    indices = np.arange(item_count)
    dilations = 2 ** np.arange(layer_count)[:, None]
    windows = np.empty((layer_count, item_count, 3), np.int64)
    windows[:, :, 0] = np.where(left_counts >= dilations, indices - dilations, item_count)
    windows[:, :, 1] = indices
    windows[:, :, 2] = np.where(right_counts >= dilations, indices + dilations, item_count)
    return windows


class CharacterIndexer:
    """Converts normalized forms to the inputs of the character CNN.

    Args:
        characters: The character vocabulary.
        layer_count: The number of convolution layers.
    """

    def __init__(self, characters: str, layer_count: int) -> None:
        self._layer_count = layer_count
        code_points = to_code_points(characters)
        self._id_by_code_point = np.full(int(code_points.max(initial=0)) + 2, UNKNOWN_CHARACTER_ID, np.int64)
        self._id_by_code_point[code_points] = np.arange(len(code_points)) + FIRST_CHARACTER_ID

    def __call__(self, forms: Sequence[str]) -> tuple[Array, Array, Array]:
        """Concatenates `forms`, with a begin marker and an end marker around each.

        Returns:
            The character IDs (int64 `[character_count]`), their convolution windows (int64
            `[layer_count, character_count, 3]`) and the indices that max pooling gathers for each form
            (int64 `[len(forms), max_length]`).
        """
        lengths = np.fromiter(map(len, forms), np.int64, len(forms)) + 2
        offsets = lengths_to_offsets(lengths)
        character_ids = self._id_by_code_point.take(to_code_points(" " + "  ".join(forms) + " "), mode="clip")
        character_ids[offsets[:-1]] = WORD_BEGIN_ID
        character_ids[offsets[1:] - 1] = WORD_END_ID
        # Short forms are padded by repeating their last index, which does not affect max pooling.
        pooling_indices = offsets[:-1, None] + np.minimum(np.arange(lengths.max()), lengths[:, None] - 1)
        return character_ids, build_convolution_windows(lengths, self._layer_count), pooling_indices


def to_code_points(text: str) -> Array:
    """Returns the code points of `text` as a read-only uint32 array `[len(text)]`."""
    return np.frombuffer(text.encode("utf-32-le"), np.uint32)
