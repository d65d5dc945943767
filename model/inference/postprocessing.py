"""Converts the network's class indices to CoNLL-U columns."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from combo_beam.corpus.arrays import (
    Array,
    compute_segment_positions,
    dictionary_encode,
    find_unique_rows,
    to_string_array,
)
from combo_beam.corpus.empty_nodes import restore_empty_nodes
from combo_beam.corpus.sentence_batch import SentenceBatch
from combo_beam.model.bundles.bundle import Bundle
from combo_beam.model.enhanced.label_templates import DepsWriter
from combo_beam.model.enhanced.trees import TreeBatch, to_flat_heads
from combo_beam.model.inference.features import InputFeatures
from combo_beam.model.lemmatization.lemmatizer import Lemmatizer
from combo_beam.model.vocabulary import format_feature


@dataclass(frozen=True)
class ColumnBuilder:
    """Builds the columns in `targets`. `deps_writer` is None unless DEPS is among them."""

    bundle: Bundle
    targets: tuple[str, ...]
    deps_writer: DepsWriter | None
    lemmatizer: Lemmatizer

    def __call__(
        self,
        sentences: SentenceBatch,
        features: InputFeatures,
        predictions: dict[str, Array],
        arcs: list[Array],
    ) -> SentenceBatch:
        """Converts predictions to columns.

        Args:
            sentences: The parser's input.
            features: The input features of `sentences`.
            predictions: The network's outputs by column name, each `[word_count, ...]`.
            arcs: The enhanced arcs of each batch, integer `[3, arc_count]`: dependent, head and template.

        Returns:
            `sentences` with the target columns replaced.
        """
        columns: dict[str, pa.Array] = {
            name: labels.take(predictions[name]) for name, labels in self._label_arrays.items()
        }
        if "feats" in self.targets:
            unique_rows, row_ids = find_unique_rows(predictions["feats"])
            feats_strings = [self._format_feats(classes) for classes in unique_rows.tolist()]
            columns["feats"] = to_string_array(feats_strings).take(row_ids)
        if "lemma" in self.targets:
            columns["lemma"] = self._build_lemma_column(sentences, features, predictions)
        if "head" in self.targets:
            columns["head"] = pa.array(predictions["head"])
            columns["confidence"] = pa.array(predictions["confidence"], pa.float32())
        if not self.deps_writer:
            return sentences.with_word_columns(columns)
        flat_heads = to_flat_heads(predictions["head"], sentences.lengths)
        trees = TreeBatch(flat_heads, predictions["deprel"], self.bundle.vocabulary.deprel)
        conllu_ids = compute_segment_positions(sentences.lengths) + 1
        columns["deps"] = self.deps_writer(
            np.hstack(arcs), trees, conllu_ids, features.forms, features.form_ids
        )
        return restore_empty_nodes(sentences.with_word_columns(columns))

    @cached_property
    def _label_arrays(self) -> dict[str, pa.Array]:
        names = {"upos", "xpos", "deprel"}.intersection(self.targets)
        return {name: to_string_array(getattr(self.bundle.vocabulary, name)) for name in names}

    def _format_feats(self, classes: list[int]) -> str:
        categories = zip(self.bundle.vocabulary.feats.items(), classes, strict=False)
        names = [
            format_feature(category, values[index - 1]) for (category, values), index in categories if index
        ]
        return "|".join(sorted(names, key=str.lower)) or "_"

    def _build_lemma_column(
        self, sentences: SentenceBatch, features: InputFeatures, predictions: dict[str, Array]
    ) -> pa.Array:
        if self.bundle.config.lemmatiser == "characters":
            return to_string_array(predictions["lemma"])
        upos_tags, upos_ids = self._get_lemmatizer_tags("upos", sentences, predictions)
        xpos_tags, xpos_ids = self._get_lemmatizer_tags("xpos", sentences, predictions)
        unique_rows, row_ids = find_unique_rows(
            np.stack([features.form_ids, upos_ids, xpos_ids, predictions["lemma"]], 1)
        )
        lemmas = [
            self.lemmatizer(features.forms[form_id], upos_tags[upos_id], xpos_tags[xpos_id], script_id)
            for form_id, upos_id, xpos_id, script_id in unique_rows.tolist()
        ]
        return to_string_array(lemmas).take(row_ids)

    def _get_lemmatizer_tags(
        self, column: str, sentences: SentenceBatch, predictions: dict[str, Array]
    ) -> tuple[list[str], Array]:
        """Returns the tags of `column` and each word's index into them.

        As in the lemma dictionary, the tags are predicted, or read from the input, or "_" if the model
        neither predicts nor reads `column`.
        """
        if column in predictions:
            return getattr(self.bundle.vocabulary, column), predictions[column]
        if column in self.bundle.signature.features:
            return dictionary_encode(sentences.words[column])
        return ["_"], np.zeros(len(sentences.words), np.int64)
