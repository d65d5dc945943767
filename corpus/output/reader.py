"""Reads the parts of an output directory back as sentences and documents."""

import base64
import os
from collections.abc import Iterable, Iterator
from itertools import groupby, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from combo_beam.corpus.arrays import (
    Array,
    compute_segment_positions,
    decode_shared_strings,
    lengths_to_offsets,
    repeat_string,
    scatter_strings,
)
from combo_beam.corpus.conllu_syntax import format_range_line
from combo_beam.corpus.errors import CorruptInputError
from combo_beam.corpus.output.directory import OutputDirectory
from combo_beam.corpus.readers.base import InputSource, ReadOptions
from combo_beam.corpus.readers.conllu import read_conllu
from combo_beam.corpus.records import PretokenizedSentence, Rejection
from combo_beam.corpus.sentence_batch import SHARED_COLUMNS, VECTOR_NAMES, WORD_FIELDS, SentenceBatch
from combo_beam.corpus.views import Document
from combo_beam.corpus.writers.parquet import (
    DOCUMENT_STARTS_KEY,
    SENTENCE_COLUMNS,
    WORD_COLUMNS,
    get_vector_matrix,
)


def read_output(folder: str | os.PathLike[str]) -> Iterator[Document]:
    """Reads the documents of a complete run lazily, with one part or one document in memory at a time.

    Args:
        folder: The path or URL of an output directory of `annotate`.

    Returns:
        An iterator over the documents, in input order.

    Raises:
        UsageError: `folder` is not the output of a complete run, or (during iteration) a part is corrupt.
    """
    return _iter_documents(OutputDirectory(folder))


def _iter_documents(output: OutputDirectory) -> Iterator[Document]:
    pending: list[SentenceBatch] = []
    last_key: object = None
    for part_index in range(output.run_summary["counts"]["parts"]):
        part, is_marked = _read_part(output, part_index)
        start = 0
        for index, key in enumerate(_get_document_keys(output, part)):
            # CoNLL-U names a document only once. Outside any document, each sentence is a document.
            if is_marked[index] or last_key is None or key not in (last_key, None):
                if index > start:
                    pending.append(part.slice(start, index))
                if pending:
                    yield Document(SentenceBatch.concatenate(pending), output.fingerprint)
                pending = []
                start = index
                last_key = key or is_marked[index] or None
        pending.append(part.slice(start, len(part)))
    if pending:
        yield Document(SentenceBatch.concatenate(pending), output.fingerprint)


def _get_document_keys(output: OutputDirectory, part: SentenceBatch) -> Iterable[object]:
    """Returns for each sentence the values that its document's Parquet rows share, or None."""
    if not output.part_names["parquet"]:
        return [None] * len(part)
    names = ["source", "line"] if len(output.text_keys) > 1 else ["source"]
    columns = [part.sentence_columns[name].to_pylist() for name in names]
    return zip(
        *columns,
        *(decode_shared_strings(part.sentence_columns[name]) for name in SHARED_COLUMNS),
        strict=True,
    )


def _read_part(output: OutputDirectory, index: int) -> tuple[SentenceBatch, list[bool]]:
    """Returns the sentences of a part, and for each whether it is marked as the start of a document.

    Only the CoNLL-U has comments and empty nodes, and only the Parquet has vectors, offsets and `meta`.
    """
    if not output.part_names["parquet"]:
        conllu_batch = read_conllu_part(output, output.part_names["conllu"][index])
        return conllu_batch, conllu_batch.find_document_starts().tolist()
    with output.open_parquet_part(output.part_names["parquet"][index]) as file:
        parquet_batch = from_arrow(file.read(use_threads=False))
        bitmap = base64.b64decode(file.metadata.metadata.get(DOCUMENT_STARTS_KEY, b""))
    if not output.part_names["conllu"]:
        is_marked = (
            np.unpackbits(np.frombuffer(bitmap, np.uint8), count=len(parquet_batch))
            if bitmap
            else np.zeros(len(parquet_batch))
        )
        return parquet_batch, is_marked.astype(bool).tolist()
    conllu_batch = read_conllu_part(
        output, output.part_names["conllu"][index], expected_lengths=parquet_batch.lengths
    )
    parquet_batch = parquet_batch.with_sentence_columns(
        {
            name: conllu_batch.sentence_columns[name]
            for name in ("comments", "has_id_comment", "has_text_comment")
        }
    )
    parquet_batch = parquet_batch.with_word_columns(
        {name: conllu_batch.words[name] for name in ("nodes_before", "range", "nodes_after")}
    )
    return parquet_batch, conllu_batch.find_document_starts().tolist()


