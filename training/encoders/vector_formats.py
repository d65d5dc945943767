"""Reads word vector files in the fastText and word2vec formats."""

import struct
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import numpy as np

from combo_beam.corpus.arrays import Array
from combo_beam.corpus.errors import as_usage_error
from combo_beam.corpus.io.locations import Location
from combo_beam.corpus.io.verified_file import open_resource

_FASTTEXT_MAGIC = (793712314).to_bytes(4, "little")
_FASTTEXT_HEADER = struct.Struct("<4xi28x3i12x2i12xq")
_SKIP_CHUNK_ROWS = 10_000
_FNV_OFFSET_BASIS = 2166136261
_FNV_PRIME = 16777619


def read_vectors(path: str, limit: int) -> tuple[list[str], Array]:
    """Reads the first vectors of a file.

    Args:
        path: The path or URL of a file, which may be compressed. A fastText model is detected by its content,
            and binary word2vec by the suffix `.bin`. Any other file is read as word2vec text.
        limit: The maximum number of words to read.

    Returns:
        The words and their vectors (float32 `[words, size]`).

    Raises:
        UsageError: The file is missing, truncated, malformed or a quantized fastText model.
    """
    problem = f"cannot read the word vectors in {path} (a text file must start with their count and size)"
    with as_usage_error(problem), open_resource(path) as file:
        if file.peek(len(_FASTTEXT_MAGIC)).startswith(_FASTTEXT_MAGIC):
            file.read(len(_FASTTEXT_MAGIC))
            return _read_fasttext_model(file, limit)
        word_count, vector_size = map(int, file.readline().decode("utf-8-sig").split())
        is_binary = ".bin" in Path(Location.parse(path).display_path.lower()).suffixes
        table = np.empty((min(word_count, limit), vector_size), np.float32)
        return _read_word2vec_binary(file, table) if is_binary else _read_word2vec_text(file, table)


def _read_word2vec_text(file: BinaryIO, table: Array) -> tuple[list[str], Array]:
    words = []
    for row, line in zip(table, islice(file, len(table)), strict=False):
        word, *values = line.rstrip().rsplit(b" ", len(row))
        row[:] = np.array(values, np.float32).reshape(row.shape)
        words.append(word.decode())
    if len(words) < len(table):
        raise EOFError(f"unexpected end of file after {len(words)} of {len(table)} vectors")
    return words, table


def _read_word2vec_binary(file: BinaryIO, table: Array) -> tuple[list[str], Array]:
    words = []
    for row in table:
        words.append(_read_word(file, b" ").lstrip("\n"))
        row[:] = _read_rows(file, 1, len(row))
    return words, table


def _read_fasttext_model(file: BinaryIO, limit: int) -> tuple[list[str], Array]:
    """Computes each word's vector as the mean of its row and the rows of its character n-grams."""
    header = _FASTTEXT_HEADER.unpack(file.read(_FASTTEXT_HEADER.size))
    vector_size, bucket_count, min_length, max_length, entry_count, word_count, prune_index_size = header
    words = []
    for _ in range(entry_count):
        words.append(_read_word(file, b"\0"))
        file.read(9)  # This skips the entry's frequency and type.
    del words[min(word_count, limit) :]
    # The input matrix starts with a quantization flag and two int64 dimensions.
    if prune_index_size > 0 or file.read(17)[0]:
        raise ValueError("the fastText model is quantized; expected an unquantized .bin file")
    table = _read_rows(file, len(words), vector_size).copy()
    for start in range(len(words), word_count, _SKIP_CHUNK_ROWS):  # A compressed stream cannot seek.
        _read_rows(file, min(_SKIP_CHUNK_ROWS, word_count - start), vector_size)
    ngram_table = _read_rows(file, bucket_count, vector_size)
    for word, row in zip(words, table, strict=True):
        buckets = [_hash_ngram(ngram) % bucket_count for ngram in _list_ngrams(word, min_length, max_length)]
        row[:] = (row + ngram_table[buckets].sum(0)) / (1 + len(buckets))
    return words, table


def _list_ngrams(word: str, min_length: int, max_length: int) -> list[str]:
    bracketed_word = "" if word == "</s>" else f"<{word}>"
    return [
        bracketed_word[start : start + length]
        for length in range(max(min_length, 1), max_length + 1)
        for start in range(len(bracketed_word) - length + 1)
        if length > 1 or 0 < start < len(bracketed_word) - 1
    ]


def _hash_ngram(ngram: str) -> int:
    """Returns the 32-bit FNV-1a hash over signed bytes, as fastText computes it."""
    value = _FNV_OFFSET_BASIS
    for byte in memoryview(ngram.encode()).cast("b"):
        value = (value ^ byte) * _FNV_PRIME & 0xFFFFFFFF
    return value


def _read_word(file: BinaryIO, terminator: bytes) -> str:
    word = bytearray()
    while (byte := file.read(1)) != terminator:
        if not byte:
            raise EOFError(f"unexpected end of file; expected a word that ends with {terminator!r}")
        word += byte
    return word.decode(errors="replace")  # Both tools may truncate a long word inside a UTF-8 sequence.


def _read_rows(file: BinaryIO, row_count: int, vector_size: int) -> Array:
    byte_count = 4 * row_count * vector_size
    data = file.read(byte_count)
    if len(data) < byte_count:
        raise EOFError(f"unexpected end of file after {len(data)} of {byte_count} bytes of vector data")
    return np.frombuffer(data, "<f4").reshape(row_count, vector_size)
