"""Validates the arguments of a training run and selects the model's features and targets."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from combo_beam.corpus.credentials import redact_secrets
from combo_beam.corpus.errors import UsageError
from combo_beam.corpus.io.discovery import read_treebank
from combo_beam.corpus.sentence_batch import SentenceBatch
from combo_beam.model.backends.devices import resolve_torch_device
from combo_beam.model.bundles.bundle import Bundle
from combo_beam.model.bundles.storage import load_bundle
from combo_beam.model.config import NetworkConfig
from combo_beam.model.inference.features import has_column, select_required_columns
from combo_beam.model.multilingual.language_heads import extract_language_bundle
from combo_beam.model.signature import (
    DEFAULT_FEATURES,
    TARGET_DEPENDENCIES,
    TARGETS,
    ModelSignature,
    make_signature,
)
from combo_beam.training.checkpoint import check_model_directory
from combo_beam.training.data.treebanks import Treebank, group_into_treebanks, infer_treebank_language
from combo_beam.training.data.validation import check_treebank, raise_validation_errors
from combo_beam.training.data.wals import read_typologies
from combo_beam.training.recipe import Recipe

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingRunConfig:
    """The validated recipe, data and limits of a training run."""

    recipe: Recipe
    treebanks: Sequence[Treebank]
    signature: ModelSignature
    output_directory: Path
    max_seconds: float | None
    base: Bundle | None
    """The model to fine-tune. Its network configuration and vectors replace the recipe's."""
    unsliced_base: Bundle | None
    """The source of the initial weights: `base`, or the multilingual model that it was extracted from."""
    device: str
    typologies: Sequence[dict[str, int]]
    """The WALS feature values of each treebank's language."""

    @classmethod
    def from_arguments(
        cls,
        recipe: Recipe,
        train: Sequence[str],
        dev: Sequence[str],
        output: str | Path,
        max_minutes: float | None,
        base: str | Path | None,
        device: str,
    ) -> Self:
        """Reads the treebanks and the base model, and returns the validated configuration.

        Args:
            recipe: The hyperparameters.
            train: The locations of the training CoNLL-U files.
            dev: The locations of the CoNLL-U files used for model selection.
            output: The local directory for the checkpoint and the model.
            max_minutes: The time limit, or None.
            base: The name or location of a model to fine-tune, or None.
            device: `auto`, `cpu`, `cuda` or `cuda:N`.

        Raises:
            UsageError: An argument or a sentence is invalid, or the data does not support the recipe.
        """
        if max_minutes is not None and max_minutes <= 0:
            raise UsageError(f"--max-minutes must be greater than 0, got {max_minutes:g}")
        if "://" in str(output):
            raise UsageError(
                f"--output must be a local directory, got {redact_secrets(str(output))!r}; "
                "copy the finished model to the URL afterwards"
            )
        device = resolve_torch_device(device)
        check_model_directory(Path(output))
        train_sentences = read_treebank(train)
        dev_sentences = read_treebank(dev)
        unsliced_base = load_bundle(str(base)) if base else None
        check_treebank([*train_sentences, *dev_sentences])
        treebanks = group_into_treebanks(train_sentences, dev_sentences, recipe)
        base_bundle = unsliced_base
        if base_bundle and base_bundle.is_multilingual and not recipe.multilingual:
            base_bundle = extract_language_bundle(base_bundle, infer_treebank_language(train_sentences))
        return cls(
            recipe=recipe,
            treebanks=treebanks,
            signature=validate_signature(recipe, treebanks, base_bundle),
            output_directory=Path(output),
            max_seconds=None if max_minutes is None else 60 * max_minutes,
            base=base_bundle,
            unsliced_base=unsliced_base,
            device=device,
            typologies=read_typologies(recipe.typology, treebanks),
        )


