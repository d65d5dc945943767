"""Streams the word vectors in an output directory as a torch dataset."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from typing import Any
from zlib import crc32

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor, distributed
from torch.utils.data import IterableDataset, get_worker_info

from combo_beam.corpus.arrays import (
    Array,
    compute_segment_positions,
    decode_shared_strings,
    dictionary_encode,
    lengths_to_offsets,
)
from combo_beam.corpus.batching import batch_by_weight
from combo_beam.corpus.errors import UsageError, check_choice
from combo_beam.corpus.output.directory import OutputDirectory
from combo_beam.corpus.writers.parquet import get_vector_matrix

_NUMERIC_COLUMNS = ("head", "confidence")
_HASHED_COLUMNS = ("form", "lemma")
_RECORD_KEY_COLUMNS = ["source", "line"]
_MIN_BLOCKS_PER_READER = 8
_READ_BATCH_ROWS = 200  # This is small enough that decoding stays in the CPU cache.


@dataclass(slots=True)
class Example:
    """One item of an `EmbeddingDataset`: a record if the run had several text keys, or else a sentence.

    Attributes:
        doc_id: The ID of the record.
        meta: The record's other fields, as a JSON object in a string.
        fields: Maps each text key to its arrays by column name. Each array has one row per word, so a text
            without words has empty arrays. `EmbeddingDataset` describes the columns.
    """

    doc_id: str
    meta: str
    fields: dict[str, dict[str, Array]]


@dataclass
class Batch:
    """Padded examples, as `collate` returns them. `batch[text_key]` is `batch.fields[text_key]`.

    Attributes:
        doc_ids: The record ID of each example.
        meta: The other fields of each example's record, parsed from JSON.
        fields: Maps each text key to its tensors by column name. Each is `[examples, max_length, ...]` and is
            padded with 0. The extra entry `mask` (bool `[examples, max_length]`) is False at padding.
    """

    doc_ids: list[str]
    meta: list[dict[str, Any]]
    fields: dict[str, dict[str, Tensor]]

    def __getitem__(self, field: str) -> dict[str, Tensor]:
        """Returns the tensors of the text key `field`, by column name."""
        return self.fields[field]


class EmbeddingDataset(IterableDataset[Example]):
    """Streams the Parquet tables of a complete run as `Example`s.

    Each combination of a rank and a `DataLoader` worker gets a disjoint subset of the examples. The subsets
    may differ in size. Pass `collate` to the `DataLoader` as its `collate_fn`.

    Args:
        folder: The path or URL of an output directory of `annotate` that has Parquet tables.
        columns: The columns to read. The default is every vector column, and `head` if the run predicted it.

            - `NAME_vector`, for each of the run's `vectors`: float32 `[words, size]`.
            - `head`: integer `[words]`, the 0-based index of each word's head in the whole text. A root has
              its own index.
            - `confidence`: float32 `[words]`, the probability that the head and the relation are correct.
            - `form` and `lemma`: int64 `[words]`, case-insensitive hashes. The blank value "_" becomes 0.
        shuffle: Whether to read blocks of parts in random order, and to shuffle examples within a buffer.
        seed: The seed of the shuffle. The order also depends on the epoch that is passed to `set_epoch`.
        buffer_words: The size of each worker's shuffle buffer, in words.
        rank: The index of this process in distributed training. The default is the rank in
            `torch.distributed` if that is initialized, or else 0.
        world_size: The number of processes. The default is the world size in `torch.distributed` if that is
            initialized, or else 1.

    Attributes:
        output: The opened output directory.
        columns: The names of the columns that are read.

    Raises:
        UsageError: `folder` is not a complete run with Parquet tables, `columns` is empty or names an
            unavailable column, or `rank` is out of range.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        columns: Sequence[str] | None = None,
        *,
        shuffle: bool = False,
        seed: int = 0,
        buffer_words: int = 100_000,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        self.output = OutputDirectory(folder)
        settings = self.output.settings
        if "parquet" not in settings["write"]:
            raise UsageError(f"{folder} has no Parquet tables; annotate with --write parquet")
        vector_columns = [f"{name}_vector" for name in settings["vectors"]]
        numeric_columns = _NUMERIC_COLUMNS if {"all", "head"}.intersection(settings["targets"]) else ()
        self.columns = [*vector_columns, *numeric_columns[:1]] if columns is None else list(columns)
        check_choice("a column", self.columns or [""], [*vector_columns, *numeric_columns, *_HASHED_COLUMNS])
        if distributed.is_available() and distributed.is_initialized():
            rank = distributed.get_rank() if rank is None else rank
            world_size = distributed.get_world_size() if world_size is None else world_size
        self._rank = rank or 0
        self._world_size = world_size or 1
        if not 0 <= self._rank < self._world_size:
            raise UsageError(
                f"rank must be at least 0 and less than world_size ({self._world_size}), got {self._rank}"
            )
        self._shuffle = shuffle
        self._seed = seed
        self._buffer_words = buffer_words
        # Shared memory lets persistent `DataLoader` workers see a new epoch.
        self._epoch = torch.zeros((), dtype=torch.int64).share_memory_()

    def set_epoch(self, epoch: int) -> None:
        """Selects the shuffle order of the next iteration. Pass the same `epoch` on every rank."""
        self._epoch.fill_(epoch)

    def __iter__(self) -> Iterator[Example]:
        """Returns an iterator over the examples of this rank and `DataLoader` worker."""
        worker = get_worker_info()
        worker_count = worker.num_workers if worker else 1
        worker_index = worker.id if worker else 0
        reader_count = worker_count * self._world_size
        reader_index = worker_index * self._world_size + self._rank
        # A record may span the parts of a block, but never two blocks.
        part_names = self.output.part_names["parquet"]
        blocks = [list(names) for _, names in groupby(part_names, lambda name: name.rpartition("-")[0])]
        seed = [self._seed, int(self._epoch)]
        if self._shuffle:
            blocks = [blocks[index] for index in np.random.default_rng(seed).permutation(len(blocks))]
        if len(blocks) >= _MIN_BLOCKS_PER_READER * reader_count:
            examples = self._read_examples(blocks[reader_index::reader_count])
        else:  # With so few blocks, sharding by block would be unbalanced.
            examples = islice(self._read_examples(blocks), reader_index, None, reader_count)
            if reader_count > 1:
                examples = map(_copy_example, examples)
        if self._shuffle:
            return self._shuffle_examples(examples, np.random.default_rng([*seed, reader_index]))
        return examples

    def _shuffle_examples(self, examples: Iterator[Example], rng: np.random.Generator) -> Iterator[Example]:
        for buffer in batch_by_weight(examples, self._count_words, self._buffer_words):
            yield from map(buffer.__getitem__, rng.permutation(len(buffer)).tolist())
            buffer.clear()  # Otherwise these examples would stay in memory while the next buffer fills.

    def _count_words(self, example: Example) -> int:
        return sum(len(text[self.columns[0]]) for text in example.fields.values())

    def _read_examples(self, blocks: Sequence[Sequence[str]]) -> Iterator[Example]:
        text_keys = self.output.text_keys
        has_multiple_texts = len(text_keys) > 1
        column_names = ["doc_id", "meta", *self.columns]
        if has_multiple_texts:
            column_names += [*_RECORD_KEY_COLUMNS, "field"]
        for block in blocks:
            pending: list[pa.RecordBatch] = []
            for part_name in block:
                with self.output.open_parquet_part(part_name) as file:
                    for rows in file.iter_batches(_READ_BATCH_ROWS, columns=column_names, use_threads=False):
                        if pending and has_multiple_texts:
                            continuation_count = _count_continuation_rows(pending[-1], rows)
                            if continuation_count > 0:
                                pending.append(rows[:continuation_count])
                            rows = rows[continuation_count:]
                        if len(rows):
                            yield from _iter_pending_examples(pending, self.columns, text_keys)
                            pending = [rows]
            yield from _iter_pending_examples(pending, self.columns, text_keys)


