"""Converts sentences to Arrow tables and Parquet files with one row per sentence."""

import base64
from collections.abc import Callable
from itertools import pairwise

import numpy as np
import pyarrow as pa

from combo_beam.corpus.arrays import Array, compact_dictionary, expand_shared_strings
from combo_beam.corpus.sentence_batch import CONLLU_COLUMNS, SHARED_COLUMNS, SentenceBatch

SCHEMA_VERSION = 1
SENTENCE_COLUMNS = ("doc_id", "sent_id", "source", "text", "meta", "lang", "model", "field", "line")
"""`lang`, `model` and `field` exist only in a run with languages, several models or several text keys."""
WORD_COLUMNS = (*CONLLU_COLUMNS, "token", "start", "end", "confidence")
DOCUMENT_STARTS_KEY = b"combo_beam.document_starts"
"""File metadata: a base64 bitmap of the rows that start a document. Document ids may repeat."""

# Float32 vectors take four times the memory of int8 vectors, so one row group is dequantized at a time.
ROW_GROUP_WORDS = 32_768


def to_arrow(sentences: SentenceBatch, fingerprint: str) -> pa.Table:
    """Returns `sentences` as a table in the public schema, with the model's `fingerprint` as metadata."""
    return _build_table(sentences, fingerprint, expand_shared_strings)


def _build_table(
    sentences: SentenceBatch, fingerprint: str, convert_shared: Callable[[pa.DictionaryArray], pa.Array]
) -> pa.Table:
    offsets = pa.array(sentences.offsets, pa.int32())
    word_columns = {name: sentences.words[name] for name in WORD_COLUMNS}
    for name, matrix in sentences.vectors.items():
        values = pa.array(sentences.get_float_vectors(name).ravel())
        word_columns[f"{name}_vector"] = pa.FixedSizeListArray.from_arrays(values, matrix.shape[1])
    sentence_columns = sentences.sentence_columns
    return pa.table(
        {
            name: convert_shared(sentence_columns[name]) if name in SHARED_COLUMNS else sentence_columns[name]
            for name in SENTENCE_COLUMNS
            if name in sentence_columns.schema.names
        }
        | {name: pa.ListArray.from_arrays(offsets, values) for name, values in word_columns.items()},
        metadata={"combo_beam.schema_version": str(SCHEMA_VERSION), "combo_beam.model": fingerprint},
    )


def get_vector_matrix(column: pa.Array) -> Array:
    """Returns a `*_vector` `column` as float32 `[word_count, size]`, without copying."""
    return column.flatten().flatten().to_numpy().reshape(-1, column.type.value_type.list_size)


def to_parquet(sentences: SentenceBatch, fingerprint: str, compression: str | None = None) -> bytes:
    """Returns the content of a Parquet file with one row per sentence.

    Args:
        sentences: The sentences to write.
        fingerprint: The fingerprint of the model, which is stored in the file metadata.
        compression: The name of the codec. None selects Snappy.
    """
    import pyarrow.parquet as pq

    empty_batch = sentences.slice(0, 0)
    public_schema = to_arrow(empty_batch, fingerprint).schema
    row_group_starts = np.searchsorted(
        sentences.offsets, np.arange(0, sentences.offsets[-1], ROW_GROUP_WORDS)
    )
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(
        sink,
        _build_table(empty_batch, fingerprint, compact_dictionary).schema,
        compression=compression or "snappy",
        # Arrow's default gzip level of 9 is much slower, and its output is only slightly smaller.
        compression_level=1 if compression == "gzip" else None,
        write_statistics=["doc_id", "source"],
        write_batch_size=16_384,
        write_page_checksum=True,
        store_schema=False,
    ) as writer:
        for start, stop in pairwise(sorted({*row_group_starts.tolist(), len(sentences)})):
            writer.write_table(_build_table(sentences.slice(start, stop), fingerprint, compact_dictionary))
        # The dictionary columns are stored as string columns, and readers must get them as such.
        writer.add_key_value_metadata(
            public_schema.metadata
            | {
                b"ARROW:schema": base64.b64encode(public_schema.serialize()),
                DOCUMENT_STARTS_KEY: base64.b64encode(
                    np.packbits(sentences.find_document_starts()).tobytes()
                ),
            }
        )
    return sink.getvalue().to_pybytes()
