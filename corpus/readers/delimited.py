"""CSV and TSV files. Each row below the header is a record, and its row number is used as its line."""

from collections.abc import Iterator
from functools import partial

from combo_beam.corpus.batching import batch_by_weight
from combo_beam.corpus.errors import BadRecordError, PartialRecordError
from combo_beam.corpus.readers.base import Block, InputSource
from combo_beam.corpus.readers.delimited_header import Header, read_header
from combo_beam.corpus.readers.delimited_rows import LineReader, Row, iter_rows
from combo_beam.corpus.readers.fields import create_text_records
from combo_beam.corpus.readers.lines import check_decodable
from combo_beam.corpus.records import TRUNCATED, Record, Rejection, SkippedLine
from combo_beam.corpus.unicode import count_bytes

_ROW_OVERHEAD = 20


def read_table(default_delimiter: str, source: InputSource) -> Iterator[Block]:
    """Yields blocks of rows. A malformed row becomes a `Rejection`.

    Args:
        default_delimiter: The delimiter to try first in the search for the header.
        source: The input file.

    Raises:
        CorruptInputError: The header is missing or invalid, or a row exceeds the size limit.
    """
    with source.open_text(keep_line_endings=True) as stream:
        lines = LineReader(stream)
        if not (header := read_header(lines, default_delimiter, source.options)):
            return
        first_row_number = 1
        for rows in batch_by_weight(
            _iter_items(lines, header, source), _get_weight, source.options.block_size
        ):
            yield partial(_parse_rows, source, header, rows, first_row_number)
            first_row_number += sum(isinstance(row, Row) for row in rows)


def _iter_items(lines: LineReader, header: Header, source: InputSource) -> Iterator[Row | SkippedLine]:
    """Yields the titles, and then each row that is not empty."""
    yield from (_create_skipped_line(source, 1, title) for title in header.titles)
    row_count = 0
    for row in iter_rows(lines, header.dialect, len(header.cells)):
        if not "".join(row.cells).strip():
            continue
        if row.cells[0].strip() == header.cells[0] and list(map(str.strip, row.cells)) == header.cells:
            yield _create_skipped_line(source, row_count + 1, header.dialect.delimiter.join(row.cells))
        else:
            row_count += 1
            yield row


def _get_weight(item: Row | SkippedLine) -> int:
    return sum(map(len, item.cells)) + _ROW_OVERHEAD if isinstance(item, Row) else 0


def _create_skipped_line(source: InputSource, next_row_number: int, text: str) -> SkippedLine:
    return SkippedLine(source.name, next_row_number, text, count_bytes(text))


def _parse_rows(
    source: InputSource, header: Header, rows: list[Row | SkippedLine], row_number: int
) -> Iterator[Record]:
    for row in rows:
        if isinstance(row, SkippedLine):
            yield row
            continue
        text = header.dialect.delimiter.join(row.cells)
        try:
            check_decodable(text, source)
            yield from create_text_records(
                _get_fields(row, header, source), source, row_number, count_bytes(text)
            )
        except BadRecordError as error:
            reason = f"{error} (line {row.line} of the file)"
            is_truncated = row.is_unterminated and isinstance(error, PartialRecordError)
            if is_truncated and not row.has_skipped_lines:
                reason = f"{TRUNCATED}: {reason}"
            yield Rejection(
                source.name, row_number, reason, text, is_corruption=is_truncated or row.has_skipped_lines
            )
        row_number += 1


def _get_fields(row: Row, header: Header, source: InputSource) -> dict[str, str]:
    names = header.names
    cells = row.cells
    delimiter = header.dialect.delimiter
    text_keys = source.options.text_keys
    if row.problem:
        raise PartialRecordError(row.problem)
    check_decodable("".join(names), source)
    if len(names) == 1:  # Files with one column rarely quote a comma.
        cells = [delimiter.join(cells)]
    # Trailing empty cells are often left out, but a row that ends within its texts may be part of a row.
    named_column_count = max(count for count, name in enumerate(names, 1) if name)
    is_short = len(cells) < min(max(map(names.index, text_keys)) + 2, named_column_count)
    # Trailing delimiters add unnamed columns, into which an unquoted delimiter would shift part of a text.
    overflow = cells[named_column_count:] if len(cells) > len(names) else []
    if is_short or "".join(overflow).strip():
        raise (PartialRecordError if is_short else BadRecordError)(
            f"{len(cells)} cell(s), but the header has {len(names)}; "
            f"a cell that contains a line break or {delimiter!r} must be quoted"
        )
    padded_cells = cells + [""] * (len(names) - len(cells))
    return {
        name or f"column {column_number}": cell if name in text_keys else cell.strip().replace("\r\n", "\n")
        for column_number, (name, cell) in enumerate(zip(names, padded_cells, strict=False), 1)
        if name or cell.strip()
    }
