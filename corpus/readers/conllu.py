"""CoNLL-U, CoNLL-U Plus and CoNLL-X files. Each sentence is a record."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from combo_beam.corpus.conllu_syntax import NEWDOC_PATTERN
from combo_beam.corpus.errors import BadRecordError, PartialRecordError
from combo_beam.corpus.io.streams import UNDECODABLE, TextStream
from combo_beam.corpus.readers.base import Block, InputSource
from combo_beam.corpus.readers.conllu_parser import parse_conllu_sentence
from combo_beam.corpus.readers.conllu_plus import convert_to_standard_columns, find_column_declaration
from combo_beam.corpus.readers.lines import check_decodable
from combo_beam.corpus.records import MAX_RECORD_BYTES, RECORD_TOO_LARGE, TRUNCATED, Origin, Record, Rejection
from combo_beam.corpus.unicode import count_bytes

CHARACTERS_PER_TEXT_CHARACTER = 10

_NEWDOC = re.compile(NEWDOC_PATTERN)
_BLANK_LINES = re.compile(r"\n[^\S\n]*\n")
_COMMENT_KEY = re.compile(r"(?m)^#[ \t]*([^=\n]*?)[ \t]*=")


@dataclass(frozen=True)
class _Context:
    """The state that earlier `# newdoc` and `# global.columns` comments set for the following sentences."""

    document: Origin | None = None
    columns: tuple[str, ...] | None = None

    def advance(self, name: str, first_line_number: int, text: str) -> "_Context":
        """Returns the context after `text`."""
        document = _find_last_document(name, first_line_number, text)
        columns = find_column_declaration(text)
        return _Context(document or self.document, columns or self.columns) if document or columns else self


class _LastSentence(NamedTuple):
    text: str
    line_count: int
    byte_count: int
    problem: str | None


def read_conllu(source: InputSource, conllx: bool = False) -> Iterator[Block]:
    """Yields blocks of whole sentences. A malformed sentence becomes a `Rejection`.

    Args:
        source: The input file.
        conllx: Whether the last two columns are the optional PHEAD and PDEPREL of CoNLL-X.
    """
    line_number = 1
    context = _Context()
    with source.open_text() as stream:
        while text := stream.read(source.options.block_size * CHARACTERS_PER_TEXT_CHARACTER):
            text, last_sentence = _finish_sentence(text, stream)
            last_line_number = line_number + text.count("\n")
            rejections = []
            if last_sentence.problem:
                rejections.append(
                    Rejection(
                        source.name,
                        last_line_number,
                        last_sentence.problem,
                        last_sentence.text,
                        byte_count=last_sentence.byte_count,
                    )
                )
            else:
                text += last_sentence.text
            yield partial(_parse_sentences, source, line_number, text, context, conllx, rejections)
            context = context.advance(source.name, line_number, text)
            line_number = last_line_number + last_sentence.line_count


def _finish_sentence(text: str, stream: TextStream) -> tuple[str, _LastSentence]:
    """Reads the rest of the last sentence of `text`. Returns the text before it, and the sentence."""
    start = text.rfind("\n\n") + 2 if "\n\n" in text else 0
    for blank in _BLANK_LINES.finditer(text, max(start - 1, 0)):
        start = blank.end()
    line_start = text.rfind("\n") + 1
    chunks = [text[start:line_start]]
    line_count = chunks[0].count("\n")
    byte_count = count_bytes(chunks[0])
    has_words = any(line[:1] not in "#" for line in chunks[0].split("\n"))
    line, line_byte_count = stream.finish_line(text[line_start:])
    while line:
        line_count += 1
        byte_count += line_byte_count + 1
        if byte_count <= MAX_RECORD_BYTES or len(chunks) == 1:
            chunks.append(line)
        if line.isspace() and has_words:
            break
        has_words = has_words or not (line.isspace() or line.startswith("#"))
        line, line_byte_count = stream.finish_line()
    problem = TRUNCATED if stream.is_truncated and not line and byte_count > 0 else None
    if byte_count > MAX_RECORD_BYTES:
        chunks = chunks[:100]
        problem = RECORD_TOO_LARGE
    return text[:start], _LastSentence("".join(chunks), line_count, byte_count, problem)


def _find_last_document(name: str, first_line_number: int, text: str) -> Origin | None:
    matches = list(_NEWDOC.finditer(text)) if "newdoc" in text else []
    if not matches:
        return None
    doc_id = (matches[-1][1] or "").strip().replace(UNDECODABLE, "\ufffd")
    line_number = first_line_number + text.count("\n", 0, matches[-1].start())
    return Origin(name, doc_id or f"{name}:{line_number}")


def _parse_sentences(
    source: InputSource,
    first_line_number: int,
    text: str,
    context: _Context,
    conllx: bool,
    rejections: list[Rejection],
) -> Iterator[Record]:
    all_lines = text.replace("\n\ufeff", "\n").split("\n")
    for start, stop in _find_sentences(all_lines):
        lines = all_lines[start:stop]
        line_number = first_line_number + start
        sentence_text = "\n".join(lines)
        previous_document = context.document
        context = context.advance(source.name, line_number, sentence_text)
        # Outside any `# newdoc`, a sentence is its own document.
        origin = context.document or Origin(source.name, f"{source.name}:{line_number}")
        try:
            check_decodable(sentence_text, source)
            if context.columns:
                lines = convert_to_standard_columns(lines, context.columns, line_number)
            sentence = parse_conllu_sentence(
                lines, origin, line_number, starts_document=origin is not previous_document, conllx=conllx
            )
        except BadRecordError as error:
            # Only the last block of a file can end without a blank line, or without a line break.
            lacks_blank_line = stop >= len(all_lines) - 1
            lacks_line_break = stop == len(all_lines)
            is_partial_line = (
                lacks_line_break and lines[-1].count("\t") < len(context.columns or range(10)) - 1
            )
            is_truncated = is_partial_line or (lacks_blank_line and isinstance(error, PartialRecordError))
            reason = f"{TRUNCATED}: {error}" if is_truncated else str(error)
            yield Rejection(source.name, line_number, reason, sentence_text, is_corruption=is_truncated)
            continue
        sentence.byte_count = count_bytes(sentence_text)
        if source.on_fields:
            source.on_fields(dict.fromkeys(_COMMENT_KEY.findall(sentence.comments)))
        yield sentence
    yield from rejections


def _find_sentences(lines: list[str]) -> Iterator[tuple[int, int]]:
    """Yields the start and stop index of each sentence. Comments that stand alone join the next sentence."""
    blank_indices = [index for index, line in enumerate(lines) if not line or line.isspace()]
    start = 0
    previous_blank = -1
    for blank in [*blank_indices, len(lines)]:
        if previous_blank + 1 == start == blank:
            start += 1
        has_words = any(line[0] != "#" for line in reversed(lines[previous_blank + 1 : blank]))
        if has_words or (blank == len(lines) and start < blank):
            yield start, blank
            start = blank + 1
        previous_blank = blank
