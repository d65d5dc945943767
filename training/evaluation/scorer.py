"""Scores annotations with the official Universal Dependencies scorer."""

import io
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from combo_beam.corpus.arrays import Array, compute_segment_positions
from combo_beam.corpus.empty_nodes import collapse_empty_nodes
from combo_beam.corpus.errors import BadRecordError, UsageError
from combo_beam.corpus.readers.base import ReadOptions
from combo_beam.corpus.records import Origin, PretokenizedSentence, RawTextRecord, iter_record_chunks
from combo_beam.corpus.sentence_batch import CONLLU_COLUMNS, SentenceBatch
from combo_beam.corpus.writers.conllu import to_conllu
from combo_beam.model.annotator import Annotator
from combo_beam.model.confidence import get_confidence
from combo_beam.model.inference.features import has_column
from combo_beam.model.signature import TARGETS, ModelSignature
from combo_beam.training.data.treebanks import reconstruct_raw_text
from combo_beam.training.evaluation.calibration import compute_calibration_metrics

try:
    from udtools import udeval
except ImportError as error:
    raise UsageError("training and scoring require the `train` extra: pip install '.[train]'") from error

METRIC_BY_TARGET = dict(zip(TARGETS, ("UPOS", "XPOS", "UFeats", "Lemmas", "UAS", "LAS", "ELAS"), strict=True))
_TAG_METRICS = ("Tokens", "Sentences", "Words", "UPOS", "XPOS", "UFeats", "AllTags", "Lemmas")
_TREE_METRICS = ("UAS", "LAS", "CLAS", "MLAS", "BLEX")
_GRAPH_METRICS = ("ELAS", "EULAS")
_CONTROL_RANGES = r"\x00-\x08\x0b-\x1f\x7f-\x9f"
_EMBEDDED_CONTROLS = re.compile(
    rf"(?<![\t{_CONTROL_RANGES}])[{_CONTROL_RANGES}]+|[{_CONTROL_RANGES}]++(?!\t)"
)
"""Some treebanks have control characters in tokens. In raw text they are whitespace, so they cannot align."""


class Scorer:
    """Compares system annotations with a gold treebank.

    Args:
        gold: The gold sentences.

    Raises:
        UsageError: The UD scorer rejects the gold sentences.
    """

    def __init__(self, gold: Sequence[PretokenizedSentence]) -> None:
        self._gold_sentences = gold
        gold_batch = SentenceBatch.from_pretokenized(gold)
        self._gold_ud = _to_ud_representation(gold_batch, "gold")
        self._has_trees = bool(has_column(gold_batch, "head").any())
        self._has_graphs = bool(has_column(gold_batch, "deps").any())

    def compute_scores(self, system: SentenceBatch, by_label: bool = False) -> dict[str, Any]:
        """Scores system annotations. Trees and enhanced graphs are scored only if both sides have them.

        Args:
            system: The annotations of the gold text.
            by_label: Whether to add the per-label tables `by_upos`, `by_xpos` and, for trees, `by_deprel`.

        Returns:
            The F1 score of each metric, in percent, and the requested tables.

        Raises:
            UsageError: The UD scorer rejects `system`, or its text differs from the gold text.
        """
        system_ud = _to_ud_representation(system, "system")
        try:
            evaluation = udeval.evaluate(self._gold_ud, system_ud)
        except udeval.UDError as error:
            raise UsageError(f"the gold and system files cannot be compared: {error}") from error
        has_trees = self.can_score_arcs(system)
        metrics = list(_TAG_METRICS)
        if has_trees:
            metrics += _TREE_METRICS
        if self._has_graphs and has_column(system, "deps").any():
            metrics += _GRAPH_METRICS
        scores = {metric: round(100 * evaluation[metric].f1, 2) for metric in metrics}
        if by_label:
            scores |= _compute_label_scores(self._gold_ud, system_ud, has_trees)
        return scores

    def annotate_gold_input(self, annotator: Annotator, raw: bool) -> SentenceBatch:
        """Returns a model's annotations of the gold data.

        Args:
            annotator: The model.
            raw: Whether to annotate the reconstructed raw text instead of the gold tokens.

        Raises:
            UsageError: The model rejects a gold sentence.
        """
        if raw:
            record = RawTextRecord(
                origin=Origin("gold", "gold"), line=1, text=reconstruct_raw_text(self._gold_sentences)
            )
            return annotator.annotate_per_record([record])[0]
        # Gold values would otherwise leak through the columns that the model does not predict.
        masked_columns = set(TARGETS) - set(annotator.signature.features)
        sentences = (_mask_columns(sentence, masked_columns) for sentence in self._gold_sentences)
        try:
            batches = [
                annotator.annotate(chunk) for chunk in iter_record_chunks(sentences, ReadOptions.block_size)
            ]
        except BadRecordError as error:
            raise UsageError(f"the gold file cannot be annotated: {error}") from error
        return SentenceBatch.concatenate(batches)

    def score_confidence(self, system: SentenceBatch) -> dict[str, Any]:
        """Returns the result of `compute_calibration_metrics` for the words of `system`.

        Raises:
            UsageError: Either side has no trees, or a word of `system` has no confidence.
        """
        if not self.can_score_arcs(system) or np.isnan(get_confidence(system)).any():
            raise UsageError(
                "scoring confidence requires trees in the gold and system data, and a system file must have "
                "been annotated with --misc-confidence"
            )
        return compute_calibration_metrics(get_confidence(system), self.compute_correct_arc_mask(system))

    def can_score_arcs(self, system: SentenceBatch) -> bool:
        """Returns whether both the gold data and `system` have heads."""
        return self._has_trees and bool(has_column(system, "head").any())

    def compute_correct_arc_mask(self, system: SentenceBatch) -> Array:
        """Returns whether each word of `system` has the gold head and universal relation: bool `[words]`.

        If `system` has no relations, only the heads are compared.
        """
        key_start = 0 if has_column(system, "deprel").any() else 1
        system_words = _to_ud_representation(system, "system").words
        gold_keys = {key[key_start:] for key in _build_match_keys(self._gold_ud.words, udeval.DEPREL)}
        system_keys = _build_match_keys(system_words, udeval.DEPREL)
        return np.array([key[key_start:] in gold_keys for key in system_keys])


