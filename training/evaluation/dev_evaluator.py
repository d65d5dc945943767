"""Scores a model during training on the dev data of each treebank."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np

from combo_beam.model.annotator import Annotator
from combo_beam.model.confidence import PlattParameters, get_confidence
from combo_beam.training.data.treebanks import Treebank
from combo_beam.training.evaluation.calibration import INITIAL_PLATT_PARAMETERS, fit_platt_parameters
from combo_beam.training.evaluation.scorer import Scorer


class DevEvaluator:
    """Evaluates models on those of `treebanks` that have dev data."""

    def __init__(self, treebanks: Sequence[Treebank]) -> None:
        self._scorers = [(treebank.language, Scorer(treebank.dev)) for treebank in treebanks if treebank.dev]

    def __call__(self, annotator: Annotator, raw: bool) -> tuple[dict[str, float], PlattParameters]:
        """Annotates and scores the dev data.

        Args:
            annotator: The model, calibrated with `INITIAL_PLATT_PARAMETERS`.
            raw: Whether to annotate the raw text instead of the gold tokens.

        Returns:
            The mean of each metric over the treebanks that have it, and the Platt parameters fitted to all
            dev words. These are the identity if there are no arcs to score.

        Raises:
            UsageError: The dev data cannot be annotated or scored.
        """
        scores_by_metric: dict[str, list[float]] = {}
        confidences = []
        correct_masks = []
        for language, scorer in self._scorers:
            system = scorer.annotate_gold_input(annotator.for_language(language), raw)
            for metric, score in scorer.compute_scores(system).items():
                scores_by_metric.setdefault(metric, []).append(score)
            if "head" in annotator.signature.targets and scorer.can_score_arcs(system):
                confidences.append(get_confidence(system))
                correct_masks.append(scorer.compute_correct_arc_mask(system))
        mean_scores = {metric: round(fmean(scores), 2) for metric, scores in scores_by_metric.items()}
        if not correct_masks:
            return mean_scores, PlattParameters()
        return mean_scores, fit_platt_parameters(
            INITIAL_PLATT_PARAMETERS, np.concatenate(confidences), np.concatenate(correct_masks)
        )
