"""Small operations on flat arrays with offsets."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]

_MAX_COPIED_BYTES_PER_ROW = 10_000


def ceil_div(dividend: int, divisor: int) -> int:
    """Returns `dividend / divisor`, rounded up to an integer."""
    return -(-dividend // divisor)


def lengths_to_offsets(lengths: ArrayLike) -> Array:
    """Returns the int64 `[count + 1]` offsets of segments with the integer `[count]` `lengths`."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def compute_segment_positions(lengths: Array) -> Array:
    """Returns the index of each element within its segment.

    Args:
        lengths: Integer `[segment_count]`.

    Returns:
        Int64 `[sum(lengths)]`. For example, the lengths `[2, 3]` give `[0, 1, 0, 1, 2]`.
    """
    offsets = lengths_to_offsets(lengths)
    return np.arange(offsets[-1]) - np.repeat(offsets[:-1], lengths)


def to_string_array(values: Iterable[str | None]) -> pa.Array:
    """Returns `values` as an Arrow string array, in which None is null."""
    return pa.array(values, pa.string())


def repeat_string(value: str | None, count: int) -> pa.Array:
    """Returns a string array of `count` copies of `value`."""
    return pa.repeat(pa.scalar(value, pa.string()), count)


def scatter_strings(values: dict[int, str], count: int, default: str | None = "") -> pa.Array:
    """Returns `count` strings: `values[i]` at each index `i` in `values`, and `default` elsewhere."""
    indices = np.zeros(count, np.int32)
    indices[list(values)] = np.arange(1, len(values) + 1)
    return to_string_array([default, *values.values()]).take(indices)


def concat_strings(*parts: pa.Array | str, separator: str = "") -> pa.Array:
    """Joins `parts` element by element with `separator`. A Python string is broadcast."""
    return pc.binary_join_element_wise(*parts, separator)


def concat_segments(values: pa.Array, offsets: Array) -> pa.Array:
    """Returns one concatenated string for each segment of `values`.

    Args:
        values: A string array.
        offsets: Integer `[segment_count + 1]` segment boundaries.
    """
    return pc.binary_join(pa.ListArray.from_arrays(offsets.astype(np.int32), values), "")


def dictionary_encode(values: pa.Array) -> tuple[list[str], Array]:
    """Returns the distinct strings of `values`, and the int32 `[len(values)]` indices into them."""
    encoded = values.dictionary_encode()
    return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()


def encode_shared_strings(values: Sequence[str]) -> pa.DictionaryArray:
    """Returns `values` as a dictionary array, which stores each distinct value once."""
    index_by_value: dict[str, int] = {}
    indices = [index_by_value.setdefault(value, len(index_by_value)) for value in values]
    return pa.DictionaryArray.from_arrays(
        pa.array(indices, pa.int32()), to_string_array(list(index_by_value))
    )


def compact_dictionary(values: pa.DictionaryArray) -> pa.DictionaryArray:
    """Returns `values` without unused dictionary entries, which a slice retains."""
    used = values.indices.dictionary_encode()
    return pa.DictionaryArray.from_arrays(used.indices, values.dictionary.take(used.dictionary))


def decode_shared_strings(values: pa.DictionaryArray) -> list[str]:
    """Returns `values` as a list. Unlike in `to_pylist`, equal values are one Python object."""
    values = compact_dictionary(values)
    dictionary = values.dictionary.to_pylist()
    return [dictionary[index] for index in values.indices.to_pylist()]


def expand_shared_strings(values: pa.DictionaryArray) -> pa.Array | pa.ChunkedArray:
    """Returns `values` as plain strings.

    If the copies would be large, each row is a chunk that is a view of the dictionary.
    """
    values = compact_dictionary(values)
    byte_count = pc.sum(pc.binary_length(values.dictionary).take(values.indices), min_count=0).as_py()
    if byte_count <= _MAX_COPIED_BYTES_PER_ROW * len(values):
        return values.dictionary_decode()
    return pa.chunked_array([values.dictionary.slice(index, 1) for index in values.indices.to_pylist()])


def find_unique_rows(matrix: Array) -> tuple[Array, Array]:
    """Deduplicates rows like `np.unique(matrix, axis=0, return_inverse=True)`, but by hashing.

    Args:
        matrix: `[row_count, column_count]` of any fixed-width dtype.

    Returns:
        The distinct rows in order of first occurrence, and the int32 `[row_count]` indices into them.
    """
    row_bytes = matrix.shape[1] * matrix.itemsize
    data = pa.py_buffer(np.ascontiguousarray(matrix))
    encoded = pa.Array.from_buffers(pa.binary(row_bytes), len(matrix), [None, data]).dictionary_encode()
    rows = np.frombuffer(
        encoded.dictionary.buffers()[1], matrix.dtype, len(encoded.dictionary) * matrix.shape[1]
    )
    return rows.reshape(-1, matrix.shape[1]), encoded.indices.to_numpy()
