"""The tree-path decoder and the seq2seq decoder of enhanced graphs, behind one interface."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from combo_beam.corpus.arrays import Array, lengths_to_offsets
from combo_beam.model.backends.base import Backend
from combo_beam.model.batching import to_flat_indices
from combo_beam.model.bundles.bundle import Bundle
from combo_beam.model.enhanced.beam_search import run_beam_search
from combo_beam.model.enhanced.head_tags import build_decoder_inputs, decode_head_tags
from combo_beam.model.enhanced.label_templates import compute_template_log_priors
from combo_beam.model.enhanced.path_decoder import PathDecoder
from combo_beam.model.enhanced.trees import ROOT, TreeBatch, to_flat_heads
from combo_beam.model.enhanced.typology import build_typology_vector

_SPAN_EDGE_WORDS = 6
"""The label classifier reads this many words at each end of a long span."""


class EnhancedGraphDecoder(Protocol):
    """Predicts the enhanced arcs of a batch of sentences."""

    def __call__(
        self, states: Any, predictions: Mapping[str, Array], lengths: Array, flat_indices: Array
    ) -> Array:
        """Decodes the graphs.

        Args:
            states: The backend's encoder output, `[batch, max_length, state_size]`.
            predictions: Integer `[word_count]` for each column, such as "head", "deprel" and "upos".
            lengths: Integer `[batch]`, the word count of each sentence.
            flat_indices: Integer `[word_count]`, the flat index of each word in the padded batch.

        Returns:
            int64 `[3, arc_count]`: the word index, the head index or ROOT, and the template ID of each arc.
        """


def make_graph_decoder(bundle: Bundle, backend: Backend) -> EnhancedGraphDecoder:
    """Returns the decoder that `bundle.config.grapher` selects, which runs its stages on `backend`."""
    decoder_class = _PathGraphDecoder if bundle.config.grapher == "routes" else _Seq2SeqGraphDecoder
    return decoder_class(bundle, backend)


class _PathGraphDecoder:
    def __init__(self, bundle: Bundle, backend: Backend) -> None:
        self._backend = backend
        self._path_decoder = PathDecoder(bundle.vocabulary)
        self._label_names = bundle.vocabulary.deprel

    def __call__(
        self, states: Any, predictions: Mapping[str, Array], lengths: Array, flat_indices: Array
    ) -> Array:
        def score_arcs(words: Array, heads: Array, path_ids: Array) -> Array:
            endpoints = flat_indices[words], flat_indices[np.where(heads == ROOT, words, heads)]
            return self._backend.fetch_output(
                self._backend.run_stage("deps", states, *endpoints, path_ids)[0]
            )

        trees = TreeBatch(
            to_flat_heads(predictions["head"], lengths), predictions["deprel"], self._label_names
        )
        return self._path_decoder.decode_graphs(trees, score_arcs)


class _Seq2SeqGraphDecoder:
    def __init__(self, bundle: Bundle, backend: Backend) -> None:
        self._backend = backend
        self._config = bundle.config
        self._log_priors = compute_template_log_priors(bundle.vocabulary)
        self._typology = build_typology_vector(bundle.vocabulary.typology)

    def __call__(
        self, states: Any, predictions: Mapping[str, Array], lengths: Array, flat_indices: Array
    ) -> Array:
        tag_sequences = self._search_head_tags(states, lengths)
        arcs = [
            (offset + word, offset + head)
            for offset, tags in zip(lengths_to_offsets(lengths).tolist(), tag_sequences, strict=False)
            for word, word_heads in enumerate(decode_head_tags(tags))
            for head in word_heads
        ]
        words, heads = np.array(arcs).T
        upos = np.zeros(states.shape[:2], np.int64)
        upos.ravel()[flat_indices] = predictions["upos"]
        span_inputs = build_span_inputs(flat_indices[words], flat_indices[heads], self._config.max_distance)
        scores = self._backend.fetch_output(self._backend.run_stage("deps", states, upos, *span_inputs)[0])
        is_root = heads == words
        template_ids = (scores + self._log_priors[is_root.astype(int)]).argmax(1)
        return np.stack([words, np.where(is_root, ROOT, heads), template_ids])

    def _search_head_tags(self, states: Any, lengths: Array) -> list[list[int]]:
        typologies = np.tile(self._typology, (len(lengths), 1))
        vectors, keys, *lstm_state = self._backend.run_stage(
            "sequence_start", states, *build_start_inputs(lengths, typologies)
        )

        def score_next_tag(parents: Array, tags: Array, words: Array) -> Array:
            inputs = build_decoder_inputs(tags, words, states.shape[1], self._config.max_distance)
            flat_parents = to_flat_indices(parents, lstm_state[0].shape[1])
            scores, *next_state = self._backend.run_stage(
                "sequence", vectors, keys, *lstm_state, flat_parents, *inputs
            )
            lstm_state[:] = next_state
            return self._backend.fetch_output(scores)

        return run_beam_search(lengths, score_next_tag, self._config.beam_width)


def build_start_inputs(lengths: Array, typologies: Array) -> tuple[Array, Array, Array]:
    """Builds the inputs of the `sequence_start` stage.

    Args:
        lengths: Integer `[batch]`, the word count of each sentence.
        typologies: float32 `[batch, TYPOLOGY_SIZE]`.

    Returns:
        The flat indices of each sentence's first word and of its last word (each int64 `[batch, 1]`), and
        the typologies (float32 `[batch, 1, TYPOLOGY_SIZE]`).
    """
    last_indices = to_flat_indices(lengths[:, None] - 1, lengths.max())
    return last_indices - lengths[:, None] + 1, last_indices, typologies[:, None]


def build_span_inputs(words: Array, heads: Array, max_distance: int) -> tuple[Array, Array, Array, Array]:
    """Builds the per-arc inputs of the seq2seq model's `deps` stage.

    Args:
        words: int64 `[arc_count]`, the flat index of each dependent in the padded batch.
        heads: int64 `[arc_count]`, the flat index of each head.
        max_distance: The magnitude to which distances are clipped.

    Returns:
        `words`, `heads`, the flat indices at both ends of each arc's span (int64
        `[arc_count, 2 * _SPAN_EDGE_WORDS]`) and the distance classes (int64 `[arc_count]`).
    """
    first = np.minimum(words, heads)[:, None]
    last = np.maximum(words, heads)[:, None]
    offsets = np.arange(_SPAN_EDGE_WORDS)
    spans = np.hstack([first + offsets, last - offsets]).clip(first, last)
    return words, heads, spans, (heads - words).clip(-max_distance, max_distance) + max_distance
