"""Builds sentences from pre-tokens and the boundaries that the segmenter predicted."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from combo_beam.corpus.arrays import (
    Array,
    compute_segment_positions,
    concat_segments,
    concat_strings,
    dictionary_encode,
    lengths_to_offsets,
    repeat_string,
    scatter_strings,
    to_string_array,
)
from combo_beam.corpus.conllu_syntax import format_range_line
from combo_beam.corpus.errors import BadRecordError
from combo_beam.corpus.records import MAX_SENTENCE_WORDS, SENTENCE_TOO_LONG, RawTextRecord
from combo_beam.corpus.sentence_batch import SentenceBatch
from combo_beam.corpus.unicode import escape_whitespace, format_comment_line, normalize_nfc, split_words
from combo_beam.model.segmentation.multiword_tokens import MultiwordTokenSplitter
from combo_beam.model.segmentation.pretokenizer import PreTokens, get_trailing_whitespace


class ParagraphSpan(NamedTuple):
    """The paragraph `record.text[start:end]`."""

    record: RawTextRecord
    start: int
    end: int


@dataclass(frozen=True)
class SegmentBoundaries:
    """The segmenter's predictions for a batch of paragraphs.

    Attributes:
        last_pretoken_indices: int64 `[token_count]`, the last pre-token of each token.
        last_token_indices: int64 `[sentence_count]`, the last token of each sentence.
        multiword_token_indices: int64 `[multiword_count]`, the tokens to split into words.
    """

    last_pretoken_indices: Array
    last_token_indices: Array
    multiword_token_indices: Array


def build_sentences(
    spans: Sequence[ParagraphSpan],
    pretokens: PreTokens,
    boundaries: SegmentBoundaries,
    splitter: MultiwordTokenSplitter,
) -> SentenceBatch:
    """Merges pre-tokens into tokens and sentences, and splits multiword tokens.

    Args:
        spans: The paragraphs.
        pretokens: The pre-tokens of `spans`.
        boundaries: The token ends, sentence ends and multiword tokens.
        splitter: Splits a multiword token into words.

    Returns:
        The sentences, with their text, comments, forms, MISC and character offsets.

    Raises:
        BadRecordError: A sentence has more than `MAX_SENTENCE_WORDS` words.
    """
    pretoken_offsets = np.concatenate([[0], boundaries.last_pretoken_indices + 1])
    token_offsets = np.concatenate([[0], boundaries.last_token_indices + 1])
    first_pretokens = pretoken_offsets[:-1]
    token_paragraphs = np.searchsorted(pretokens.paragraph_offsets, first_pretokens, "right") - 1

    forms = _build_forms(pretokens, pretoken_offsets)
    misc, has_space_after = _build_spacing(spans, pretokens, pretoken_offsets)
    has_space_after[boundaries.last_token_indices] = False
    texts = concat_segments(concat_strings(forms, pc.if_else(has_space_after, " ", "")), token_offsets)

    paragraph_starts = np.array([span.record.offset + span.start for span in spans])[token_paragraphs]
    first_lengths = np.array([len(text) for text in pretokens.types])[pretokens.type_ids[first_pretokens]]
    token_columns = {
        "form": forms,
        "misc": misc,
        "start": pa.array(paragraph_starts + pretokens.end_offsets[first_pretokens] - first_lengths),
        "end": pa.array(paragraph_starts + pretokens.end_offsets[boundaries.last_pretoken_indices]),
    }
    word_columns, word_offsets = _split_multiword_tokens(
        token_columns, token_offsets, boundaries.multiword_token_indices, splitter
    )
    if np.diff(word_offsets).max() > MAX_SENTENCE_WORDS:
        raise BadRecordError(SENTENCE_TOO_LONG)

    sentence_paragraphs = token_paragraphs[token_offsets[:-1]]
    first_sentences = np.flatnonzero(np.diff(sentence_paragraphs, prepend=-1)).tolist()
    comments_by_sentence = dict(zip(first_sentences, _build_paragraph_comments(spans), strict=True))
    sentence_columns = {"text": texts, "comments": scatter_strings(comments_by_sentence, len(texts))}
    records = [spans[paragraph].record for paragraph in sentence_paragraphs.tolist()]
    return SentenceBatch.from_columns(records, sentence_columns, word_columns, word_offsets)


def _map_masked(values: pa.Array, mask: Array, function: Callable[[str], str]) -> pa.Array:
    """Returns `values` with `function` applied where `mask` is True, with one call per distinct value."""
    if not mask.any():
        return values
    types, type_ids = dictionary_encode(values.filter(mask))
    return pc.replace_with_mask(
        values, mask, to_string_array([function(text) for text in types]).take(type_ids)
    )


def _build_forms(pretokens: PreTokens, pretoken_offsets: Array) -> pa.Array:
    texts = to_string_array(pretokens.types).take(pretokens.type_ids)
    has_inner_gap = pretokens.gap_lengths > 0
    has_inner_gap[pretoken_offsets[:-1]] = False
    if has_inner_gap.any():
        texts = concat_strings(pc.if_else(has_inner_gap, " ", ""), texts)
    forms = concat_segments(texts, pretoken_offsets)
    return _map_masked(forms, ~pc.string_is_ascii(forms).to_numpy(zero_copy_only=False), normalize_nfc)


def _build_spacing(
    spans: Sequence[ParagraphSpan], pretokens: PreTokens, pretoken_offsets: Array
) -> tuple[pa.Array, Array]:
    """Returns each token's MISC value, and a mask of the tokens that are followed by whitespace.

    MISC omits the whitespace between paragraphs, because `# newpar` already marks the break.
    """
    next_indices = pretoken_offsets[1:] % len(pretokens.texts_with_gaps)
    next_texts = pretokens.texts_with_gaps.take(next_indices)
    gap_lengths = pretokens.gap_lengths[next_indices]
    has_default_gap = (gap_lengths == 1) & pc.starts_with(next_texts, " ").to_numpy(zero_copy_only=False)
    paragraph_ends = np.searchsorted(pretoken_offsets, pretokens.paragraph_offsets[1:]) - 1
    has_default_gap[paragraph_ends] = True

    irregular_indices = np.flatnonzero(~has_default_gap & (gap_lengths > 0))
    gaps = {
        token_index: text[:length]
        for token_index, text, length in zip(
            irregular_indices.tolist(),
            next_texts.take(irregular_indices).to_pylist(),
            gap_lengths[irregular_indices].tolist(),
            strict=True,
        )
    }
    for token_index, (record, _, end) in zip(paragraph_ends.tolist(), spans, strict=True):
        if not record.ends_paragraph and end == len(record.text):
            gaps[token_index] = get_trailing_whitespace(record.text)
    overrides = scatter_strings(
        {token_index: _format_misc(gap) for token_index, gap in gaps.items()}, len(has_default_gap), None
    )
    return pc.coalesce(overrides, pc.if_else(has_default_gap, "_", "SpaceAfter=No")), gap_lengths > 0


def _format_misc(gap: str) -> str:
    return {"": "SpaceAfter=No", " ": "_"}.get(gap) or f"SpacesAfter={escape_whitespace(gap)}"


def _split_multiword_tokens(
    token_columns: dict[str, pa.Array],
    token_offsets: Array,
    multiword_indices: Array,
    splitter: MultiwordTokenSplitter,
) -> tuple[dict[str, pa.Array], Array]:
    """Returns the columns with one row per word, and the offsets of the sentences in those rows."""
    token_count = len(token_columns["form"])
    if not len(multiword_indices):
        empty_columns = {"token": repeat_string(None, token_count), "range": repeat_string("", token_count)}
        return token_columns | empty_columns, token_offsets
    types, type_ids = dictionary_encode(token_columns["form"].take(multiword_indices))
    splits = [splitter(token) if len(split_words(token)) == 1 else [token] for token in types]
    word_counts = np.ones(token_count, np.int64)
    word_counts[multiword_indices] = np.array([len(words) for words in splits], np.int64)[type_ids]
    first_words = lengths_to_offsets(word_counts)
    word_offsets = first_words[token_offsets]
    word_ids = compute_segment_positions(np.diff(word_offsets)) + 1

    forms: list[str] = []
    range_lines: dict[int, str] = {}
    for first_word, type_id, misc in zip(
        first_words[multiword_indices].tolist(),
        type_ids.tolist(),
        token_columns["misc"].take(multiword_indices).to_pylist(),
        strict=True,
    ):
        words = splits[type_id]
        if len(words) > 1:
            forms += words
            first_id = int(word_ids[first_word])
            range_lines[first_word] = format_range_line(
                first_id, first_id + len(words) - 1, types[type_id], misc
            )

    token_indices = np.repeat(np.arange(token_count), word_counts)
    in_multiword = word_counts[token_indices] > 1
    columns = {name: values.take(token_indices) for name, values in token_columns.items()}
    return columns | {
        "token": pc.if_else(in_multiword, columns["form"], None),
        "form": pc.replace_with_mask(columns["form"], in_multiword, to_string_array(forms)),
        "misc": pc.if_else(in_multiword, "_", columns["misc"]),
        "range": scatter_strings(range_lines, len(token_indices)),
    }, word_offsets


def _build_paragraph_comments(spans: Sequence[ParagraphSpan]) -> list[str]:
    """Returns the `# newdoc` and `# newpar` comments for the first sentence of each paragraph."""
    comments = []
    previous_record = None
    for record, _, _ in spans:
        starts_record = record is not previous_record
        comment = ""
        if starts_record and record.starts_document:
            comment = format_comment_line("newdoc id", record.origin.doc_id) + record.origin.comments
        if record.paragraph_mode != "sentence" and (record.starts_paragraph or not starts_record):
            comment += "# newpar\n"
        comments.append(comment)
        previous_record = record
    return comments
