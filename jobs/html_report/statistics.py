"""Statistics of a seeded sample of an output directory. Their cost is independent of the corpus size."""

import io
import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice, pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from combo_beam.corpus.arrays import Array, dictionary_encode
from combo_beam.corpus.output.directory import OutputDirectory
from combo_beam.corpus.output.reader import from_arrow, read_conllu_part
from combo_beam.corpus.sentence_batch import SentenceBatch
from combo_beam.corpus.svg import is_right_to_left
from combo_beam.corpus.views import Sentence
from combo_beam.jobs.html_report.tsne import TsneProjection, project_vectors

_MAX_SAMPLED_PARTS = 10
_ROWS_PER_PART = 600
_CHARACTERS_PER_PART = 60_000
_MAX_REJECTION_PARTS = 30
_MAX_REJECTIONS_PER_PART = 1_000
_EXAMPLE_COUNT = 4
_MAX_CATEGORIES = 20
_LENGTH_BIN_EDGES = (1, 4, 7, 10, 15, 20, 25, 30, 40, 60, 100)
_CONFIDENCE_BIN_EDGES = (0, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99)


class ExampleSentence(NamedTuple):
    """A sentence to display, with its mean word confidence if that is displayed too."""

    sentence: Sentence
    confidence: float | None

    @property
    def direction(self) -> str:
        """The value of the HTML `dir` attribute for the sentence."""
        return "rtl" if is_right_to_left(self.sentence.text) else "ltr"


@dataclass
class SampleStatistics:
    """The sampled data of the HTML report."""

    sentence_count: int = 0
    word_count: int = 0
    charts: dict[str, dict[str, int]] = field(default_factory=dict)
    """The count of each category, by chart title."""
    rejections: list[tuple[int, dict[str, Any]]] = field(default_factory=list)
    """For each category of reason, the number of sampled rejections and the first of them."""
    examples: dict[str, list[ExampleSentence]] = field(default_factory=dict)
    projections: dict[str, TsneProjection] = field(default_factory=dict)


def compute_sample_statistics(output: OutputDirectory) -> SampleStatistics:
    """Returns the statistics of a deterministic sample of `output`.

    Raises:
        UsageError: A sampled part is corrupt.
    """
    rng = np.random.default_rng(0)
    statistics = SampleStatistics(rejections=_summarize_rejections(output))
    sample = _sample_sentences(output, rng)
    if not len(sample):
        return statistics
    statistics.sentence_count = len(sample)
    statistics.word_count = len(sample.words)
    statistics.charts["Sentence length in words"] = _compute_histogram(
        sample.lengths, _LENGTH_BIN_EDGES, label_gap=1
    )
    statistics.examples["Sample trees"] = _create_examples(
        sample, _choose_example_indices(sample, rng), mean_confidences=None
    )
    confidence = sample.words["confidence"].to_numpy(zero_copy_only=False)
    if not np.isnan(confidence).any():
        statistics.charts["Word confidence"] = _compute_histogram(
            confidence, _CONFIDENCE_BIN_EDGES, label_gap=0
        )
        mean_confidences = np.add.reduceat(confidence, sample.offsets[:-1]) / sample.lengths
        # Adding 1 sorts the sentences of fewer than four words last.
        order = np.argsort(mean_confidences + (sample.lengths < 4), kind="stable")
        statistics.examples["The least confident trees"] = _create_examples(
            sample, order[:_EXAMPLE_COUNT], mean_confidences
        )
    for column, title in (("upos", "Parts of speech"), ("deprel", "Relations")):
        counts = Counter(sample.words[column].to_pylist())
        if set(counts) != {"_"}:
            statistics.charts[title] = _select_most_common(counts)
        if column in sample.vectors:
            statistics.projections[column.upper()] = project_vectors(
                sample.vectors[column], *dictionary_encode(sample.words[column]), sample.words["form"], rng
            )
    return statistics


def _select_evenly_spaced(names: Sequence[str], count: int) -> list[str]:
    if not names:
        return []
    indices = np.unique(np.linspace(0, len(names) - 1, count).round().astype(int))
    return [names[index] for index in indices]


def _sample_sentences(output: OutputDirectory, rng: np.random.Generator) -> SentenceBatch:
    """Samples evenly spaced parts. If there are few parts, more sentences are read from each."""
    names = _select_evenly_spaced(
        output.part_names["parquet"] or output.part_names["conllu"], _MAX_SAMPLED_PARTS
    )
    size_factor = _MAX_SAMPLED_PARTS // max(len(names), 1)
    parts = []
    for name in names:
        if not output.part_names["parquet"]:
            parts.append(read_conllu_part(output, name, size_factor * _CHARACTERS_PER_PART))
            continue
        with output.open_parquet_part(name) as file:
            columns = [column for column in file.schema_arrow.names if column != "word_vector"]
            rows = next(
                file.iter_batches(
                    size_factor * _ROWS_PER_PART, [int(rng.integers(file.num_row_groups))], columns
                )
            )
            parts.append(from_arrow(pa.Table.from_batches([rows])))
    return SentenceBatch.concatenate(parts)


def _summarize_rejections(output: OutputDirectory) -> list[tuple[int, dict[str, Any]]]:
    counts = Counter[str]()
    first_rejections: dict[str, dict[str, Any]] = {}
    for name in _select_evenly_spaced(output.part_names["rejected"], _MAX_REJECTION_PARTS):
        with output.open_part(name) as file:
            for rejection in map(json.loads, islice(io.BufferedReader(file), _MAX_REJECTIONS_PER_PART)):
                category = re.sub(r"^line \d+: |[(;].*|\d+", "", rejection["reason"])
                counts[category] += 1
                first_rejections.setdefault(category, rejection)
    return [(count, first_rejections[category]) for category, count in counts.most_common(_MAX_CATEGORIES)]


def _compute_histogram(values: Array, edges: Sequence[float], label_gap: int) -> dict[str, int]:
    """Counts `values` by bin. The upper bound in a label is `label_gap` below the next edge."""
    labels = [f"{start}\u2013{stop - label_gap}" for start, stop in pairwise(edges)]
    # The edges need the dtype of the values: float32 0.7 is below float64 0.7.
    bin_indices = np.searchsorted(np.array(edges, values.dtype), values, "right") - 1
    counts = np.bincount(bin_indices, minlength=len(edges)).tolist()
    return dict(zip([*labels, f"{edges[-1]}+"], counts, strict=True))


def _select_most_common(counts: Counter[str]) -> dict[str, int]:
    top_counts = dict(counts.most_common(_MAX_CATEGORIES))
    other_count = counts.total() - sum(top_counts.values())
    if other_count:
        top_counts["other"] = other_count
    return top_counts


def _choose_example_indices(sample: SentenceBatch, rng: np.random.Generator) -> Array:
    """Returns random sentence indices, preferring sentences of 6 to 22 words for readability."""
    return np.argsort(rng.random(len(sample)) + (abs(sample.lengths - 14) > 8))[:_EXAMPLE_COUNT]


def _create_examples(
    sample: SentenceBatch, indices: Array, mean_confidences: Array | None
) -> list[ExampleSentence]:
    return [
        ExampleSentence(
            Sentence(sample, index), None if mean_confidences is None else float(mean_confidences[index])
        )
        for index in indices.tolist()
    ]