def format_scores(scores: Mapping[str, float], signature: ModelSignature) -> str:
    """Formats the `scores` of the targets in `signature` on one line, as in "UPOS 96.1, LAS 85.2"."""
    metrics = [METRIC_BY_TARGET[target] for target in signature.targets]
    return ", ".join(f"{metric} {scores[metric]}" for metric in metrics if metric in scores)


def _mask_columns(sentence: PretokenizedSentence, column_names: set[str]) -> PretokenizedSentence:
    named_columns = zip(CONLLU_COLUMNS, sentence.columns, strict=True)
    columns = [["_"] * len(values) if name in column_names else values for name, values in named_columns]
    return replace(sentence, columns=columns, empty_nodes={})


def _to_ud_representation(sentences: SentenceBatch, name: str) -> Any:
    """Loads `sentences` into the UD scorer, with empty nodes collapsed as in the IWPT shared tasks."""
    # The scorer requires a tree even to score tags, so a word without a head is attached to the first word.
    positions = compute_segment_positions(sentences.lengths)
    heads = pc.coalesce(sentences.words["head"], pa.array(np.minimum(positions, 1), pa.int32()))
    try:
        text = to_conllu(
            collapse_empty_nodes(sentences).with_word_columns({"head": heads}).assign_sentence_ids()
        ).decode()
        return udeval.load_conllu(io.StringIO(_EMBEDDED_CONTROLS.sub("", text)), name, {})
    except (udeval.UDError, ValueError, IndexError) as error:
        raise UsageError(f"the UD scorer cannot load the {name} file: {error}") from error


def _compute_label_scores(gold_ud: Any, system_ud: Any, has_trees: bool) -> dict[str, Any]:
    """Returns counts and scores for each label. A relation is correct only if its head is correct too."""
    columns = {"upos": udeval.UPOS, "xpos": udeval.XPOS}
    if has_trees:
        columns["deprel"] = udeval.DEPREL
    tables = {}
    for name, column in columns.items():
        gold_keys = set(_build_match_keys(gold_ud.words, column))
        system_keys = set(_build_match_keys(system_ud.words, column))
        gold_counts, system_counts, correct_counts = (
            Counter(key[0] for key in keys) for keys in (gold_keys, system_keys, gold_keys & system_keys)
        )
        tables[f"by_{name}"] = {
            label: {
                "gold": gold_counts[label],
                "system": system_counts[label],
                "precision": round(100 * correct_counts[label] / max(system_counts[label], 1), 2),
                "recall": round(100 * correct_counts[label] / max(gold_counts[label], 1), 2),
                "f1": round(200 * correct_counts[label] / (gold_counts[label] + system_counts[label]), 2),
            }
            for label in sorted((gold_counts | system_counts).keys() - {"_"})
        }
    return tables


def _build_match_keys(words: Sequence[Any], column_index: int) -> list[tuple[Any, ...]]:
    """Returns each word's label, its position and, for relations, the position of its head.

    A position is a token's character span and the word's index in that token, so it identifies a word across
    two tokenizations of one text.
    """
    positions = {
        id(word): (span, index)
        for span, token_words in groupby(words, lambda word: (word.span.start, word.span.end))
        for index, word in enumerate(token_words)
    }
    includes_head = column_index == udeval.DEPREL
    return [
        (
            word.columns[column_index],
            positions[id(word)],
            positions.get(id(word.parent)) if includes_head else None,
        )
        for word in words
    ]
