"""Common Crawl WET files. Each `conversion` record is a page, and its record number is used as its line."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import IO

from combo_beam.corpus.batching import batch_by_weight
from combo_beam.corpus.errors import BadRecordError, CorruptInputError, describe_error
from combo_beam.corpus.io.compression import open_decompressed, split_codec
from combo_beam.corpus.readers.base import Block, InputSource
from combo_beam.corpus.readers.fields import create_text_records
from combo_beam.corpus.records import (
    EXCERPT_CHARACTERS,
    MAX_RECORD_BYTES,
    RECORD_TOO_LARGE,
    TRUNCATED,
    Record,
    Rejection,
)

_HEADER_BY_FIELD = {
    "id": "WARC-Record-ID",
    "url": "WARC-Target-URI",
    "date": "WARC-Date",
    "language": "WARC-Identified-Content-Language",
}
Page = tuple[int, dict[str, str], bytes]
"""The record number, the header fields and the content."""


def read_wet(source: InputSource) -> Iterator[Block]:
    """Yields blocks of the pages of `source`. An invalid record becomes a `Rejection`."""
    with open_decompressed(source.file, split_codec(source.name)[1]) as stream:
        for pages in batch_by_weight(
            _iter_pages(stream, source.name), _get_weight, source.options.block_size
        ):
            yield partial(_parse_pages, source, pages)


def _get_weight(page: Page | Rejection) -> int:
    return EXCERPT_CHARACTERS if isinstance(page, Rejection) else len(page[2]) + 20


def _iter_pages(stream: IO[bytes], name: str) -> Iterator[Page | Rejection]:
    from warcio.archiveiterator import WARCIterator
    from warcio.exceptions import ArchiveLoadFailed

    record_number = 0
    try:
        records = WARCIterator(stream, no_record_parse=True)
        for record_number, record in enumerate(records, 1):
            content_length = record.rec_headers.get_header("Content-Length") or ""
            if not content_length.isdecimal():
                raise CorruptInputError("a record has no Content-Length; the file may be truncated")
            is_too_large = record.length > MAX_RECORD_BYTES
            content = record.raw_stream.read(EXCERPT_CHARACTERS if is_too_large else record.length)
            excerpt = content[:EXCERPT_CHARACTERS].decode(errors="replace")
            if is_too_large:
                yield Rejection(name, record_number, RECORD_TOO_LARGE, excerpt, byte_count=record.length)
            elif len(content) < record.length:
                yield Rejection(name, record_number, TRUNCATED, excerpt, is_corruption=True)
            elif record.rec_type == "conversion":
                headers = record.rec_headers
                fields = {
                    key: value
                    for key, header in _HEADER_BY_FIELD.items()
                    if (value := headers.get_header(header))
                }
                yield record_number, fields, content
            elif record.rec_type != "warcinfo":
                reason = f"a WARC {record.rec_type} record, not extracted text"
                yield Rejection(name, record_number, reason, excerpt, byte_count=record.length)
        if records.err_count:
            raise CorruptInputError("a record's Content-Length is wrong, so some text was skipped")
    except (ArchiveLoadFailed, CorruptInputError) as error:
        yield Rejection(
            name,
            record_number + 1,
            f"not readable as WET ({describe_error(error)[:200]})",
            is_corruption=True,
        )


def _parse_pages(source: InputSource, pages: list[Page | Rejection]) -> Iterator[Record]:
    source = replace(source, options=replace(source.options, text_key="text"))
    for page in pages:
        if isinstance(page, Rejection):
            yield page
            continue
        record_number, fields, content = page
        try:
            yield from create_text_records(
                {**fields, "text": content},
                source,
                record_number,
                byte_count=len(content),
                default_paragraph_mode="line",
            )
        except BadRecordError as error:
            excerpt = content[:EXCERPT_CHARACTERS].decode(errors="replace")
            yield Rejection(source.name, record_number, str(error), excerpt, byte_count=len(content))
