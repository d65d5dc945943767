"""Encodes a treebank's enhanced graphs as the head tag sequences that the sequence decoder predicts."""

from collections import defaultdict
from functools import cached_property
from itertools import pairwise

import numpy as np

from combo_beam.corpus.arrays import Array, lengths_to_offsets
from combo_beam.model.config import IGNORE_INDEX
from combo_beam.model.enhanced.head_tags import (
    BEGIN_TAG,
    END_TAG,
    build_decoder_inputs,
    encode_head_tags,
    tags_to_classes,
)
from combo_beam.model.enhanced.label_templates import PATH_TO_ROOT, PATH_TO_WORD
from combo_beam.model.enhanced.trees import ROOT
from combo_beam.model.vocabulary import Vocabulary
from combo_beam.training.enhanced.gold_graphs import GoldGraphs, LabeledArcs


class SequenceGoldGraphs(GoldGraphs):
    """Gold graphs for the sequence decoder, whose only two paths are to a word and to the root."""

    def collect_label_templates(self) -> tuple[dict[str, dict[str, int]], dict[str, str]]:
        if not self._arcs:
            return {}, {}
        subtypes = self._collect_subtypes()
        default_labels = {PATH_TO_WORD: "dep", PATH_TO_ROOT: self._trees.label_names[0]}
        counts_by_path, _ = self._count_templates(self._iter_labeled_arcs(), list(default_labels), subtypes)
        tree_paths = {}
        for path, default_label in default_labels.items():
            counts = {template: count for template, count in counts_by_path[path].most_common() if count > 1}
            tree_paths[path] = counts or {default_label: 1}
        return tree_paths, subtypes

    def build_candidate_arcs(self, vocabulary: Vocabulary) -> Array:
        words, heads = np.array(self._acyclic_arcs, np.int64).reshape(-1, 2).T
        template_ids = self._encode_arc_labels(self._iter_labeled_arcs(), vocabulary, unknown_id=IGNORE_INDEX)
        return np.stack([words, heads, heads == ROOT, template_ids])

    def _iter_labeled_arcs(self) -> LabeledArcs:
        return ((word, int(head == ROOT), self._arcs[word, head]) for word, head in self._acyclic_arcs)

    @cached_property
    def _acyclic_arcs(self) -> list[tuple[int, int]]:
        """The arcs except those that close a cycle, which decoding forbids. Basic tree arcs have priority."""
        heads_by_word: dict[int, list[int]] = defaultdict(list)
        basic_heads = self._trees.heads.tolist()
        for word, head in sorted(self._arcs, key=lambda arc: (arc[1] != basic_heads[arc[0]], arc)):
            ancestors = {head}
            stack = [head]
            while stack:
                unvisited = set(heads_by_word.get(stack.pop(), ())) - ancestors
                stack.extend(unvisited)
                ancestors |= unvisited
            if word not in ancestors:
                heads_by_word[word].append(head)
        return [(word, head) for word in sorted(heads_by_word) for head in heads_by_word[word]]


def build_decoder_inputs_and_labels(
    words: Array, heads: Array, arc_counts: Array, lengths: Array, max_distance: int
) -> tuple[tuple[Array, ...], Array]:
    """Builds the sequence decoder's inputs and labels for teacher forcing.

    Args:
        words: The position of each arc's dependent in its sentence, integer `[arc_count]`.
        heads: The position of each arc's head, or of the dependent for a root arc, integer `[arc_count]`.
        arc_counts: The number of arcs in each sentence, integer `[batch]`. A sentence with none is ignored.
        lengths: The word count of each sentence, integer `[batch]`.
        max_distance: The distance at which relative positions are clipped.

    Returns:
        The decoder's inputs, and the labels (integer `[batch, time_steps]`, `IGNORE_INDEX` at padding).
    """
    sequences = []
    for length, (start, stop) in zip(lengths, pairwise(lengths_to_offsets(arc_counts)), strict=True):
        heads_by_word: list[list[int]] = [[] for _ in range(length)] if stop > start else []
        for word, head in zip(words[start:stop].tolist(), heads[start:stop].tolist(), strict=True):
            heads_by_word[word].append(head)
        sequences.append(encode_head_tags(heads_by_word))
    max_length = max(2, *map(len, sequences))
    tags = np.array([sequence + [END_TAG] * (max_length - len(sequence)) for sequence in sequences])
    input_tags = tags[:, :-1]
    word_ids = ((input_tags == BEGIN_TAG).cumsum(1) - 1).clip(0)
    labels = np.where(input_tags == END_TAG, IGNORE_INDEX, tags_to_classes(tags[:, 1:], word_ids))
    return build_decoder_inputs(input_tags, word_ids, lengths.max(), max_distance), labels