def read_conllu_part(
    output: OutputDirectory, name: str, characters: int | None = None, expected_lengths: Array | None = None
) -> SentenceBatch:
    """Returns the sentences of a CoNLL-U part.

    Args:
        output: The output directory.
        name: The path of the part, relative to `output`.
        characters: Approximately how many characters of text to read, at least 1. None reads the whole part.
        expected_lengths: Integer `[sentence_count]` word counts to verify, or None.

    Raises:
        UsageError: The part is malformed or empty, or does not match `expected_lengths`.
    """
    records = []
    with output.open_part(name) as file:
        blocks = read_conllu(
            InputSource(name, file, ReadOptions(block_size=characters or ReadOptions.block_size))
        )
        for block in islice(blocks, None if characters is None else 1):
            for record in block():
                if isinstance(record, Rejection):
                    raise CorruptInputError(f"line {record.line}: {record.reason}")
                if isinstance(record, PretokenizedSentence):
                    records.append(record)
        sentences = SentenceBatch.from_pretokenized(records)
        if not records or (
            expected_lengths is not None and not np.array_equal(sentences.lengths, expected_lengths)
        ):
            raise CorruptInputError(f"its {len(records):,} sentence(s) do not match those that were written")
    return sentences


def from_arrow(table: pa.Table) -> SentenceBatch:
    """Converts a non-empty `table` in the public schema to a batch. This is the inverse of `to_arrow`."""
    (batch,) = table.combine_chunks().to_batches()
    sentence_count = len(table)
    names = batch.schema.names
    offsets = lengths_to_offsets(pc.list_value_length(batch["form"]).to_numpy())
    words = {name: batch[name].flatten() for name in WORD_COLUMNS}
    words |= dict.fromkeys(("nodes_before", "nodes_after"), repeat_string("", offsets[-1]))
    sentence_columns = {"comments": repeat_string("", sentence_count)}
    sentence_columns |= dict.fromkeys(
        ("has_id_comment", "has_text_comment"), pa.repeat(False, sentence_count)
    )
    sentence_columns |= {name: batch[name] for name in SENTENCE_COLUMNS if name in names}
    return SentenceBatch(
        pa.record_batch(sentence_columns),
        pa.record_batch(words | {"range": _build_range_lines(words, offsets)}, WORD_FIELDS),
        offsets,
        {
            name: get_vector_matrix(batch[f"{name}_vector"])
            for name in VECTOR_NAMES
            if f"{name}_vector" in names
        },
    )


def _build_range_lines(words: dict[str, pa.Array], offsets: Array) -> pa.Array:
    """Rebuilds the `range` column. The words of one multiword token have the same character offsets."""
    word_ids = compute_segment_positions(np.diff(offsets)) + 1
    range_lines = {}
    starts, ends = (words[name].fill_null(-1).to_numpy() for name in ("start", "end"))
    multiword_indices = pc.indices_nonzero(words["token"].is_valid()).to_pylist()
    tokens = zip(multiword_indices, words["token"].drop_null().to_pylist(), strict=True)

    def get_token_key(pair: tuple[int, str]) -> tuple[int, int, str]:
        index, token = pair
        return index - word_ids[index], starts[index], token

    for (*_, token), token_words in groupby(tokens, get_token_key):
        indices = [index for index, _ in token_words]
        is_adjacent_to_next = 0 <= ends[indices[-1]] == starts[(indices[-1] + 1) % len(starts)]
        misc = "SpaceAfter=No" if is_adjacent_to_next else "_"
        range_lines[indices[0]] = format_range_line(word_ids[indices[0]], word_ids[indices[-1]], token, misc)
    return scatter_strings(range_lines, len(word_ids))
