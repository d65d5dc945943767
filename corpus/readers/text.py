"""Plain text: the file is one document, and its paragraphs are the records."""

from collections.abc import Iterator
from functools import partial

from combo_beam.corpus.io.streams import UNDECODABLE, describe_decoding_error
from combo_beam.corpus.readers.base import Block, InputSource
from combo_beam.corpus.records import EmptyRecord, Origin, ParagraphMode, RawTextRecord, Record, Rejection
from combo_beam.corpus.text_splitting import find_paragraphs, iter_text_slices
from combo_beam.corpus.unicode import count_bytes


def read_text(source: InputSource) -> Iterator[Block]:
    """Yields blocks of the paragraphs of `source`. An undecodable paragraph becomes a `Rejection`."""
    paragraph_mode = source.options.paragraphs or "blank"
    origin = Origin(source.name, f"{source.name}:1")
    line_number = 1
    offset = 0
    starts_paragraph = starts_document = True
    with source.open_text() as stream:
        for text, ends_paragraph in iter_text_slices(stream.read, source.options.block_size, paragraph_mode):
            text_slice = RawTextRecord(
                origin,
                line_number,
                text,
                paragraph_mode=paragraph_mode,
                offset=offset,
                starts_document=starts_document,
                starts_record=starts_paragraph,
                starts_paragraph=starts_paragraph,
                ends_paragraph=ends_paragraph,
            )
            block = partial(_parse_paragraphs, text_slice, paragraph_mode, source.options.encoding)
            yield block
            if starts_document and any(isinstance(record, RawTextRecord) for record in block()):
                starts_document = False
            line_number += text.count("\n")
            offset += len(text)
            starts_paragraph = ends_paragraph


def _parse_paragraphs(
    text_slice: RawTextRecord, paragraph_mode: ParagraphMode, encoding: str
) -> Iterator[Record]:
    spans = list(find_paragraphs(text_slice.text, paragraph_mode))
    if not spans and text_slice.offset == 0:
        yield EmptyRecord(text_slice.line)
    line_number = text_slice.line
    previous_start = 0
    starts_document = text_slice.starts_document
    for start, end in spans:
        text = text_slice.text[start:end]
        line_number += text_slice.text.count("\n", previous_start, start)
        previous_start = start
        error_offset = text.find(UNDECODABLE)
        if error_offset >= 0:
            error_line_number = line_number + text.count("\n", 0, error_offset)
            yield Rejection(
                text_slice.origin.source, error_line_number, describe_decoding_error(encoding), text
            )
            continue
        starts_paragraph = text_slice.starts_paragraph or start > 0
        yield RawTextRecord(
            text_slice.origin,
            line_number,
            text,
            paragraph_mode=paragraph_mode,
            offset=text_slice.offset + start,
            starts_document=starts_document,
            starts_record=starts_paragraph,
            starts_paragraph=starts_paragraph,
            ends_paragraph=text_slice.ends_paragraph or end < len(text_slice.text),
            byte_count=count_bytes(text),
        )
        starts_document = False