def validate_signature(recipe: Recipe, treebanks: Sequence[Treebank], base: Bundle | None) -> ModelSignature:
    """Selects the model's features and targets, and checks them against the data.

    Args:
        recipe: Supplies the requested features and targets.
        treebanks: The training and dev data.
        base: The model being fine-tuned, or None.

    Returns:
        The signature, without the targets that the training data does not annotate.

    Raises:
        UsageError: The recipe's options conflict, or the data lacks a required column.
    """
    signature = _select_signature(recipe, treebanks, base)
    config = base.config if base else recipe.network
    if recipe.multilingual:
        _check_multilingual_options(recipe, treebanks, signature, config)
    if config.grapher == "sequence" and "deps" in signature.targets and "upos" not in signature.targets:
        raise UsageError(
            'network.grapher = "sequence" needs the target upos to label arcs, '
            f"got targets={','.join(signature.targets)}"
        )
    if recipe.typology and config.grapher != "sequence":
        raise UsageError(
            f'only network.grapher = "sequence" reads a typology, got network.grapher = "{config.grapher}"'
        )
    for column in select_required_columns(signature.input_columns):
        sentences = [*treebanks[0].train, *treebanks[0].dev]
        message = f"{column} is a feature, but this sentence has no {column.upper()}"
        invalid_indices = np.flatnonzero(~has_column(SentenceBatch.from_pretokenized(sentences), column))
        raise_validation_errors([(sentences[index], message) for index in invalid_indices])
    return signature


def _check_multilingual_options(
    recipe: Recipe, treebanks: Sequence[Treebank], signature: ModelSignature, config: NetworkConfig
) -> None:
    if signature.input_columns or config.lemmatiser != "scripts" or recipe.label_smoothing:
        raise UsageError(
            "a multilingual model supports only the features char and word, network.lemmatiser=scripts "
            f"and label_smoothing=0, got features={','.join(signature.features)}, "
            f"network.lemmatiser={config.lemmatiser} and label_smoothing={recipe.label_smoothing:g}"
        )
    for treebank in treebanks:
        for column in {"upos", "head", "deprel"}.intersection(signature.targets):
            if not has_column(treebank.sentences, column).any():
                raise UsageError(
                    f"{treebank.train[0].origin.source} has no {column.upper()}; "
                    f"in multilingual training, every treebank must annotate the target {column}"
                )


def _select_signature(recipe: Recipe, treebanks: Sequence[Treebank], base: Bundle | None) -> ModelSignature:
    """Returns the signature. By default, the targets are all annotated columns that are not features."""
    default_features = base.signature.features if base else DEFAULT_FEATURES
    features = default_features if recipe.features is None else recipe.features
    if recipe.targets is not None:
        signature = make_signature(features, recipe.targets)
    else:
        signature = make_signature(features, [target for target in TARGETS if target not in features])
    if base and signature.features != base.signature.features:
        raise UsageError(
            f"fine-tuning cannot change the features: expected {','.join(base.signature.features)}, "
            f"got {','.join(signature.features)}"
        )

    annotated_columns = {
        column
        for column in TARGETS
        for treebank in treebanks
        if set(treebank.sentences.words[column].unique().to_pylist()) - {"_", None}
    }
    for column, (prerequisite, _) in TARGET_DEPENDENCIES.items():
        if prerequisite not in annotated_columns:
            annotated_columns.discard(column)
    for column in signature.input_columns:
        if column not in annotated_columns:
            raise UsageError(f"{column} cannot be a feature: the training data has no {column.upper()}")
    missing_targets = ", ".join(
        target.upper() for target in signature.targets if target not in annotated_columns
    )
    if not annotated_columns.intersection(signature.targets):
        raise UsageError(f"no target can be trained: the training data has no {missing_targets}")
    if missing_targets:
        _logger.warning(
            "The model will not predict %s, which the training data does not annotate.", missing_targets
        )
    return replace(
        signature, targets=tuple(target for target in signature.targets if target in annotated_columns)
    )
