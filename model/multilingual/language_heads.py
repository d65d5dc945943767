"""Restricts a multilingual model's output layers to one language's classes, and runs them."""

from dataclasses import replace
from typing import Any

import numpy as np

from combo_beam.corpus.arrays import Array
from combo_beam.model.backends.base import Backend
from combo_beam.model.bundles.bundle import Bundle
from combo_beam.model.config import MASKED_LOGIT
from combo_beam.model.multilingual.language_id import UNKNOWN_LANGUAGE
from combo_beam.model.vocabulary import Vocabulary, find_layer_rows, get_layer_symbols

LANGUAGE_SPECIFIC_STAGES = ("upos", "xpos", "feats", "lemma", "deprel", "deps")
_SEQUENCE_STAGES = ("sequence_start", "sequence")
"""A network has these stages only if it predicts DEPS."""


def extract_language_bundle(bundle: Bundle, language: str) -> Bundle:
    """Extracts a monolingual bundle from a multilingual one.

    Args:
        bundle: A multilingual bundle.
        language: A normalized language code. A language that the model was not trained on gets the classes
            that are common to many training languages.

    Returns:
        A bundle with only the targets and the output rows of that language.
    """
    vocabulary = align_vocabulary(
        bundle.language_vocabularies.get(language) or bundle.language_vocabularies[UNKNOWN_LANGUAGE],
        bundle.vocabulary,
    )
    has_training_data = {
        "xpos": bool(vocabulary.xpos),
        "feats": any(vocabulary.feats.values()),
        "lemma": bool(vocabulary.lemmas),
        "deps": bool(vocabulary.tree_paths),
    }
    targets = tuple(target for target in bundle.signature.targets if has_training_data.get(target, True))
    layer_rows = find_layer_rows(bundle.vocabulary, vocabulary)
    layer_rows["deprel.not_root"] = layer_rows["deprel.output"]
    weights = {}
    for name, values in bundle.weights.items():
        stage = name.partition(".")[0]
        target = "deps" if stage in _SEQUENCE_STAGES else stage
        if target in targets or target not in LANGUAGE_SPECIFIC_STAGES:
            layer = name.rpartition(".")[0]
            weights[name] = values[layer_rows.get(name, layer_rows.get(layer, slice(None)))]
    if "feats" in targets:
        is_padding = np.array([symbol is None for symbol in get_layer_symbols(vocabulary)["feats.output"]])
        logit_mask = is_padding.reshape(len(vocabulary.feats), -1) * MASKED_LOGIT
        weights["feats.absent"] = logit_mask.astype(np.float16)
    return replace(
        bundle,
        signature=replace(bundle.signature, targets=targets),
        vocabulary=vocabulary,
        weights=weights,
        language_vocabularies={},
    )


def align_vocabulary(language_vocabulary: Vocabulary, shared_vocabulary: Vocabulary) -> Vocabulary:
    """Returns `language_vocabulary` with the characters and FEATS categories of `shared_vocabulary`.

    The layout of the shared layers depends on both.
    """
    feats = {category: language_vocabulary.feats.get(category, []) for category in shared_vocabulary.feats}
    return replace(language_vocabulary, characters=shared_vocabulary.characters, feats=feats)


class LanguageBackend:
    """A `Backend` for one language of a multilingual model.

    Args:
        shared_backend: Runs the stages that all languages share, so that those are in memory only once.
        head_backend: Runs the language's `LANGUAGE_SPECIFIC_STAGES`.
    """

    def __init__(self, shared_backend: Backend, head_backend: Backend) -> None:
        self._shared_backend = shared_backend
        self._head_backend = head_backend
        self.max_batch_words = shared_backend.max_batch_words
        self.oom_error_types = shared_backend.oom_error_types

    def run_stage(self, stage: str, *inputs: Any) -> tuple[Any, ...]:
        backend = self._head_backend if stage in LANGUAGE_SPECIFIC_STAGES else self._shared_backend
        return backend.run_stage(stage, *inputs)

    def fetch_output(self, output: Any) -> Array:
        return self._shared_backend.fetch_output(output)
