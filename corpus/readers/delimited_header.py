"""Finds the header of a CSV or TSV file, and with it the delimiter."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from combo_beam.corpus.errors import CorruptInputError, MissingColumnError
from combo_beam.corpus.io.streams import UNDECODABLE, describe_decoding_error
from combo_beam.corpus.readers.base import ReadOptions
from combo_beam.corpus.readers.delimited_rows import Dialect, LineReader, split_line

_DELIMITERS = ",\t;|"
_MAX_HEADER_LINE_NUMBER = 50
_LOOKAHEAD_LINE_COUNT = 10
_MAX_LISTED_COLUMNS = 20


@dataclass(frozen=True)
class Header:
    """The header row of a table, and the dialect that was inferred from it."""

    dialect: Dialect
    cells: list[str]
    """The header cells, without surrounding whitespace."""
    names: list[str]
    """The unique column names, in the letter case of the options that name them."""
    titles: list[str]
    """The lines above the header that are not empty."""


def read_header(lines: LineReader, default_delimiter: str, options: ReadOptions) -> Header | None:
    """Consumes the lines up to the first that names every text key. Returns None if the file is blank.

    Args:
        lines: The lines of the file.
        default_delimiter: The delimiter to try first, unless `options.delimiter` is set.
        options: The read options.

    Raises:
        MissingColumnError: No line names the keys, or that line is a data row below another header.
        CorruptInputError: The encoding is wrong, or a column that an option names occurs twice.
    """
    while (next_lines := lines.peek(1)) and not next_lines[0].strip():
        next(lines)
    if not (first_lines := lines.peek(_MAX_HEADER_LINE_NUMBER + _LOOKAHEAD_LINE_COUNT)):
        return None
    delimiters = options.delimiter or "".join(dict.fromkeys(default_delimiter + _DELIMITERS))
    text_keys = {key.casefold() for key in options.text_keys}
    for index, line in enumerate(first_lines[:_MAX_HEADER_LINE_NUMBER]):
        for delimiter in delimiters:
            cells = [cell.strip() for cell in split_line(line, delimiter, options.quoting)]
            if text_keys <= {cell.casefold() for cell in cells}:
                if not _are_titles(first_lines, index, delimiter, delimiters, options.quoting):
                    raise _create_missing_column_error(first_lines, delimiters, options)
                consumed_lines = [next(lines).rstrip("\r\n") for _ in range(index + 1)]
                titles = [
                    title for title in consumed_lines[:-1] if title.replace(delimiter, "").strip(' \t"')
                ]
                has_spaces = delimiter != " " and 0 < line.count(delimiter) == line.count(f"{delimiter} ")
                dialect = Dialect(delimiter, options.quoting, has_space_after_delimiter=has_spaces)
                return Header(dialect, cells, _create_column_names(cells, options), titles)
    if UNDECODABLE in "".join(first_lines):
        raise CorruptInputError(describe_decoding_error(options.encoding))
    raise _create_missing_column_error(first_lines, delimiters, options)


def _are_titles(
    lines: Sequence[str], header_index: int, delimiter: str, delimiters: str, quoting: str | None
) -> bool:
    """Returns whether the lines above `header_index` are titles, and not the start of a table."""

    def count_cells(line: str, separator: str = delimiter) -> int:
        """Counts up to the last cell that is not empty."""
        cells = split_line(line, separator, quoting)
        return max((count for count, cell in enumerate(cells, 1) if cell.strip()), default=0)

    lines_above = [line for line in lines[:header_index] if not line.lower().startswith("sep=")]
    if not (titles := [line for line in lines_above if count_cells(line)]):
        return True
    if (
        quoting != "none"
        and sum(line.count('"') for line in titles) % 2
        and any(line.count('"') % 2 for line in lines[header_index:])
    ):
        return False  # The line is inside a quoted cell.
    width = count_cells(lines[header_index])
    if width == 1:
        # Titles look like the rows of a single column, so they need an empty row or a comment sign.
        is_separated = not count_cells(lines_above[-1]) and all(count_cells(title) == 1 for title in titles)
        return is_separated or all(title.startswith("#") for title in titles)
    if any(count_cells(title) >= width for title in titles):
        return False
    for other_delimiter in delimiters.replace(delimiter, ""):
        title_width = count_cells(titles[0], other_delimiter)
        if (
            1
            < title_width
            <= min(count_cells(line, other_delimiter) for line in [*titles, lines[header_index]])
        ):
            return False
    # A row of a narrower table can look wide because of delimiters in its text, unlike the rows after it.
    lines_below = lines[header_index + 1 : header_index + 1 + _LOOKAHEAD_LINE_COUNT]
    is_multiline = any(line.count('"') % 2 for line in lines_below)
    return is_multiline or any(len(split_line(line, delimiter, quoting)) >= width for line in lines_below)


def _create_missing_column_error(
    lines: Sequence[str], delimiters: str, options: ReadOptions
) -> MissingColumnError:
    # The header is probably the first line that has as many cells as most lines have.
    candidates = []
    for delimiter in delimiters:
        rows = [split_line(line, delimiter, options.quoting) for line in lines]
        width, row_count = Counter(len(row) for row in rows if row).most_common(1)[0] if any(rows) else (0, 0)
        full_rows = (row for row in rows if len(row) == width and sum(map(bool, row)) > width // 2)
        candidates.append((width > 1, row_count, next(full_rows, rows[0])))
    columns = [cell.strip()[:40] for cell in max(candidates, key=lambda candidate: candidate[:2])[2]]
    folded_columns = {column.casefold() for column in columns}
    missing_keys = [
        key for key in options.text_keys if key.casefold() not in folded_columns
    ] or options.text_keys
    return MissingColumnError(
        f"no column is named {' or '.join(map(repr, missing_keys))} (see --text-key and --delimiter); "
        f"the columns are: {', '.join(columns[:_MAX_LISTED_COLUMNS])}"
    )


def _create_column_names(cells: Sequence[str], options: ReadOptions) -> list[str]:
    keys = {key.casefold(): key for key in options.named_keys}
    names = []
    counts = Counter[str]()
    for cell in cells:
        name = keys.get(cell.casefold(), cell)
        if counts[name] and name in keys.values():
            raise CorruptInputError(f"the header has two columns named {name!r}")
        names.append(f"{name}.{counts[name]}" if name and counts[name] else name)
        counts[name] += 1
    return names
