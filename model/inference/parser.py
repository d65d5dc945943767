"""Runs the network over sentences that are already split into words."""

from dataclasses import replace
from typing import Any

import numpy as np

from combo_beam.corpus.arrays import Array
from combo_beam.corpus.sentence_batch import INT8_SCALE, SentenceBatch
from combo_beam.model.backends.base import Backend, EncodeFunction
from combo_beam.model.backends.oom_retry import run_with_oom_retry
from combo_beam.model.batching import (
    build_padded_indices,
    compute_distance_classes,
    iter_batches_by_length,
    to_flat_indices,
)
from combo_beam.model.bundles.bundle import Bundle
from combo_beam.model.embeddings.form_cache import FormVectorCache
from combo_beam.model.enhanced.decoders import make_graph_decoder
from combo_beam.model.enhanced.label_templates import DepsWriter
from combo_beam.model.enhanced.trees import ROOT
from combo_beam.model.inference.features import InputFeatures
from combo_beam.model.inference.mst import compute_head_probabilities, decode_trees
from combo_beam.model.inference.postprocessing import ColumnBuilder
from combo_beam.model.lemmatization.character_codec import LemmaCharacterCodec
from combo_beam.model.lemmatization.lemmatizer import Lemmatizer
from combo_beam.model.signature import AnnotationOptions


