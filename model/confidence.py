"""Calibrates and stores confidence: the probability that a word's head and label are both correct."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from combo_beam.corpus.arrays import Array, concat_strings, to_string_array
from combo_beam.corpus.sentence_batch import SentenceBatch

CONFIDENCE_SCALE = 1000
"""Confidences are rounded to multiples of `1 / CONFIDENCE_SCALE`."""
_MISC_KEY = "Confidence="


class PlattParameters(NamedTuple):
    """The linear map from the network's log odds to calibrated log odds."""

    slope: float = 1.0
    intercept: float = 0.0


class Calibration(NamedTuple):
    """The Platt scaling parameters for each kind of input."""

    pretokenized: PlattParameters = PlattParameters()
    raw_text: PlattParameters = PlattParameters()
    """These give lower confidences, since they include segmentation errors."""


def compute_log_odds(probabilities: Array, epsilon: float) -> Array:
    """Returns the float64 log odds of `probabilities` (any shape), clipped to `[epsilon, 1 - epsilon]`."""
    probabilities = probabilities.astype(np.float64).clip(epsilon, 1 - epsilon)
    return np.log(probabilities / (1 - probabilities))


def calibrate_confidence(
    sentences: SentenceBatch, calibration: Calibration, is_raw_text: Array
) -> SentenceBatch:
    """Applies Platt scaling to the confidence column.

    Args:
        sentences: Sentences whose confidence column contains the network's probabilities.
        calibration: The model's Platt scaling parameters.
        is_raw_text: Bool `[sentence_count]`, True for the sentences that the segmenter produced.

    Returns:
        `sentences` with calibrated confidences, rounded to three decimals.
    """
    parameters = np.array(calibration)
    slopes, intercepts = parameters[np.repeat(is_raw_text.astype(int), sentences.lengths)].T
    odds = np.exp(slopes * compute_log_odds(sentences.words["confidence"].to_numpy(), 1e-6) + intercepts)
    return sentences.with_word_columns({"confidence": pa.array((odds / (1 + odds)).round(3), pa.float32())})


def add_confidence_to_misc(sentences: SentenceBatch) -> SentenceBatch:
    """Returns `sentences` with a `Confidence=` entry first in MISC, which replaces any existing one."""
    quantized = np.rint(sentences.words["confidence"].to_numpy() * CONFIDENCE_SCALE).astype(int)
    entry_table = to_string_array(
        [f"{_MISC_KEY}{level / CONFIDENCE_SCALE:.3f}" for level in range(CONFIDENCE_SCALE + 1)]
    )
    other_entries = pc.replace_substring_regex(
        concat_strings("|", sentences.words["misc"]), rf"^\|_$|\|{_MISC_KEY}[^|]*", ""
    )
    return sentences.with_word_columns({"misc": concat_strings(entry_table.take(quantized), other_entries)})


def get_confidence(sentences: SentenceBatch) -> Array:
    """Returns float32 `[word_count]`: the confidence column of `sentences`, or else MISC's value, or NaN."""
    matches = pc.extract_regex(
        sentences.words["misc"], rf"(?:^|\|){_MISC_KEY}(?P<value>[01](?:\.\d+)?)(?:\||$)"
    )
    misc_confidence = pc.struct_field(matches, "value").cast(pa.float32())
    return pc.coalesce(sentences.words["confidence"], misc_confidence).to_numpy(zero_copy_only=False)
