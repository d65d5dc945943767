"""Reads labeled pairs from an output directory, and batches them."""

import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from combo_beam.corpus.errors import UsageError
from combo_beam.corpus.output.directory import OutputDirectory
from combo_beam.corpus.readers.fields import get_field, to_json
from combo_beam.training.downstream.dataset import Example

MAX_TEXT_WORDS = 2_000
_MISSING_LABEL_VALUES = ("", "-", "-1", "null")
"""SNLI and MultiNLI use such values for pairs on which the annotators disagreed."""
_BATCHES_PER_SORT_BUFFER = 16
_ATTENTION_ENTRIES_PER_PAIR = 64 * 64


def open_pairs(directory: str | os.PathLike[str]) -> OutputDirectory:
    """Opens `directory`, the path or URL of an output directory of annotated pairs.

    Raises:
        UsageError: It is not a complete run with two text keys, Parquet tables with vectors, and some text.
    """
    output = OutputDirectory(directory)
    if len(output.text_keys) != 2:
        raise UsageError(
            f"{directory} contains no pairs: expected 2 text keys, got {len(output.text_keys)}; "
            "annotate with --text-key PREMISE --text-key HYPOTHESIS"
        )
    if "parquet" not in output.settings["write"] or not output.settings["vectors"]:
        raise UsageError(
            f"{directory} contains no vectors; annotate with --write parquet --vectors upos,deprel,word"
        )
    if not output.part_names["parquet"]:
        raise UsageError(f"{directory} contains no annotated text")
    return output


def read_vector_sizes(output: OutputDirectory) -> dict[str, int]:
    """Returns the size of each vector in `output` by name, with "word" first if it is present."""
    with output.open_part(output.part_names["parquet"][0]) as file:
        schema = pq.read_schema(file)
    names = sorted(output.settings["vectors"], key=lambda name: name != "word")
    return {name: schema.field(f"{name}_vector").type.value_type.list_size for name in names}


def get_label(meta: dict[str, Any], label_key: str) -> str | None:
    """Returns the value of `label_key` in a record's `meta` as a string, or None if it has no label."""
    value = get_field(meta, label_key)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    label = value.strip() if isinstance(value, str) else to_json(value)
    return None if label in _MISSING_LABEL_VALUES else label


def count_labels(output: OutputDirectory, label_key: str) -> Counter[str]:
    """Counts the records in `output` by their value of `label_key`.

    Labels that differ only in case are counted under the variant that occurs first.

    Raises:
        UsageError: No record has a label.
    """
    counts: Counter[str] = Counter()
    canonical_labels: dict[str, str] = {}
    sample_keys: list[str] = []
    for part_name in output.part_names["parquet"]:
        with output.open_parquet_part(part_name) as file:
            records = (
                file.read(["source", "line", "meta"], use_threads=False)
                .unify_dictionaries()
                .group_by(["source", "line", "meta"], use_threads=False)
                .aggregate([])
            )
        for meta in map(json.loads, records["meta"].to_pylist()):
            sample_keys = sample_keys or list(meta)
            if label := get_label(meta, label_key):
                counts[canonical_labels.setdefault(label.casefold(), label)] += 1
    if not counts:
        raise UsageError(
            f"no record in {output.url} has a label under the key {label_key!r} (see --label-key); "
            f"their keys are: {', '.join(sample_keys) or 'none'}"
        )
    return counts


def get_text_lengths(example: Example) -> list[int]:
    """Returns the number of words in each text of `example`."""
    return [len(next(iter(text.values()))) for text in example.fields.values()]


def has_both_texts(example: Example) -> bool:
    """Returns whether both texts of `example` have words.

    Raises:
        UsageError: A text is longer than `MAX_TEXT_WORDS`.
    """
    lengths = get_text_lengths(example)
    if max(lengths) > MAX_TEXT_WORDS:
        raise UsageError(
            f"record {example.doc_id!r} has a text of {max(lengths):,} words, "
            f"which exceeds the limit of {MAX_TEXT_WORDS:,} words"
        )
    return min(lengths) > 0


def iter_shuffled_batches(
    examples: Iterable[Example], batch_size: int, rng: np.random.Generator
) -> Iterator[list[Example]]:
    """Yields batches of examples with similar lengths, which need little padding.

    Args:
        examples: The pairs. They are sorted by length within a buffer of several batches.
        batch_size: The maximum number of pairs in a batch.
        rng: Shuffles the batches of each buffer.
    """
    for buffer in batched(examples, batch_size * _BATCHES_PER_SORT_BUFFER, strict=False):
        sorted_examples = sorted(buffer, key=lambda example: max(get_text_lengths(example)))
        batches = list(iter_ordered_batches(sorted_examples, batch_size))
        yield from (batches[index] for index in rng.permutation(len(batches)))


def iter_ordered_batches(examples: Iterable[Example], batch_size: int) -> Iterator[list[Example]]:
    """Yields consecutive batches of at most `batch_size` of the `examples`.

    Batches of long texts are smaller, because attention memory is quadratic in the length.
    """
    max_entries = batch_size * _ATTENTION_ENTRIES_PER_PAIR
    batch: list[Example] = []
    max_length = 0
    for example in examples:
        length = max(get_text_lengths(example))
        max_length = max(max_length, length)
        if batch and (len(batch) == batch_size or (len(batch) + 1) * max_length**2 > max_entries):
            yield batch
            batch = []
            max_length = length
        batch.append(example)
    if batch:
        yield batch


def encode_labels(metas: Sequence[dict[str, Any]], label_key: str, labels: Sequence[str]) -> list[int]:
    """Returns the class index of each record, or -1 if its label is not in `labels`.

    Args:
        metas: The fields of each record.
        label_key: The key of the label in those fields.
        labels: The class labels, which are compared without regard to case.
    """
    index_by_label = {label.casefold(): index for index, label in enumerate(labels)}
    return [index_by_label.get(str(get_label(meta, label_key)).casefold(), -1) for meta in metas]