class Parser:
    """Predicts the columns and vectors of tokenized sentences.

    Args:
        bundle: A monolingual model, or one language of a multilingual model.
        backend: Runs the model's stages.
        form_cache: Computes the vectors of word forms.
        encode: The model's transformer, or None if it has none.
        options: The outputs to produce. The model must predict all of `options.targets`.
    """

    def __init__(
        self,
        bundle: Bundle,
        backend: Backend,
        form_cache: FormVectorCache,
        encode: EncodeFunction | None,
        options: AnnotationOptions,
    ) -> None:
        self._bundle = bundle
        self._backend = backend
        self._form_cache = form_cache
        self._encode = encode
        self.options = options
        config = bundle.config
        self._stages = set(options.targets)
        if "lemma" in self._stages and config.lemmatiser == "scripts":
            # The lemma dictionary is keyed by UPOS and XPOS.
            self._stages |= {"upos", "xpos"}.intersection(bundle.signature.targets)
        self._graph_decoder = make_graph_decoder(bundle, backend) if "deps" in self._stages else None
        if self._graph_decoder and config.grapher == "sequence":
            self._stages.add("upos")
        self._lemma_codec = LemmaCharacterCodec(bundle.vocabulary.characters, len(config.lemma_filters))
        self._column_builder = ColumnBuilder(
            bundle=bundle,
            targets=options.targets,
            deps_writer=DepsWriter(bundle.vocabulary) if self._graph_decoder else None,
            lemmatizer=Lemmatizer(bundle.vocabulary),
        )

    def __call__(self, sentences: SentenceBatch) -> SentenceBatch:
        """Returns `sentences` with the predicted columns and vectors. Confidences are not yet calibrated.

        Raises:
            BadRecordError: A sentence lacks an input column of the model.
            FloatingPointError: The network's scores are NaN or out of range.
        """
        features = InputFeatures(sentences, self._bundle, self._backend, self._form_cache, self._encode)
        predictions: dict[str, Array] = {}
        arcs: list[Array] = []

        def predict_batch(sentence_indices: Array) -> None:
            padded_indices, mask, lengths = build_padded_indices(sentences.offsets, sentence_indices)
            inputs, contextual_vectors = features.build_batch(padded_indices, mask)
            (states,) = self._backend.run_stage("encoder", inputs, lengths)
            word_indices = padded_indices[mask]
            flat_indices = np.flatnonzero(mask)
            padded_predictions = self._predict_tags(states) | self._predict_trees(states, lengths)
            batch_predictions = {
                name: values.reshape(mask.size, *values.shape[2:])[flat_indices]
                for name, values in padded_predictions.items()
            }
            if "lemma" in self._stages and "lemma" not in batch_predictions:
                forms = features.get_forms(word_indices)
                batch_predictions["lemma"] = self._predict_character_lemmas(states, forms, flat_indices)
            if contextual_vectors is not None and "word" in self.options.vectors:
                batch_predictions["word_vector"] = contextual_vectors
            if self._graph_decoder:
                batch_arcs = self._graph_decoder(states, batch_predictions, lengths, flat_indices)
                # Converts the dependents and heads from indices within the batch to indices into all words.
                batch_arcs[:2] = np.append(word_indices, ROOT)[batch_arcs[:2]]
                arcs.append(batch_arcs)
            for name, values in batch_predictions.items():
                if name not in predictions:
                    predictions[name] = np.empty((len(sentences.words), *values.shape[1:]), values.dtype)
                predictions[name][word_indices] = values

        for sentence_indices in iter_batches_by_length(sentences.lengths, self._backend.max_batch_words):
            run_with_oom_retry(self._backend, predict_batch, sentence_indices)
        if "word" in self.options.vectors and not self._encode:
            predictions["word_vector"] = features.compute_static_vectors()
        annotated = self._column_builder(sentences, features, predictions, arcs)
        return replace(
            annotated, vectors={name: predictions[f"{name}_vector"] for name in self.options.vectors}
        )

    def _predict_tags(self, states: Any) -> dict[str, Array]:
        """Returns the class indices and vectors of the taggers, each `[batch, max_length, ...]`."""
        tagger_stages = ["upos", "xpos", "feats"]
        if self._bundle.config.lemmatiser == "scripts":
            tagger_stages.append("lemma")
        predictions = {}
        for stage in self._stages.intersection(tagger_stages):
            classes, *vectors = map(self._backend.fetch_output, self._backend.run_stage(stage, states))
            predictions[stage] = classes.astype(np.int16) if stage == "feats" else classes
            if stage in self.options.vectors:
                predictions[f"{stage}_vector"] = self._quantize_unless_exact(vectors[0])
        return predictions

    def _predict_trees(self, states: Any, lengths: Array) -> dict[str, Array]:
        """Returns CoNLL-U heads, confidences, labels and label vectors, each `[batch, max_length, ...]`."""
        if "head" not in self._stages:
            return {}
        backend = self._backend
        config = self._bundle.config
        distance_classes = compute_distance_classes(states.shape[1], config.max_distance)
        scores = backend.fetch_output(backend.run_stage("head", states, distance_classes)[0])
        heads, confidence = decode_trees(scores, lengths)
        is_root = heads == np.arange(heads.shape[1])
        predictions = {"head": np.where(is_root, 0, heads + 1).astype(np.int32), "confidence": confidence}
        if "deprel" in self._stages:
            if config.labeller == "best_head":
                head_input = to_flat_indices(heads)
            else:
                head_input = compute_head_probabilities(scores, lengths)
            outputs = backend.run_stage("deprel", states, head_input)
            labels, label_probabilities, vectors = map(backend.fetch_output, outputs)
            predictions["deprel"] = np.where(is_root, 0, labels)
            predictions["confidence"] = confidence * np.where(is_root, 1, label_probabilities)
            if "deprel" in self.options.vectors:
                predictions["deprel_vector"] = self._quantize_unless_exact(vectors)
        return predictions

    def _quantize_unless_exact(self, vectors: Array) -> Array:
        return vectors if self.options.exact_vectors else np.rint(vectors * INT8_SCALE).astype(np.int8)

    def _predict_character_lemmas(self, states: Any, forms: list[str], flat_indices: Array) -> Array:
        """Returns the lemma strings of `forms`, as an object array `[len(forms)]`."""
        (classes,) = self._backend.run_stage(
            "lemma", states, *self._lemma_codec.build_inputs(forms, flat_indices)
        )
        return np.array(self._lemma_codec.decode_lemmas(forms, self._backend.fetch_output(classes)), object)
