"""Reading of formats with one record per line, and the parsers of the `lines` and `tokens` formats."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate

from combo_beam.corpus.errors import BadRecordError, PartialRecordError
from combo_beam.corpus.io.streams import UNDECODABLE, describe_decoding_error
from combo_beam.corpus.readers.base import Block, InputSource
from combo_beam.corpus.records import (
    MAX_SENTENCE_CHARACTERS,
    MAX_SENTENCE_WORDS,
    RECORD_TOO_LARGE,
    SENTENCE_TOO_LONG,
    TRUNCATED,
    Origin,
    PretokenizedSentence,
    RawTextRecord,
    Record,
    Rejection,
)
from combo_beam.corpus.unicode import count_bytes, format_comment_line, has_words, normalize_nfc, split_words

LineParser = Callable[[InputSource, int, str], Sequence[Record]]


def read_by_line(parse: LineParser, source: InputSource) -> Iterator[Block]:
    """Yields blocks of whole lines. Blank lines are not records.

    Args:
        parse: Parses one line. If it raises `BadRecordError`, the line becomes a `Rejection`.
        source: The input file.
    """
    line_number = 1
    with source.open_text() as stream:
        while text := stream.read(source.options.block_size):
            last_line_start = text.rfind("\n") + 1
            last_line = stream.finish_line(text[last_line_start:])
            last_line_number = line_number + text.count("\n")
            is_partial = last_line.text and stream.is_truncated and not last_line.text.endswith("\n")
            text = text[:last_line_start]
            rejections = []
            if last_line.is_oversized or is_partial:
                reason = RECORD_TOO_LARGE if last_line.is_oversized else TRUNCATED
                rejections.append(
                    Rejection(
                        source.name, last_line_number, reason, last_line.text, byte_count=last_line.byte_count
                    )
                )
            else:
                text += last_line.text
            yield partial(_parse_lines, parse, source, line_number, text, rejections)
            line_number = last_line_number + 1


def _parse_lines(
    parse: LineParser, source: InputSource, first_line_number: int, text: str, rejections: list[Rejection]
) -> Iterator[Record]:
    lines = text.split("\n")
    # A block ends in a line break, unless it is the last of a file that does not.
    unterminated_line_number = first_line_number + len(lines) - 1
    for line_number, line in enumerate(lines, first_line_number):
        line = line.removeprefix("\ufeff")  # Concatenated files have a byte order mark each.
        if not has_words(line):
            continue
        try:
            yield from parse(source, line_number, line)
        except BadRecordError as error:
            is_truncated = isinstance(error, PartialRecordError) and line_number == unterminated_line_number
            reason = f"{TRUNCATED}: {error}" if is_truncated else str(error)
            yield Rejection(source.name, line_number, reason, line, is_corruption=is_truncated)
    yield from rejections


def parse_sentence_line(source: InputSource, line_number: int, line: str) -> list[RawTextRecord]:
    """Returns `line`, which is line `line_number` of `source`, as one untokenized sentence.

    Raises:
        BadRecordError: The line is undecodable or too long.
    """
    check_decodable(line, source)
    if len(line) > 2 * MAX_SENTENCE_WORDS:
        _split_within_limits(line)
    origin = Origin(source.name, f"{source.name}:{line_number}")
    return [RawTextRecord(origin, line_number, line, paragraph_mode="sentence", byte_count=count_bytes(line))]


def parse_token_line(source: InputSource, line_number: int, line: str) -> list[PretokenizedSentence]:
    """Returns `line`, which is line `line_number` of `source`, as a sentence of space-separated words.

    Raises:
        BadRecordError: The line is undecodable or too long.
    """
    check_decodable(line, source)
    origin = Origin(source.name, f"{source.name}:{line_number}")
    sentence = create_pretokenized_sentence(origin, line_number, _split_within_limits(line))
    sentence.byte_count = count_bytes(line)
    return [sentence]


def check_decodable(text: str, source: InputSource) -> None:
    """Raises `BadRecordError` if `text` was decoded from invalid bytes of `source`."""
    if UNDECODABLE in text:
        raise BadRecordError(describe_decoding_error(source.options.encoding))


def _split_within_limits(line: str) -> list[str]:
    if len(line) > MAX_SENTENCE_CHARACTERS:
        raise BadRecordError(SENTENCE_TOO_LONG)
    words = split_words(normalize_nfc(line))
    if len(words) > MAX_SENTENCE_WORDS:
        raise BadRecordError(SENTENCE_TOO_LONG)
    return words


def create_pretokenized_sentence(
    origin: Origin, line: int, forms: Sequence[str], starts_document: bool = True
) -> PretokenizedSentence:
    """Returns an unannotated sentence whose text is `forms` joined by spaces.

    Args:
        origin: The document of the sentence.
        line: Its line number.
        forms: Its words, at least one.
        starts_document: Whether it is the first sentence of its document, and so has a `# newdoc` comment.
    """
    starts = list(accumulate([len(form) + 1 for form in forms[:-1]], initial=0))
    return PretokenizedSentence(
        origin,
        line,
        text=" ".join(forms),
        columns=[forms, *[("_",) * len(forms)] * 8],
        starts=starts,
        ends=[start + len(form) for start, form in zip(starts, forms, strict=True)],
        starts_document=starts_document,
        comments=format_comment_line("newdoc id", origin.doc_id) if starts_document else "",
    )
