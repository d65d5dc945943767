"""Splits text into pre-tokens in linear time. A token consists of one or more consecutive pre-tokens."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import regex
from tokenizers import Tokenizer

from combo_beam.corpus.arrays import Array, dictionary_encode, lengths_to_offsets, to_string_array
from combo_beam.corpus.unicode import SEPARATOR_CHARACTERS

NO_GAP, SPACE_GAP, PARAGRAPH_END, SUBWORD_END = range(4)

UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_EXTEND = r"\p{GCB=Extend}\p{GCB=ZWJ}\p{GCB=SpacingMark}"
# Regional indicators are matched first, because \X rescans all preceding ones, which takes quadratic time.
# A Prepend character must not consume a following separator.
_GRAPHEME = rf"(?:\p{{GCB=RI}}{{1,2}}[{_EXTEND}]*+|\p{{GCB=Prepend}}++(?:(?![{SEPARATOR_CHARACTERS}])\X)?|\X)"
_URL_TERMINATORS = (
    SEPARATOR_CHARACTERS
    + UNSPACED_SCRIPTS
    + r"""<>"()\[\]\u2014\u2018-\u201f\u2026\u00ab\u00bb\u3000-\u303f\uff00-\uffef"""
)
_URL_PUNCTUATION = ".,;:!?'*"
_URL = (
    rf"(?i:https?://|ftp://|www\.)"
    rf"(?:[{_URL_PUNCTUATION}]*+"
    rf"(?:[^{_URL_TERMINATORS}{_URL_PUNCTUATION}]++|\([^{_URL_TERMINATORS}]*+\)))++[{_EXTEND}]*+"
)
_EMAIL = (
    rf"[A-Za-z0-9][A-Za-z0-9._%+\-]{{0,63}}+@[A-Za-z0-9\-]++(?:\.[A-Za-z0-9\-]++)++(?![\p{{L}}{_EXTEND}])"
)
_DASHES = rf"(?:\u2014++|\u2026++)[{_EXTEND}]*+"
_LETTER = rf"[\p{{L}}--[{UNSPACED_SCRIPTS}\p{{Extended_Pictographic}}]]"
_PRETOKEN = "|".join(
    [
        r"[A-Za-z]++(?=[ \n]|[,.][ \n])|[,.](?=[ \n])",  # This is a fast path for the most common cases.
        _URL,
        _EMAIL,
        rf"(?={_LETTER})(?:[A-Za-z]++(?![^\x00-\x7f])|(?={_LETTER}){_GRAPHEME}|[\u00ad\u2060]++(?={_LETTER}))++",
        rf"\p{{Nd}}++[{_EXTEND}]*+",
        _DASHES,
        _GRAPHEME,
    ]
)
_GAP_AND_PRETOKEN = regex.compile(rf"[{SEPARATOR_CHARACTERS}]*+(?:{_PRETOKEN})", regex.V1)
_LEADING_GAP = regex.compile(rf"[{SEPARATOR_CHARACTERS}]*+")
_TRAILING_GAP = regex.compile(rf"(?r)[{SEPARATOR_CHARACTERS}]*+")
_STANDALONE_TOKEN = regex.compile(
    rf"(?:{_URL}|{_EMAIL}|{_DASHES}|(?=[\p{{Extended_Pictographic}}\p{{GCB=RI}}]).+)", regex.V1
)


