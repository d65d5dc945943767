"""Fits and measures the calibration of arc confidence."""

from typing import Any

import numpy as np

from combo_beam.corpus.arrays import Array
from combo_beam.model.confidence import CONFIDENCE_SCALE, PlattParameters, compute_log_odds

INITIAL_PLATT_PARAMETERS = PlattParameters(0.5, 0.0)
"""The slope is low enough that the highest confidences stay distinct after rounding."""

_NEWTON_ITERATIONS = 30
_BIN_COUNT = 15
_THRESHOLDS = (0.0, 0.5, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99)


def fit_platt_parameters(
    current_parameters: PlattParameters, confidence: Array, is_correct: Array
) -> PlattParameters:
    """Fits Platt scaling by Newton's method.

    Args:
        current_parameters: The parameters with which `confidence` was computed.
        confidence: The confidence of each word (float `[words]`).
        is_correct: Whether each word's head and relation match the gold data (bool `[words]`).

    Returns:
        The parameters that replace `current_parameters`, rounded to four decimals.
    """
    inputs = np.stack([compute_log_odds(confidence, 0.5 / CONFIDENCE_SCALE), np.ones(len(is_correct))], 1)
    # Smoothed labels and an L2 penalty toward the identity prevent overconfidence on a dev set that is
    # small or has no errors.
    labels = np.where(is_correct, 1 - 1 / (is_correct.sum() + 2), 1 / ((~is_correct).sum() + 2))
    identity_weights = np.array(PlattParameters())
    weights = np.zeros(2)
    for _ in range(_NEWTON_ITERATIONS):
        probabilities = 1 / (1 + np.exp(-inputs @ weights))
        hessian = (inputs.T * probabilities * (1 - probabilities)) @ inputs + np.eye(2)
        gradient = inputs.T @ (probabilities - labels) + weights - identity_weights
        weights -= np.linalg.solve(hessian, gradient)
    slope, intercept = weights.tolist()
    return PlattParameters(
        slope=round(slope * current_parameters.slope, 4),
        intercept=round(slope * current_parameters.intercept + intercept, 4),
    )


def compute_calibration_metrics(confidence: Array, is_correct: Array) -> dict[str, Any]:
    """Measures how well confidence predicts correctness.

    Args:
        confidence: The confidence of each word (float `[words]`).
        is_correct: Whether each word's head and relation match the gold data (bool `[words]`).

    Returns:
        `ECE`, the expected calibration error, and `by_confidence`, which maps each threshold to the coverage
        (`kept`) and the `LAS` of the words that reach it. All values are percentages. A threshold that no
        word reaches is omitted.
    """
    bin_indices = np.minimum(confidence * _BIN_COUNT, _BIN_COUNT - 1).astype(int)
    calibration_error = np.abs(np.bincount(bin_indices, confidence - is_correct)).sum() / len(is_correct)
    metrics_by_threshold = {}
    for threshold in _THRESHOLDS:
        selected = is_correct[confidence >= np.float32(threshold)]
        if len(selected):
            metrics_by_threshold[f"{threshold:.2f}"] = {
                "kept": round(100 * len(selected) / len(is_correct), 2),
                "LAS": round(100 * float(selected.mean()), 2),
            }
    return {"ECE": round(100 * float(calibration_error), 2), "by_confidence": metrics_by_threshold}
