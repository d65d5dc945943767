"""Finds the tokens, sentences and multiword tokens of raw text."""

from collections.abc import Sequence

import numpy as np

from combo_beam.corpus.arrays import Array, ceil_div
from combo_beam.corpus.records import RawTextRecord
from combo_beam.corpus.sentence_batch import SentenceBatch
from combo_beam.corpus.text_splitting import find_paragraphs
from combo_beam.model.backends.base import Backend
from combo_beam.model.backends.oom_retry import run_with_oom_retry
from combo_beam.model.bundles.bundle import Bundle, get_segmenter_tokenizer
from combo_beam.model.embeddings.characters import build_convolution_windows
from combo_beam.model.embeddings.form_cache import FormVectorCache
from combo_beam.model.segmentation.boundary_rules import apply_boundary_rules
from combo_beam.model.segmentation.multiword_tokens import MultiwordTokenSplitter
from combo_beam.model.segmentation.pretokenizer import (
    NO_GAP,
    PARAGRAPH_END,
    SUBWORD_END,
    PreTokens,
    pretokenize_paragraphs,
)
from combo_beam.model.segmentation.sentence_builder import ParagraphSpan, SegmentBoundaries, build_sentences

MAX_RAW_SENTENCE_TOKENS = 250
_MIN_SPLIT_SENTENCE_TOKENS = 20


class Segmenter:
    """Segments raw text with the network's `boundaries` stage and the boundary rules.

    Args:
        bundle: The model.
        backend: Runs the network's stages.
        form_cache: Provides the input vector of each pre-token.
    """

    def __init__(self, bundle: Bundle, backend: Backend, form_cache: FormVectorCache) -> None:
        self.bundle = bundle
        self.backend = backend
        self.form_cache = form_cache
        self._splitter = MultiwordTokenSplitter(bundle.vocabulary)

    def __call__(self, records: Sequence[RawTextRecord]) -> SentenceBatch:
        """Splits records into sentences, tokens and words.

        Args:
            records: The raw text. Each record must contain a non-separator character.

        Returns:
            The sentences of all records, in input order.

        Raises:
            UsageError: The model does not accept raw text.
            BadRecordError: A sentence has more than `MAX_SENTENCE_WORDS` words.
        """
        self.bundle.signature.check_accepts_raw_text()
        spans = [
            ParagraphSpan(record, start, end)
            for record in records
            for start, end in (
                [(0, len(record.text))]
                if record.paragraph_mode == "sentence"
                else find_paragraphs(record.text, record.paragraph_mode)
            )
        ]
        texts = [span.record.text[span.start : span.end] for span in spans]
        pretokens = pretokenize_paragraphs(texts)
        is_single_sentence = np.array([span.record.paragraph_mode == "sentence" for span in spans])
        presegmented_mask = np.repeat(is_single_sentence, np.diff(pretokens.paragraph_offsets))
        boundaries = self._predict_boundaries(texts, pretokens, presegmented_mask)
        return build_sentences(spans, pretokens, boundaries, self._splitter)

    def _predict_boundaries(
        self, texts: Sequence[str], pretokens: PreTokens, presegmented_mask: Array
    ) -> SegmentBoundaries:
        """Predicts boundaries. `presegmented_mask` marks the pre-tokens of single-sentence records."""
        vocabulary = self.bundle.vocabulary
        input_gap_ids = gap_ids = pretokens.gap_ids
        if tokenizer := get_segmenter_tokenizer(self.bundle.config, self.bundle.pretrained):
            input_gap_ids = np.where(
                pretokens.find_subword_boundaries(texts, tokenizer), SUBWORD_END, gap_ids
            )
        token_scores, sentence_scores, multiword_scores = self._compute_scores(pretokens, input_gap_ids).T
        apply_boundary_rules(
            texts,
            pretokens,
            token_scores,
            sentence_scores,
            abbreviations_include_dot=vocabulary.has_dotted_initials,
        )
        is_standalone = pretokens.find_standalone_tokens()
        is_forced_end = gap_ids == PARAGRAPH_END if vocabulary.has_tokens_with_spaces else gap_ids != NO_GAP
        token_ends = np.flatnonzero(
            (token_scores > 0) | is_forced_end | is_standalone | np.roll(is_standalone, -1)
        )

        end_scores = sentence_scores[token_ends]
        is_presegmented = presegmented_mask[token_ends]
        is_sentence_end = ((end_scores > 0) & ~is_presegmented) | (gap_ids[token_ends] == PARAGRAPH_END)
        _split_long_sentences(is_sentence_end, end_scores, is_presegmented)
        is_multiword = (multiword_scores[token_ends] > 0) & ~is_standalone[token_ends]
        return SegmentBoundaries(
            last_pretoken_indices=token_ends,
            last_token_indices=np.flatnonzero(is_sentence_end),
            multiword_token_indices=np.flatnonzero(is_multiword),
        )

    def _compute_scores(self, pretokens: PreTokens, gap_ids: Array) -> Array:
        """Returns float32 `[pretoken_count, 3]`: the token-end, sentence-end and multiword logits."""
        vectors = self.form_cache(pretokens.types)
        layer_count = self.bundle.config.segmenter_layers
        context_size = 2**layer_count
        pretoken_count = len(gap_ids)
        offsets = pretokens.paragraph_offsets
        scores = np.empty((pretoken_count, 3), np.float32)

        def score_batch(indices: Array) -> None:
            start = max(indices[0] - context_size, 0)
            stop = min(indices[-1] + 1 + context_size, pretoken_count)
            interior_offsets = offsets[slice(*np.searchsorted(offsets, [start + 1, stop]))]
            segment_lengths = np.diff(interior_offsets, prepend=start, append=stop)
            (output,) = self.backend.run_stage(
                "boundaries",
                vectors[pretokens.type_ids[start:stop]],
                gap_ids[start:stop],
                build_convolution_windows(segment_lengths, layer_count),
            )
            scores[indices] = self.backend.fetch_output(output)[indices - start]

        batch_count = ceil_div(pretoken_count, self.backend.max_batch_words)
        for indices in np.array_split(np.arange(pretoken_count), batch_count):
            run_with_oom_retry(self.backend, score_batch, indices)
        return scores


def _split_long_sentences(is_sentence_end: Array, scores: Array, is_presegmented: Array) -> None:
    """Splits predicted sentences longer than `MAX_RAW_SENTENCE_TOKENS` at their highest-scoring tokens.

    All arguments have shape `[token_count]`. `is_sentence_end` is modified in place.
    """
    stops = np.flatnonzero(is_sentence_end) + 1
    starts = np.concatenate([[0], stops[:-1]])
    is_too_long = (stops - starts > MAX_RAW_SENTENCE_TOKENS) & ~is_presegmented[starts]
    for start, stop in zip(starts[is_too_long], stops[is_too_long], strict=True):
        while stop - start > MAX_RAW_SENTENCE_TOKENS:
            search_start = start + _MIN_SPLIT_SENTENCE_TOKENS
            search_stop = min(start + MAX_RAW_SENTENCE_TOKENS, stop - _MIN_SPLIT_SENTENCE_TOKENS)
            start = search_start + scores[search_start:search_stop].argmax() + 1
            is_sentence_end[start - 1] = True
