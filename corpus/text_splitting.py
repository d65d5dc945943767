"""Finds paragraphs, and splits text of any length into slices of bounded size."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import regex

from combo_beam.corpus.records import MAX_SENTENCE_CHARACTERS, ParagraphMode, RawTextRecord
from combo_beam.corpus.unicode import SEPARATOR_CHARACTERS, count_bytes, has_words

TEXT_SLICE_SIZE = 200_000

_PARAGRAPH_BREAKS = {
    "blank": regex.compile(
        rf"(?:\n[[{SEPARATOR_CHARACTERS}]--\n]*+\n|\u2029)[{SEPARATOR_CHARACTERS}]*+", regex.V1
    ),
    "line": regex.compile(rf"[\n\r\x0b\x0c\x85\u2028\u2029][{SEPARATOR_CHARACTERS}]*+"),
}
# Split points for an overlong paragraph, most probable sentence boundary first. Each searches backward.
_SPLIT_PATTERNS = [
    regex.compile(pattern, regex.REVERSE)
    for pattern in (
        rf"""(?<=\b\p{{Ll}}{{2,20}}[.!?]["'\u201d)]?[{SEPARATOR_CHARACTERS}])(?=\p{{Lu}})|(?<=[\u3002\uff01\uff1f])(?=\p{{L}})""",
        rf"(?<=\p{{Sentence_Terminal}}[{SEPARATOR_CHARACTERS}])(?=[^{SEPARATOR_CHARACTERS}])",
        rf"(?<=\n)(?=[^{SEPARATOR_CHARACTERS}])",
        rf"(?<=[{SEPARATOR_CHARACTERS}])(?=[^{SEPARATOR_CHARACTERS}])",
    )
]
_LAST_GRAPHEME = regex.compile(r"(?r)(?<![\u200d\p{M}])(?=[\p{L}\p{N}\p{P}])(?!\p{GCB=Extend})")
_SEPARATOR_RUN = regex.compile(f"[{SEPARATOR_CHARACTERS}]*+")


def find_paragraphs(text: str, paragraph_mode: ParagraphMode) -> Iterator[tuple[int, int]]:
    """Yields the start and end offset of each paragraph with words, including its trailing whitespace.

    Args:
        text: The text to search.
        paragraph_mode: Whether a blank line or any line break ends a paragraph.
    """
    start = 0
    for end in [*(match.end() for match in _PARAGRAPH_BREAKS[paragraph_mode].finditer(text)), len(text)]:
        if has_words(text[start:end]):
            yield start, end
        start = end


def iter_text_slices(
    read: Callable[[int], str], size: int, paragraph_mode: ParagraphMode
) -> Iterator[tuple[str, bool]]:
    """Splits a text stream into consecutive slices, at paragraph boundaries where possible.

    Args:
        read: Returns up to the specified number of characters, or an empty string at the end.
        size: The approximate length of a slice in characters.
        paragraph_mode: Whether a blank line or any line break ends a paragraph.

    Yields:
        Each slice, and whether it ends at the end of a paragraph.
    """
    buffer = read(size)
    while next_text := read(max(size // 4, 1) if len(buffer) <= size else len(buffer) // 4):
        buffer += next_text
        if len(buffer) > size and (split_point := _find_split_point(buffer, size, paragraph_mode)):
            position, ends_paragraph = split_point
            yield buffer[:position], ends_paragraph
            buffer = buffer[position:]
            buffer += read(max(size - len(buffer), 0))
    yield buffer, True


def _find_split_point(text: str, size: int, paragraph_mode: ParagraphMode) -> tuple[int, bool] | None:
    """Returns a split offset and whether it ends a paragraph, or None if more text is needed."""
    match = _PARAGRAPH_BREAKS[paragraph_mode].search(text, size * 7 // 8)
    if match and match.end() < len(text):
        return match.end(), True
    # A paragraph is split only if it is itself long.
    ends = [
        match.end()
        for match in _PARAGRAPH_BREAKS[paragraph_mode].finditer(text, size // 4)
        if match.end() < len(text)
    ]
    if ends:
        return ends[-1], True
    for pattern in _SPLIT_PATTERNS:
        if match := pattern.search(text, size // 4):
            separators = _SEPARATOR_RUN.match(text, match.start())
            return separators.end(), False
    if len(text) < MAX_SENTENCE_CHARACTERS:
        return None
    last = _LAST_GRAPHEME.search(text, len(text) - 1000)
    return (last.start() if last else len(text)), not has_words(text[-1000:])


def split_text_record(record: RawTextRecord) -> Iterator[RawTextRecord]:
    """Yields `record` itself or, if it is very long, those of its slices that contain words."""
    if len(record.text) <= 2 * TEXT_SLICE_SIZE or record.paragraph_mode == "sentence":
        yield record
        return
    position = 0

    def read_characters(count: int) -> str:  # io.StringIO would copy the text at four bytes per character.
        nonlocal position
        position += count
        return record.text[position - count : position]

    template = record
    offset = record.offset
    for text, ends_paragraph in iter_text_slices(read_characters, TEXT_SLICE_SIZE, record.paragraph_mode):
        is_last = offset + len(text) == record.offset + len(record.text)
        if has_words(text):
            yield replace(
                template,
                text=text,
                offset=offset,
                byte_count=count_bytes(text),
                ends_paragraph=record.ends_paragraph if is_last else ends_paragraph,
            )
            template = replace(
                template,
                starts_document=False,
                starts_record=False,
                starts_paragraph=ends_paragraph,
                repair_count=0,
            )
        offset += len(text)