def _count_continuation_rows(previous_rows: pa.RecordBatch, rows: pa.RecordBatch) -> int:
    """Returns the number of leading `rows` that belong to the last record in `previous_rows`."""
    keys = pa.concat_batches(
        [previous_rows.select(_RECORD_KEY_COLUMNS)[-1:], rows.select(_RECORD_KEY_COLUMNS)]
    )
    return int(np.argmax(np.append(_compute_record_start_mask(keys)[1:], True)))


def _iter_pending_examples(
    pending: list[pa.RecordBatch], columns: Sequence[str], text_keys: Sequence[str]
) -> Iterator[Example]:
    if pending:
        rows = pending[0] if len(pending) == 1 else pa.concat_batches(pending)
        yield from iter_examples(rows, columns, text_keys)


def _compute_change_mask(values: pa.Array) -> Array:
    """Returns a mask that is True at the first value and at each value that differs from the previous one."""
    return np.append(True, pc.not_equal(values[1:], values[:-1]).to_numpy(zero_copy_only=False))


def _compute_record_start_mask(rows: pa.RecordBatch) -> Array:
    return _compute_change_mask(rows["source"]) | _compute_change_mask(rows["line"])


def iter_examples(
    rows: pa.RecordBatch, columns: Sequence[str], text_keys: Sequence[str]
) -> Iterator[Example]:
    """Converts Parquet rows to examples.

    Args:
        rows: One row per sentence. With several text keys, they must contain only whole records.
        columns: The columns to extract, as in `EmbeddingDataset`.
        text_keys: The text keys of the run.

    Yields:
        An example for each record if there are several text keys, or else for each sentence.

    Raises:
        UsageError: A requested numeric column has null values.
    """
    sentence_offsets = lengths_to_offsets(pc.list_value_length(rows[columns[0]]).to_numpy())
    if len(text_keys) > 1:
        example_start_mask = _compute_record_start_mask(rows)
        text_start_rows = np.flatnonzero(example_start_mask | _compute_change_mask(rows["field"]))
        key_by_text = rows["field"].take(text_start_rows).to_pylist()
    else:
        example_start_mask = np.ones(len(rows), bool)
        text_start_rows = np.arange(len(rows))
        key_by_text = [text_keys[0]] * len(rows)
    text_offsets = np.append(sentence_offsets[text_start_rows], sentence_offsets[-1])
    arrays = {name: _flatten_column(name, rows[name], sentence_offsets, text_offsets) for name in columns}

    doc_ids = decode_shared_strings(rows["doc_id"].filter(example_start_mask))
    metas = decode_shared_strings(rows["meta"].filter(example_start_mask))
    doc_ids_and_metas = zip(doc_ids, metas, strict=True)
    empty_texts = {key: {name: values[:0] for name, values in arrays.items()} for key in text_keys}
    example = None
    for text_key, starts_example, start, stop in zip(
        key_by_text,
        example_start_mask[text_start_rows].tolist(),
        text_offsets[:-1].tolist(),
        text_offsets[1:].tolist(),
        strict=True,
    ):
        if starts_example:
            if example:
                yield example
            doc_id, meta = next(doc_ids_and_metas)
            example = Example(doc_id, meta, empty_texts.copy())
        assert example
        example.fields[text_key] = {name: values[start:stop] for name, values in arrays.items()}
    if example:
        yield example


