"""Rules that adjust the segmenter's logits for patterns that treebanks do not cover.

Treebanks contain no line breaks, and few citations or hashtags.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import regex

from combo_beam.corpus.arrays import Array, lengths_to_offsets
from combo_beam.model.segmentation.pretokenizer import PreTokens

# Magnitudes of the adjustments to the segmenter's logits.
_FORCING_LOGIT = 100.0
_NAME_INITIAL_PENALTY = 8.0
_SHORT_LINE_BONUS = 9.0

_ABBREVIATION_DOT = regex.compile(
    r"""\.(?:
        (?<=\b(?:et\s+al|[Ff]igs?|[Ee]qs?|pp|[Vv]ol|cf|ca|approx|e\.g|i\.e|vs)\.)(?=\s+[(\[]?[\p{Ll}\d])
        | (?<=(?P<after_word>\p{L}\x20)?\b(?:Nos?|Art|Sec|Ch)\.)(?=\s+\d)
        | (?<=\b\p{Lu}\p{M}*\.)(?=\s+(?:(?:\p{Ll}\p{M}*){2}|\p{Lu}\p{M}*\.))
        | (?<=\b(?:Adm|Capt|Col|Det|Drs|Gen|Gov|Lt|Maj|Prof|Rep|Rev|Sens?|Sgt)\.)(?=\s+\p{Lu}\p{M}*\p{Ll})
        | (?P<initial>)(?<=\b\p{Lu}[\p{Ll}\p{M}.]{1,20}\s+(?![IVX])\p{Lu}\p{M}*\.)(?=\s+\p{Lu}\p{M}*\p{Ll})
    )""",
    regex.VERBOSE,
)
_FOOTNOTE_MARKERS = regex.compile(
    r"""(?<=[\p{Ll}\p{M})]{2}[.!?]["\u201d]?)
    (?:(?:\[\d{1,3}\]|\s?\[citation\s+needed\]){1,9} | \d{1,3}(?:[,\u2013-]\d{1,3}){0,9})
    (?=\s+["\u201c]?\p{Lu}\p{M}*[\p{Ll}\s]|\s*(?:\0|$))""",
    regex.VERBOSE,
)
_NO_SENTENCE_BREAK = regex.compile(r"""\([^()\0.!?]{1,60}\)|,["'\u2019\u201d]\s""")
"""Matches a short parenthetical, or the end of a quotation that ends in a comma."""
_SINGLE_TOKEN = regex.compile(
    r"""\.(?:com|org|net|edu|gov|io|html?|pdf|docx?|xlsx?|csv|txt|jpe?g|png|gif|zip)\b
        (?<=(?<![A-Za-z\d_])(?P<token>[A-Za-z\d](?:\.?[A-Za-z\d_]){1,60}))
    | (?P<token>[\#@](?<![^\s\0].)[A-Za-z][A-Za-z\d_]{1,60})
    | (?P<token>\$\$+)
    | /(?:(?<=\bb/)c|(?<=\bw/)o)\b(?<=(?P<token>...))""",
    regex.VERBOSE,
)
_LIST_MARKER = regex.compile(r"\s*(?:[-*+\u2022\u2023\u25aa\u25e6]|\(?(?:\d{1,2}|[a-z])[.)])\s+\S")
_CAPITALIZED = regex.compile(r"\p{P}?\p{Lu}")
_MIN_WRAPPED_LINE_FRACTION = 0.7
"""A hard-wrapped line plus the next word reaches at least this fraction of the paragraph's longest line."""


def apply_boundary_rules(
    paragraphs: Sequence[str],
    pretokens: PreTokens,
    token_scores: Array,
    sentence_scores: Array,
    abbreviations_include_dot: bool,
) -> None:
    """Adjusts `token_scores` and `sentence_scores` in place.

    Args:
        paragraphs: The text of each paragraph.
        pretokens: The pre-tokens of `paragraphs`.
        token_scores: float32 `[pretoken_count]`, the logit that a token ends at each pre-token.
        sentence_scores: float32 `[pretoken_count]`, the logit that a sentence ends at each pre-token.
        abbreviations_include_dot: Whether the final dot of an abbreviation belongs to its token.
    """
    starts = lengths_to_offsets([len(text) + 1 for text in paragraphs])
    ends = pretokens.end_offsets + np.repeat(starts[:-1], np.diff(pretokens.paragraph_offsets))
    joined_text = "\0".join(paragraphs)
    for match in _SINGLE_TOKEN.finditer(joined_text):
        token_scores[slice(*np.searchsorted(ends, [match.start("token") + 1, match.end()]))] = -_FORCING_LOGIT
    for match in _NO_SENTENCE_BREAK.finditer(joined_text):
        sentence_scores[slice(*np.searchsorted(ends, [match.start() + 1, match.end()]))] -= _FORCING_LOGIT
    for match in _FOOTNOTE_MARKERS.finditer(joined_text):
        punctuation_index, last_index = np.searchsorted(ends, match.span())
        if ends[punctuation_index] == match.start():  # Otherwise the match is inside a URL or email address.
            token_scores[punctuation_index] = sentence_scores[last_index] = _FORCING_LOGIT
            sentence_scores[punctuation_index:last_index] = -_FORCING_LOGIT
    for match in _ABBREVIATION_DOT.finditer(joined_text):
        dot_index = np.searchsorted(ends, match.start() + 1)
        sentence_scores[dot_index] -= _FORCING_LOGIT if match["initial"] is None else _NAME_INITIAL_PENALTY
        if match["after_word"]:
            sentence_scores[np.searchsorted(ends, match.start("after_word") + 1)] -= _FORCING_LOGIT
        if (
            abbreviations_include_dot
            and sentence_scores[dot_index] < 0
            and ends[dot_index - 1] == match.start()
        ):
            token_scores[dot_index - 1] = -_FORCING_LOGIT
    for start, paragraph in zip(starts.tolist(), paragraphs, strict=False):
        text = paragraph.rstrip()
        if "\n" in text:
            for offset, bonus in _iter_line_break_bonuses(text):
                sentence_scores[np.searchsorted(ends, start + offset, "right") - 1] += bonus


def _iter_line_break_bonuses(paragraph: str) -> Iterator[tuple[int, float]]:
    """Yields the offset of each line break and the bonus for the sentence logit of the preceding pre-token.

    Line breaks that are consistent with hard wrapping are skipped.
    """
    lines = paragraph.split("\n")
    width = max((len(line.rstrip()) for line in lines if len(line.split(None, 1)) > 1), default=0)
    is_list = sum(1 for line in lines if _LIST_MARKER.match(line)) > 1
    offset = 0
    for raw_line, next_line in pairwise(lines):
        offset += len(raw_line) + 1
        line = raw_line.rstrip()
        next_words = next_line.split(None, 1)
        if not line or not next_words:
            continue
        is_short = len(line) + len(next_words[0]) < _MIN_WRAPPED_LINE_FRACTION * width
        if is_list and _LIST_MARKER.match(next_line):
            if is_short or line[-1] in ".:;!?" or line[0].isspace() or _LIST_MARKER.match(line):
                yield offset - 1, _FORCING_LOGIT
        elif is_short and line[-1] not in ",;-" and _CAPITALIZED.match(next_words[0]):
            yield offset - 1, _SHORT_LINE_BONUS
