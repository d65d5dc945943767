"""Samples the sentences of each epoch and the segmenter text of each step from the training sources."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from combo_beam.corpus.arrays import Array, ceil_div, lengths_to_offsets
from combo_beam.model.segmentation.pretokenizer import PARAGRAPH_END
from combo_beam.training.data.segmentation_labels import SegmentedText
from combo_beam.training.recipe import Recipe

_PRETOKENS_PER_DRAW = 200
_PARAGRAPH_BREAK_PROBABILITY = 0.8
_JUMP_PROBABILITY = 0.3


class SourceSampler(NamedTuple):
    """Samples each epoch's sentences from one source, which is a contiguous range of the dataset."""

    start_index: int
    sentence_count: int
    sentences_per_epoch: int

    def sample_epoch_indices(self, epoch: int, seed: int) -> Array:
        """Returns the sentence indices of `epoch`, int64 `[sentences_per_epoch]`.

        Epochs cycle through one permutation, determined by `seed`, so all sentences occur before any repeats.
        """
        positions = (
            epoch * self.sentences_per_epoch + np.arange(self.sentences_per_epoch)
        ) % self.sentence_count
        return self.start_index + np.random.default_rng(seed).permutation(self.sentence_count)[positions]


def create_source_samplers(
    source_lengths: Sequence[Array], treebank_count: int, recipe: Recipe
) -> list[SourceSampler]:
    """Returns one sampler per source.

    Args:
        source_lengths: The sentence lengths of each source, integer `[sentence_count]`.
        treebank_count: The number of leading sources that are treebanks. The rest are pseudo-labeled.
        recipe: Its `balance` and `taught_ratio` determine each source's sentences per epoch.
    """
    word_counts = np.array([lengths.sum() for lengths in source_lengths[:treebank_count]], float)
    weights = word_counts**recipe.balance
    passes_per_epoch = weights / weights.sum() * word_counts.sum() / word_counts
    sentence_counts = [len(lengths) for lengths in source_lengths]
    epoch_sizes = [
        max(round(passes * count), 1)
        for passes, count in zip(passes_per_epoch, sentence_counts[:treebank_count], strict=True)
    ]
    max_pseudo_labeled = round(recipe.taught_ratio * sum(epoch_sizes))
    epoch_sizes += [min(max_pseudo_labeled, count) for count in sentence_counts[treebank_count:]]
    start_indices = np.cumsum([0, *sentence_counts[:-1]]).tolist()
    return [
        SourceSampler(start_index=start_index, sentence_count=count, sentences_per_epoch=epoch_size)
        for start_index, count, epoch_size in zip(start_indices, sentence_counts, epoch_sizes, strict=True)
    ]


class TextSampler:
    """Samples spans of raw text for training the segmenter.

    Args:
        sources: The chunks of each source.
        weights: The relative sampling probability of each source, float `[source_count]`.
    """

    def __init__(self, sources: Sequence[Sequence[SegmentedText]], weights: Array) -> None:
        texts = [text for source in sources for text in source]
        self._source_offsets = lengths_to_offsets(
            [sum(len(text.is_paragraph_end) for text in source) for source in sources]
        )
        self._source_probabilities = weights / weights.sum()
        self._dropped_space_gap = texts[0].dropped_space_gap
        self._gap_ids = np.concatenate([text.gaps for text in texts])
        self._space_drop_probabilities = np.concatenate([text.space_drop_probabilities for text in texts])
        self._labels = np.concatenate([text.labels for text in texts])
        self._is_paragraph_end = np.concatenate([text.is_paragraph_end for text in texts])
        self._pretoken_offsets = lengths_to_offsets(np.concatenate([np.diff(text.offsets) for text in texts]))

    def sample_spans(
        self, rng: np.random.Generator, pretoken_count: int
    ) -> tuple[Array, Array, Array, Array]:
        """Uses `rng` to sample spans of whole sentences with about `pretoken_count` pre-tokens in total.

        Returns:
            The pre-token indices and gap IDs (both integer `[count]`), the span lengths (int64
            `[span_count]`) and the boundary labels (float32 `[count, 3]`).
        """
        offsets = self._pretoken_offsets
        draw_count = max(ceil_div(pretoken_count, _PRETOKENS_PER_DRAW), 1)
        spans = [span for _ in range(draw_count) for span in self._iter_random_spans(rng)]
        pretoken_indices = np.concatenate(
            [np.arange(offsets[index], offsets[index + 1]) for span in spans for index in span]
        )
        span_lengths = np.array([(offsets[np.array(span) + 1] - offsets[span]).sum() for span in spans])
        is_space_dropped = (
            rng.random(len(pretoken_indices)) < self._space_drop_probabilities[pretoken_indices]
        )
        gap_ids = np.where(is_space_dropped, self._dropped_space_gap, self._gap_ids[pretoken_indices])
        gap_ids[np.cumsum(span_lengths) - 1] = PARAGRAPH_END
        return pretoken_indices, gap_ids, span_lengths, self._labels[pretoken_indices].astype(np.float32)

    def _iter_random_spans(self, rng: np.random.Generator) -> Iterator[list[int]]:
        """Yields paragraphs of one source as sentence indices. Random jumps vary the sentences' neighbors."""
        source_index = rng.choice(len(self._source_probabilities), p=self._source_probabilities)
        start, stop = self._source_offsets[source_index : source_index + 2].tolist()
        sentence_index = int(rng.integers(start, stop))
        span = []
        pretoken_count = 0
        while pretoken_count < _PRETOKENS_PER_DRAW:
            span.append(sentence_index)
            pretoken_count += (
                self._pretoken_offsets[sentence_index + 1] - self._pretoken_offsets[sentence_index]
            )
            if self._is_paragraph_end[sentence_index] and rng.random() < _PARAGRAPH_BREAK_PROBABILITY:
                yield span
                span = []
            should_jump = rng.random() < _JUMP_PROBABILITY or sentence_index + 1 == stop
            sentence_index = int(rng.integers(start, stop)) if should_jump else sentence_index + 1
        if span:
            yield span