@dataclass(frozen=True)
class PreTokens:
    """The pre-tokens of a batch of paragraphs. A gap is the whitespace between two pre-tokens.

    Attributes:
        types: The distinct pre-token strings.
        type_ids: Integer `[pretoken_count]`, indices into `types`.
        texts_with_gaps: string `[pretoken_count]`, each pre-token preceded by its gap.
        gap_lengths: int64 `[pretoken_count]`, the length of the gap before each pre-token.
        end_offsets: int64 `[pretoken_count]`, the end offset of each pre-token within its paragraph.
        paragraph_offsets: int64 `[paragraph_count + 1]`, the index of each paragraph's first pre-token.
    """

    types: list[str]
    type_ids: Array
    texts_with_gaps: pa.Array
    gap_lengths: Array
    end_offsets: Array
    paragraph_offsets: Array

    @property
    def gap_ids(self) -> Array:
        """int64 `[pretoken_count]`, the gap after each pre-token: NO_GAP, SPACE_GAP or PARAGRAPH_END."""
        gap_ids = np.roll(self.gap_lengths > 0, -1).astype(np.int64)
        gap_ids[self.paragraph_offsets[1:] - 1] = PARAGRAPH_END
        return gap_ids

    def find_subword_boundaries(self, paragraphs: Sequence[str], tokenizer: Tokenizer) -> Array:
        """Finds the pre-tokens that are followed, with no gap, by the start of a subword.

        Args:
            paragraphs: The paragraphs that these pre-tokens come from.
            tokenizer: The subword tokenizer.

        Returns:
            A bool mask `[pretoken_count]`.
        """
        paragraph_starts = lengths_to_offsets([len(text) + 1 for text in paragraphs])
        is_subword_start = np.zeros(paragraph_starts[-1], bool)
        for paragraph_start, text in zip(paragraph_starts.tolist(), paragraphs, strict=False):
            subword_spans = tokenizer.encode(text, add_special_tokens=False).offsets
            is_subword_start[[paragraph_start + start for start, _ in subword_spans]] = True
        ends = self.end_offsets + np.repeat(paragraph_starts[:-1], np.diff(self.paragraph_offsets))
        return is_subword_start[ends] & (self.gap_ids == NO_GAP)

    def find_standalone_tokens(self) -> Array:
        """Returns a bool mask `[pretoken_count]` of the pre-tokens that are complete tokens in any context.

        These are URLs, email addresses, emoji, dashes and ellipses.
        """
        is_standalone = [
            not text.isalnum() and _STANDALONE_TOKEN.fullmatch(text) is not None for text in self.types
        ]
        return np.array(is_standalone, bool)[self.type_ids]


def get_trailing_whitespace(text: str) -> str:
    """Returns the run of separator characters at the end of `text`, which may be empty."""
    return _TRAILING_GAP.match(text)[0]


def pretokenize_paragraphs(paragraphs: Sequence[str]) -> PreTokens:
    """Returns the pre-tokens of `paragraphs`, each of which must contain a non-separator character."""
    matches = [
        _GAP_AND_PRETOKEN.findall(text, 0, len(text) - len(get_trailing_whitespace(text)))
        for text in paragraphs
    ]
    pretoken_counts = np.fromiter(map(len, matches), np.int64, len(matches))
    paragraph_offsets = lengths_to_offsets(pretoken_counts)
    texts_with_gaps = to_string_array(list(chain.from_iterable(matches)))

    unique_texts, unique_text_ids = dictionary_encode(texts_with_gaps)
    gap_lengths = [_get_gap_length(text) for text in unique_texts]
    types, type_ids = dictionary_encode(
        to_string_array([text[length:] for text, length in zip(unique_texts, gap_lengths, strict=True)])
    )
    character_offsets = lengths_to_offsets(pc.utf8_length(texts_with_gaps).to_numpy())
    paragraph_starts = character_offsets[paragraph_offsets[:-1]]
    return PreTokens(
        types=types,
        type_ids=type_ids[unique_text_ids],
        texts_with_gaps=texts_with_gaps,
        gap_lengths=np.array(gap_lengths, np.int64)[unique_text_ids],
        end_offsets=character_offsets[1:] - np.repeat(paragraph_starts, pretoken_counts),
        paragraph_offsets=paragraph_offsets,
    )


def _get_gap_length(text: str) -> int:
    if text[0] == " " and text[1].isalnum():
        return 1
    return _LEADING_GAP.match(text).end()
