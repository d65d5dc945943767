"""Parquet files. Each row is a record, and its row number is used as its line."""

import io
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from combo_beam.corpus.errors import CorruptInputError, describe_error
from combo_beam.corpus.faults import is_decoder_error
from combo_beam.corpus.io.compression import decompress_to_temporary_file, split_codec
from combo_beam.corpus.readers.arrow_values import convert_to_python
from combo_beam.corpus.readers.base import Block, InputSource, ReadOptions
from combo_beam.corpus.readers.fields import create_text_records, to_json
from combo_beam.corpus.records import Record, Rejection

if TYPE_CHECKING:
    import pyarrow.parquet as pq

_BATCH_ROWS = 32
_MAX_BYTES_PER_TEXT_BYTE = 50


def read_parquet(source: InputSource) -> Iterator[Block]:
    """Yields blocks of the rows of `source`. An invalid row becomes a `Rejection`.

    Raises:
        CorruptInputError: The rest of the file is unreadable. The rows before that are yielded first.
    """
    batches: list[pa.RecordBatch] = []
    first_row_number = 1
    text_size = 0
    block_size = source.options.block_size
    try:
        for batch in _iter_batches(source):
            batches.append(batch)
            for key in source.options.text_keys:
                column = key if key in batch.schema.names else key.partition(".")[0]
                text_size += (batch[column] if column in batch.schema.names else batch).nbytes
            # The second limit is for tables whose other columns are much larger than the text.
            if (
                text_size >= block_size
                or batch.nbytes * len(batches) >= _MAX_BYTES_PER_TEXT_BYTE * block_size
            ):
                yield partial(_parse_rows, source, batches, first_row_number)
                first_row_number += sum(map(len, batches))
                batches = []
                text_size = 0
    except Exception as error:
        if not (is_decoder_error(error) or isinstance(error, UnicodeError | CorruptInputError)):
            raise
        yield partial(_parse_rows, source, batches, first_row_number)
        raise CorruptInputError(f"not readable as Parquet ({describe_error(error)})") from error
    if batches:
        yield partial(_parse_rows, source, batches, first_row_number)


def _iter_batches(source: InputSource) -> Iterator[pa.RecordBatch]:
    file = source.file
    codec = split_codec(source.name)[1]
    with ExitStack() as stack:
        # "x.parquet.gz" usually names the codec inside the file, but it may be a compressed copy.
        if codec and file.read(4) != b"PAR1":
            file.seek(0)
            file = stack.enter_context(decompress_to_temporary_file(file, codec))
        table = _open_table(file)
        columns = None if source.on_fields else _select_columns(table.schema_arrow.names, source.options)
        file_size = source.file.seek(0, io.SEEK_END)
        row_count = 0
        for group_index in range(table.num_row_groups):
            for batch in _iter_row_group(table, group_index, columns):
                row_count += len(batch)
                # Progress is read from the file position. Arrow seeks before each read, so it may be set.
                source.file.seek(file_size * row_count // max(table.metadata.num_rows, row_count))
                yield batch
        if row_count != table.metadata.num_rows:
            raise CorruptInputError(
                f"read {row_count:,} rows, but the footer has {table.metadata.num_rows:,}"
            )


def _open_table(file: Any) -> "pq.ParquetFile":
    import pyarrow.parquet as pq

    return pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True)


def _select_columns(names: Sequence[str], options: ReadOptions) -> list[str] | None:
    """Returns the columns that the options name, or None if all are needed."""
    if options.meta_keys is None:
        return None
    keys = {name.casefold() for key in options.named_keys for name in (key, key.partition(".")[0])}
    return [name for name in names if name.casefold() in keys] or None


def _iter_row_group(
    table: "pq.ParquetFile", index: int, columns: list[str] | None
) -> Iterator[pa.RecordBatch]:
    """Yields batches without dictionary columns, whose size would count the whole dictionary each time."""
    metadata = table.metadata.row_group(index)
    chunks = (metadata.column(column_index) for column_index in range(metadata.num_columns))
    # Without page checksums, only the statistics show that a corrupt page has turned texts into nulls.
    remaining_null_counts = {
        chunk.path_in_schema: statistics.null_count
        for chunk in chunks
        if (statistics := chunk.statistics) is not None and statistics.has_null_count
    }
    for batch in table.iter_batches(_BATCH_ROWS, [index], columns, use_threads=False):
        for column_index, field in enumerate(batch.schema):
            column = batch.column(column_index)
            if pa.types.is_dictionary(field.type):
                batch = batch.set_column(column_index, field.name, column.dictionary_decode())
            if column.null_count and field.name in remaining_null_counts:
                remaining_null_counts[field.name] -= column.null_count
                if remaining_null_counts[field.name] < 0 and not pa.types.is_null(field.type):
                    raise CorruptInputError(f"column {field.name!r} has more nulls than its statistics state")
        yield batch


def _parse_rows(source: InputSource, batches: list[pa.RecordBatch], row_number: int) -> Iterator[Record]:
    for batch in batches:
        try:
            rows = convert_to_python(batch)
        except ValueError, OverflowError:
            rows = None  # Convert them one by one, to find the invalid row.
        for index in range(len(batch)):
            fields = {}
            try:
                fields = rows[index] if rows else convert_to_python(batch.slice(index, 1))[0]
                for key in source.options.text_keys:
                    _replace_null_text(fields, key)
                yield from create_text_records(fields, source, row_number)
            except (ValueError, OverflowError) as error:
                byte_count = 0 if fields else batch.slice(index, 1).nbytes
                yield Rejection(
                    source.name, row_number, describe_error(error), to_json(fields), byte_count=byte_count
                )
            row_number += 1


def _replace_null_text(fields: Any, key: str) -> None:
    """Replaces a null text, or a text in a null struct, with an empty string."""
    outer, _, inner = key.partition(".")
    if not isinstance(fields, dict):
        return
    if key in fields:
        fields[key] = "" if fields[key] is None else fields[key]
    elif inner and outer in fields:
        fields[outer] = {inner: ""} if fields[outer] is None else fields[outer]
        _replace_null_text(fields[outer], inner)
