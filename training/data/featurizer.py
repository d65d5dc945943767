"""Converts sentences to the input index arrays and gold label arrays of the training dataset."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from combo_beam.corpus.arrays import Array, compute_segment_positions, dictionary_encode
from combo_beam.corpus.sentence_batch import SentenceBatch
from combo_beam.model.bundles.bundle import Bundle
from combo_beam.model.config import IGNORE_INDEX, MASKED_LOGIT
from combo_beam.model.enhanced.label_templates import compute_template_log_priors
from combo_beam.model.enhanced.trees import ROOT
from combo_beam.model.inference.features import has_column
from combo_beam.model.multilingual.language_heads import align_vocabulary
from combo_beam.model.vocabulary import Vocabulary, find_layer_rows, get_layer_symbols
from combo_beam.training.data.segmentation_labels import SegmentedText
from combo_beam.training.data.vocabulary import (
    GOLD_GRAPH_CLASSES,
    get_cached_edit_script,
    has_lemma,
    parse_feats,
)


def _encode_classes(values: Iterable[object], classes: Iterable[object]) -> Array:
    class_ids = {value: index for index, value in enumerate(classes)}
    return np.array([class_ids.get(value, IGNORE_INDEX) for value in values], np.int32)


def encode_word_labels(treebank: SentenceBatch, vocabulary: Vocabulary, target: str) -> Array:
    """Encodes the gold annotation of one column as class indices.

    Args:
        treebank: The annotated sentences.
        vocabulary: Defines the classes.
        target: The column. The class of `head` is the head's position, or the word's position for the root.

    Returns:
        Integer `[word_count]`, or `[word_count, category_count]` for `feats`. Missing annotations and unknown
        classes are `IGNORE_INDEX`.
    """
    words = treebank.words
    if target == "feats":
        return _encode_feats_labels(treebank, vocabulary)
    if target == "lemma":
        pairs = zip(words["form"].to_pylist(), words["lemma"].to_pylist(), strict=True)
        scripts = (get_cached_edit_script(*pair) if has_lemma(*pair) else None for pair in pairs)
        return _encode_classes(scripts, map(tuple, vocabulary.lemma_scripts))
    heads = words["head"].fill_null(-1).to_numpy()
    if target == "head":
        return np.select(
            [heads < 0, heads == 0], [IGNORE_INDEX, compute_segment_positions(treebank.lengths)], heads - 1
        )
    labels = _encode_classes(words[target].to_pylist(), getattr(vocabulary, target))
    return np.where(heads < 0, IGNORE_INDEX, labels) if target == "deprel" else labels


def _encode_feats_labels(treebank: SentenceBatch, vocabulary: Vocabulary) -> Array:
    """Encodes FEATS. A blank value means "no features" only in a file that annotates FEATS elsewhere."""
    feats_strings, feats_ids = dictionary_encode(treebank.words["feats"])
    parsed_feats = [parse_feats(feats) for feats in feats_strings]
    category_labels = [
        _encode_classes((feats.get(category) for feats in parsed_feats), [None, *values])
        for category, values in vocabulary.feats.items()
    ]
    labels = np.stack(category_labels, 1).astype(np.int16)[feats_ids]
    _, file_ids = dictionary_encode(treebank.sentence_columns["source"])
    is_annotated = np.isin(file_ids, file_ids[has_column(treebank, "feats")])
    labels[np.repeat(~is_annotated, treebank.lengths)] = IGNORE_INDEX
    return labels


class TrainingSource(NamedTuple):
    """A treebank or a teacher's pseudo-labeled corpus, as chunks of sentences with their segmenter labels."""

    vocabulary: Vocabulary
    chunks: Iterable[tuple[SentenceBatch, SegmentedText | None]]


def list_classification_targets(bundle: Bundle) -> list[str]:
    """Returns the targets of `bundle` that are predicted as one class per word."""
    excluded = ("deps", "lemma") if bundle.config.lemmatiser == "characters" else ("deps",)
    return [target for target in bundle.signature.targets if target not in excluded]