def extract_text_arrays(rows: pa.Table, columns: Sequence[str]) -> dict[str, Array]:
    """Converts the sentences of one text to arrays with one row per word.

    Args:
        rows: The Parquet rows of the text, one per sentence.
        columns: The columns to extract, as in `EmbeddingDataset`.

    Returns:
        The arrays by column name.

    Raises:
        UsageError: A requested numeric column has null values.
    """
    sentence_offsets = lengths_to_offsets(pc.list_value_length(rows["form"]).to_numpy())
    text_offsets = sentence_offsets[[0, -1]]
    return {
        name: _flatten_column(name, rows[name].combine_chunks(), sentence_offsets, text_offsets)
        for name in columns
    }


def _flatten_column(name: str, column: pa.Array, sentence_offsets: Array, text_offsets: Array) -> Array:
    """Converts a list column with one row per sentence to an array with one row per word."""
    if name in _HASHED_COLUMNS:
        unique_words, word_indices = dictionary_encode(column.flatten())
        hashes = [0 if word == "_" else 1 + crc32(word.casefold().encode()) for word in unique_words]
        return np.array(hashes, np.int64)[word_indices]
    if name not in _NUMERIC_COLUMNS:
        return get_vector_matrix(column)
    values = column.flatten()
    if values.null_count:
        raise UsageError(f"column {name!r} has null values in the Parquet tables; omit it from `columns`")
    if name != "head":
        return values.to_numpy()
    heads = values.to_numpy()
    text_positions = compute_segment_positions(np.diff(text_offsets))
    sentence_starts = text_positions - compute_segment_positions(np.diff(sentence_offsets))
    return np.where(heads == 0, text_positions, sentence_starts + heads - 1)


def _copy_example(example: Example) -> Example:
    """Copies the arrays, since views would keep the other readers' rows in memory too."""
    fields = {
        text_key: {name: values.copy() for name, values in text.items()}
        for text_key, text in example.fields.items()
    }
    return Example(example.doc_id, example.meta, fields)


def collate(examples: Sequence[Example]) -> Batch:
    """Pads examples into a batch. Pass this function to a `DataLoader` as its `collate_fn`.

    Args:
        examples: One or more examples that have the same text keys and columns.

    Returns:
        The batch, with the examples in the same order. Each text key is padded to its own maximum length.
    """
    # A record's `meta` may be large, so it is parsed once for all of its sentences.
    distinct_metas = list(dict.fromkeys(example.meta for example in examples))
    parsed_metas = dict(zip(distinct_metas, json.loads(f"[{','.join(distinct_metas)}]"), strict=True))
    return Batch(
        doc_ids=[example.doc_id for example in examples],
        meta=[dict(parsed_metas[example.meta]) for example in examples],
        fields={key: _pad_texts([example.fields[key] for example in examples]) for key in examples[0].fields},
    )


def _pad_texts(texts: Sequence[Mapping[str, Array]]) -> dict[str, Tensor]:
    first_column = next(iter(texts[0]))
    lengths = np.array([len(text[first_column]) for text in texts])
    padded = {"mask": np.arange(lengths.max()) < lengths[:, None]}
    for name, first_array in texts[0].items():
        padded[name] = np.zeros((*padded["mask"].shape, *first_array.shape[1:]), first_array.dtype)
        for row, text in zip(padded[name], texts, strict=True):
            row[: len(text[name])] = text[name]
    return {name: torch.from_numpy(values) for name, values in padded.items()}
