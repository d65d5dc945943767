"""Splits the lines of a CSV or TSV file into rows of cells, as the `csv` module reads them."""

import csv
import re
from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from combo_beam.corpus.errors import CorruptInputError
from combo_beam.corpus.io.streams import TextStream
from combo_beam.corpus.records import MAX_RECORD_BYTES, RECORD_TOO_LARGE

# A spreadsheet quotes each cell that contains a quotation mark, and doubles that mark.
_SPREADSHEET_QUOTING = re.compile(r'(?:(?:"(?:[^"]|"")*+(?:"|\Z)|[^"\t\r\n]*+)(?:[\t\r\n]|\Z))*+')
_LINE = re.compile(r"[^\r\n]*+(?:\r\n?|\n)|[^\r\n]++")
_QUOTING_SAMPLE_LINES = 2000
_MAX_AMBIGUOUS_CELL_LINES = 100
_MAX_LOOKAHEAD_CHARACTERS = 1 << 22
_READ_CHARACTERS = 1 << 16


class Dialect(NamedTuple):
    """The delimiter and quoting rules of a table."""

    delimiter: str
    quoting: str | None
    """As in `ReadOptions`."""
    has_space_after_delimiter: bool = False


class Row(NamedTuple):
    """The cells of a row that starts at line number `line`. `problem` describes a quoting error, if any."""

    line: int
    cells: list[str]
    problem: str = ""
    has_skipped_lines: bool = False
    """Whether `problem` made the parser consume further lines, which may have been rows."""
    is_unterminated: bool = False
    """Whether the file ends in this row, without a line break or inside a quoted cell."""


class LineReader:
    """An iterator over the lines of `stream`, including their line endings, with lookahead."""

    def __init__(self, stream: TextStream) -> None:
        self._stream = stream
        self._buffer = deque[str]()
        self.line_number = 0
        """The 1-based number of the line that was returned last."""
        self.is_unterminated = False
        """Whether that line had no line ending, or there was none left."""

    def peek(self, count: int) -> list[str]:
        """Returns up to `count` of the next lines without consuming them, or fewer if they are very long.

        Raises:
            CorruptInputError: A line exceeds `MAX_RECORD_BYTES`.
        """
        size = 0
        while len(self._buffer) < count and size < _MAX_LOOKAHEAD_CHARACTERS:
            if not (text := self._stream.read(_READ_CHARACTERS)):
                break
            last_line_start = max(text.rfind("\n"), text.rfind("\r")) + 1
            last_line = self._stream.finish_line(text[last_line_start:])
            if last_line.is_oversized:
                raise CorruptInputError(f"a row is {RECORD_TOO_LARGE}")
            text = text[:last_line_start]
            if last_line.text.endswith(("\n", "\r")) or not self._stream.is_truncated:
                text += last_line.text
            self._buffer += _LINE.findall(text)
            size += len(text)
        return list(islice(self._buffer, count))

    def __iter__(self) -> "LineReader":
        return self

    def __next__(self) -> str:
        if not (self._buffer or self.peek(1)):
            self.is_unterminated = True
            raise StopIteration
        line = self._buffer.popleft()
        self.line_number += 1
        self.is_unterminated = not line.endswith(("\n", "\r"))
        return line.removeprefix("\ufeff")


def split_line(line: str, delimiter: str, quoting: str | None) -> list[str]:
    """Splits a single `line`, such as a header, at `delimiter`. `quoting` is as in `ReadOptions`."""
    line = line[:_READ_CHARACTERS].removeprefix("\ufeff").rstrip("\r\n")
    if quoting == "none":
        return line.split(delimiter)
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=delimiter != " "), [])


def iter_rows(lines: LineReader, dialect: Dialect, column_count: int) -> Iterator[Row]:
    """Yields the remaining rows.

    Args:
        lines: The lines after the header.
        dialect: The dialect. If `quoting` is None, the quoting of tab-separated text is inferred.
        column_count: The number of header cells.
    """
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_BYTES))
    infers_quoting = dialect.quoting is None and dialect.delimiter == "\t"
    is_quoted = dialect.quoting != "none"
    if infers_quoting:
        is_quoted = _SPREADSHEET_QUOTING.fullmatch("".join(lines.peek(_QUOTING_SAMPLE_LINES))) is not None
    for line in lines:
        cells = line.rstrip("\r\n").split(dialect.delimiter)
        has_quotes = is_quoted and '"' in line
        if has_quotes and infers_quoting and _is_unquoted_row(line, lines, column_count):
            is_quoted = has_quotes = False
        if has_quotes:
            yield _parse_quoted_row(line, lines, dialect)
        else:
            yield Row(lines.line_number, cells, is_unterminated=lines.is_unterminated)


def _is_unquoted_row(line: str, lines: LineReader, column_count: int) -> bool:
    """Returns whether the quotation marks in a tab-separated `line` are text.

    Raises:
        CorruptInputError: The line opens a quoted cell, and both readings give whole rows.
    """
    if line.count("\t") != column_count - 1:
        return False
    if not _SPREADSHEET_QUOTING.fullmatch(line):
        return True
    if line.count('"') % 2 == 0:
        return False
    next_lines = lines.peek(_MAX_AMBIGUOUS_CELL_LINES)
    reader = csv.reader([line, *next_lines], delimiter="\t", strict=True)
    try:
        is_whole_if_quoted = len(next(reader)) == column_count
    except csv.Error:
        is_whole_if_quoted = False
    continuation_lines = next_lines[: reader.line_num - 1 if is_whole_if_quoted else 1]
    is_whole_if_unquoted = all(other.count("\t") == column_count - 1 for other in continuation_lines)
    if is_whole_if_quoted and is_whole_if_unquoted:
        raise CorruptInputError(
            f"lines {lines.line_number} to {lines.line_number + len(continuation_lines)} are either one row "
            "with a quoted cell or several rows with quotation marks; give --quoting csv or --quoting none"
        )
    return is_whole_if_unquoted


def _parse_quoted_row(first_line: str, lines: LineReader, dialect: Dialect) -> Row:
    line_number = lines.line_number

    def iter_row_lines() -> Iterator[str]:
        yield first_line
        size = len(first_line)
        for line in lines:
            size += len(line)
            if size > MAX_RECORD_BYTES:
                raise csv.Error
            yield line

    # Leading spaces belong to a cell, except before its opening quote in a file written as `a, "b"`.
    skips_spaces = dialect.has_space_after_delimiter and f'{dialect.delimiter} "' in first_line
    reader = csv.reader(
        iter_row_lines(), delimiter=dialect.delimiter, strict=True, skipinitialspace=skips_spaces
    )
    try:
        return Row(line_number, next(reader), is_unterminated=lines.is_unterminated)
    except csv.Error:
        has_skipped_lines = lines.line_number > line_number
        problem = (
            'a cell that starts with " must end with ", and each " inside it must be doubled (see --quoting)'
        )
        if has_skipped_lines:
            problem += f"; the input up to line {lines.line_number} was skipped"
        return Row(
            line_number,
            [first_line],
            problem=problem,
            has_skipped_lines=has_skipped_lines,
            is_unterminated=lines.is_unterminated,
        )