class Featurizer:
    """Converts the sentences of one source to arrays that use the network's class indices.

    Args:
        bundle: The untrained bundle, which defines the network's classes.
        vocabulary: The source's vocabulary.
        string_ids: The string table shared by all sources. New strings are added to it.
    """

    def __init__(self, bundle: Bundle, vocabulary: Vocabulary, string_ids: dict[str, int]) -> None:
        self._bundle = bundle
        self._string_ids = string_ids
        self._source_vocabulary = align_vocabulary(vocabulary, bundle.vocabulary)
        self._layer_rows = find_layer_rows(bundle.vocabulary, self._source_vocabulary)

    def build_logit_masks(self) -> dict[str, Array]:
        """Returns each target's additive mask (float32 `[class_count]`) of classes that this source lacks."""
        masks = {}
        targets = list_classification_targets(self._bundle)
        for layer, symbols in get_layer_symbols(self._bundle.vocabulary).items():
            target = layer.removesuffix(".output")
            if target in targets:
                masks[target] = np.full(len(symbols), MASKED_LOGIT, np.float32)
                masks[target][self._layer_rows[layer]] = 0
        return masks

    def build_template_priors(self) -> Array:
        """Returns the label templates' log priors, float32 `[source_path_count, template_count]`."""
        tree_paths = self._source_vocabulary.tree_paths
        priors = np.full((len(tree_paths), len(self._bundle.vocabulary.templates)), MASKED_LOGIT, np.float32)
        if tree_paths:
            priors[:, self._layer_rows["deps.output"]] = compute_template_log_priors(self._source_vocabulary)
        return priors

    def __call__(self, sentences: SentenceBatch, text: SegmentedText | None) -> dict[str, Array]:
        """Returns the integer input and label arrays of `sentences`, and the pre-token IDs of `text`."""
        table = {
            "lengths": sentences.lengths,
            "atoms": self._intern_strings(text.types, text.type_ids) if text else np.empty(0, np.int32),
        }
        for column in ("form", "lemma", *self._bundle.signature.input_columns):
            table[column] = self._intern_strings(*dictionary_encode(sentences.words[column]))
        for target in list_classification_targets(self._bundle):
            labels = encode_word_labels(sentences, self._bundle.vocabulary, target)
            if target == "lemma":
                # The network may have a script that only another treebank uses often enough.
                labels[~np.isin(labels, self._layer_rows["lemma.output"])] = IGNORE_INDEX
            table[f"right {target}"] = labels
        return table | self._encode_candidate_arcs(sentences)

    def _encode_candidate_arcs(self, sentences: SentenceBatch) -> dict[str, Array]:
        """Returns the candidate arcs (int32 `[candidate_count, 5]`) and their count per sentence.

        The columns are the positions of the word and the head in their sentence, the network's path ID, the
        gold template and the source's path ID.
        """
        vocabulary = self._source_vocabulary
        if vocabulary.tree_paths and "deps" in self._bundle.signature.targets:
            graphs = GOLD_GRAPH_CLASSES[self._bundle.config.grapher](sentences, vocabulary.deprel)
            candidates = graphs.build_candidate_arcs(vocabulary)
        else:
            candidates = np.empty((4, 0), np.int64)
        words, heads, path_ids, template_ids = candidates
        counts = np.diff(np.searchsorted(words, sentences.offsets))
        sentence_starts = np.repeat(sentences.offsets[:-1], counts)
        template_rows = self._layer_rows["deps.output"][np.maximum(template_ids, 0)]
        columns = [
            words - sentence_starts,
            np.where(heads == ROOT, words, heads) - sentence_starts,
            self._layer_rows["deps.routes"][path_ids],
            np.where(template_ids == IGNORE_INDEX, IGNORE_INDEX, template_rows),
            path_ids,
        ]
        return {"questions": np.stack(columns, 1).astype(np.int32), "question counts": counts}

    def _intern_strings(self, dictionary: Sequence[str], indices: Array) -> Array:
        """Converts a dictionary-encoded column to int32 IDs in the shared string table."""
        string_ids = self._string_ids
        return np.array([string_ids.setdefault(value, len(string_ids)) for value in dictionary], np.int32)[
            indices
        ]
