"""The columnar batch of sentences that is passed from readers to writers."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from combo_beam.corpus.arrays import (
    Array,
    compact_dictionary,
    compute_segment_positions,
    concat_strings,
    encode_shared_strings,
    lengths_to_offsets,
    repeat_string,
    scatter_strings,
    to_string_array,
)
from combo_beam.corpus.conllu_syntax import NEWDOC_PATTERN
from combo_beam.corpus.records import Annotatable, PretokenizedSentence
from combo_beam.corpus.unicode import format_comment_line

CONLLU_COLUMNS = ("form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")

VECTOR_NAMES = ("upos", "deprel", "word")
INT8_SCALE = 127
"""UPOS and DEPREL vectors lie in [-1, 1]. When quantized, they are stored as int8 multiples of 1/127."""

SHARED_COLUMNS = ("doc_id", "meta")
"""These columns may be large and repeat in each sentence of a record, so they are dictionary arrays."""
SENTENCE_FIELDS = pa.schema(
    [(name, pa.dictionary(pa.int32(), pa.string())) for name in SHARED_COLUMNS]
    + [(name, pa.string()) for name in ("sent_id", "source", "text", "comments")]
    + [(name, pa.bool_()) for name in ("has_id_comment", "has_text_comment")]
    + [("line", pa.int64())]
)
WORD_FIELDS = pa.schema(
    [(name, pa.int32() if name == "head" else pa.string()) for name in CONLLU_COLUMNS]
    + [("token", pa.string()), ("start", pa.int64()), ("end", pa.int64()), ("confidence", pa.float32())]
    # Complete CoNLL-U lines that are not words: empty nodes on either side, and a multiword token's line.
    + [(name, pa.string()) for name in ("nodes_before", "range", "nodes_after")]
)


@dataclass(frozen=True)
class SentenceBatch:
    """Sentences in columnar form. Their words are concatenated without padding.

    Attributes:
        sentence_columns: One row per sentence, with `SENTENCE_FIELDS` and optional columns such as `lang`.
        words: One row per word, with `WORD_FIELDS`.
        offsets: Integer `[sentence_count + 1]`. The words of sentence `i` are `offsets[i]:offsets[i + 1]`.
        vectors: Float32 or quantized int8 `[word_count, size]` arrays, by name.
    """

    sentence_columns: pa.RecordBatch
    words: pa.RecordBatch
    offsets: Array
    vectors: Mapping[str, Array] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> Array:
        """The word count of each sentence, as integer `[sentence_count]`."""
        return np.diff(self.offsets)

    @classmethod
    def from_columns(
        cls,
        records: Sequence[Annotatable],
        sentence_columns: Mapping[str, pa.Array],
        words: Mapping[str, pa.Array],
        offsets: Array,
    ) -> Self:
        """Builds a batch in which each omitted column is blank.

        Args:
            records: The source record of each sentence.
            sentence_columns: Columns of `SENTENCE_FIELDS`, including `text` and `comments`.
            words: Columns of `WORD_FIELDS`, including `token`, `start`, `end` and `range`.
            offsets: Integer `[sentence_count + 1]` word offsets.
        """
        origins = [record.origin for record in records]
        sentence_count = len(origins)
        word_count = int(offsets[-1])
        all_false = pa.repeat(False, sentence_count)
        all_sentence_columns = {
            "doc_id": encode_shared_strings([origin.doc_id for origin in origins]),
            "source": to_string_array([origin.source for origin in origins]),
            "meta": encode_shared_strings([origin.meta for origin in origins]),
            "line": pa.array([record.line for record in records], pa.int64()),
            "sent_id": repeat_string(None, sentence_count),
            "has_id_comment": all_false,
            "has_text_comment": all_false,
            **sentence_columns,
        }
        all_word_columns = {
            **{name: pa.nulls(word_count, WORD_FIELDS.field(name).type) for name in ("head", "confidence")},
            **dict.fromkeys(set(CONLLU_COLUMNS) - {"head"}, repeat_string("_", word_count)),
            **dict.fromkeys(("nodes_before", "nodes_after"), repeat_string("", word_count)),
            **words,
        }
        batch = cls(
            pa.record_batch(all_sentence_columns, SENTENCE_FIELDS),
            pa.record_batch(all_word_columns, WORD_FIELDS),
            offsets,
        )
        if not origins or origins[0].field is None:
            return batch
        fields = [str(origin.field) for origin in origins]
        lines = {name: format_comment_line("field", name) for name in set(fields)}
        comments = concat_strings(
            batch.sentence_columns["comments"], to_string_array([lines[name] for name in fields])
        )
        return batch.with_sentence_columns({"field": to_string_array(fields), "comments": comments})

    @classmethod
    def from_pretokenized(cls, sentences: Sequence[PretokenizedSentence]) -> Self:
        """Builds a batch from `sentences`, preserving their annotation and comments."""
        offsets = lengths_to_offsets([len(sentence.starts) for sentence in sentences])
        word_count = int(offsets[-1])
        words = {
            name: to_string_array(
                list(chain.from_iterable(sentence.columns[index] for sentence in sentences))
            )
            for index, name in enumerate(CONLLU_COLUMNS)
        }
        words["head"] = pc.if_else(pc.equal(words["head"], "_"), None, words["head"]).cast(pa.int32())
        starts = np.fromiter(
            chain.from_iterable(sentence.starts for sentence in sentences), np.int64, word_count
        )
        ends = np.fromiter(chain.from_iterable(sentence.ends for sentence in sentences), np.int64, word_count)
        words |= {"start": pa.array(starts, mask=starts < 0), "end": pa.array(ends, mask=starts < 0)}

        sparse_columns: dict[str, dict[int, str]] = {
            "token": {},
            "range": {},
            "nodes_before": {},
            "nodes_after": {},
        }
        for offset, sentence in zip(offsets.tolist(), sentences, strict=False):
            for word_index, token in sentence.multiword_forms.items():
                sparse_columns["token"][offset + word_index] = token
            for word_index, line in sentence.range_lines.items():
                sparse_columns["range"][offset + word_index] = line
            for words_before, lines in sentence.empty_nodes.items():
                column = "nodes_after" if words_before else "nodes_before"
                sparse_columns[column][offset + max(words_before - 1, 0)] = lines
        words |= {
            name: scatter_strings(values, word_count, None if name == "token" else "")
            for name, values in sparse_columns.items()
        }

        sentence_columns = {
            "sent_id": to_string_array([sentence.sent_id for sentence in sentences]),
            "text": to_string_array([sentence.text for sentence in sentences]),
            "comments": to_string_array([sentence.comments for sentence in sentences]),
            "has_id_comment": pa.array([sentence.sent_id is not None for sentence in sentences], pa.bool_()),
            "has_text_comment": pa.array([sentence.has_text_comment for sentence in sentences], pa.bool_()),
        }
        return cls.from_columns(sentences, sentence_columns, words, offsets)

    @classmethod
    def concatenate(cls, batches: Sequence[Self]) -> Self:
        """Returns the sentences of `batches` as one batch. All must have the same columns and vectors."""
        if len(batches) < 2:
            return batches[0] if batches else cls.from_pretokenized([])
        return cls(
            pa.concat_batches([batch.sentence_columns for batch in batches]),
            pa.concat_batches([batch.words for batch in batches]),
            lengths_to_offsets(np.concatenate([batch.lengths for batch in batches])),
            {name: np.concatenate([batch.vectors[name] for batch in batches]) for name in batches[0].vectors},
        )

    def slice(self, start: int, stop: int) -> Self:
        """Returns a view of the sentences from index `start` up to, but excluding, `stop`."""
        stop = min(stop, len(self))
        word_start, word_stop = int(self.offsets[start]), int(self.offsets[stop])
        return type(self)(
            self.sentence_columns[start:stop],
            self.words[word_start:word_stop],
            self.offsets[start : stop + 1] - word_start,
            {name: matrix[word_start:word_stop] for name, matrix in self.vectors.items()},
        )

    def take(self, indices: Array) -> Self:
        """Returns a copy of the sentences at `indices`, an integer `[count]` array."""
        lengths = self.lengths[indices]
        word_indices = np.repeat(self.offsets[indices], lengths) + compute_segment_positions(lengths)
        vectors = {name: matrix[word_indices] for name, matrix in self.vectors.items()}
        return type(self)(
            self.sentence_columns.take(indices),
            self.words.take(word_indices),
            lengths_to_offsets(lengths),
            vectors,
        )

    def with_sentence_columns(self, columns: Mapping[str, pa.Array]) -> Self:
        """Returns a batch in which the sentence columns `columns` are replaced or added."""
        existing_columns = dict(
            zip(self.sentence_columns.schema.names, self.sentence_columns.columns, strict=True)
        )
        return replace(self, sentence_columns=pa.record_batch(existing_columns | dict(columns)))

    def compact(self) -> Self:
        """Returns a copy that does not reference the buffers of the batch that this one is a slice of."""
        sentences = self.with_sentence_columns(
            {name: compact_dictionary(self.sentence_columns[name]) for name in SHARED_COLUMNS}
        )
        sentence_columns, words = (
            pa.concat_batches([table, table[:0]]) for table in (sentences.sentence_columns, self.words)
        )
        return replace(self, sentence_columns=sentence_columns, words=words)

    def find_document_starts(self) -> Array:
        """Returns bool `[sentence_count]`: whether each sentence has a `# newdoc` comment."""
        matches = pc.match_substring_regex(self.sentence_columns["comments"], NEWDOC_PATTERN)
        return matches.to_numpy(zero_copy_only=False)

    def with_word_columns(self, columns: Mapping[str, pa.Array]) -> Self:
        """Returns a batch in which the word columns `columns` are replaced."""
        merged = [columns[name] if name in columns else self.words[name] for name in WORD_FIELDS.names]
        return replace(self, words=pa.record_batch(merged, schema=WORD_FIELDS))

    def clear_columns(self, columns: Iterable[str]) -> Self:
        """Returns a batch in which the CoNLL-U columns named in `columns` are blank."""
        word_count = len(self.words)
        blanks = {
            name: pa.nulls(word_count, pa.int32()) if name == "head" else repeat_string("_", word_count)
            for name in columns
        }
        return self.with_word_columns(blanks)

    def assign_sentence_ids(self, prefix: str = "") -> Self:
        """Returns a batch in which each sentence without an id has `prefix` and its 1-based index as id."""
        generated_ids = concat_strings(prefix, pa.array(np.arange(1, len(self) + 1)).cast(pa.string()))
        ids = pc.if_else(
            self.sentence_columns["has_id_comment"], self.sentence_columns["sent_id"], generated_ids
        )
        return self.with_sentence_columns({"sent_id": ids})

    def get_float_vectors(self, name: str) -> Array:
        """Returns the vectors called `name` as float32 `[word_count, size]`, dequantized if necessary.

        Raises:
            KeyError: The batch has no such vectors.
        """
        if name not in self.vectors:
            raise KeyError(f"no {name!r} vectors; the available names are {sorted(self.vectors)}")
        values = self.vectors[name]
        return np.divide(values, INT8_SCALE, dtype=np.float32) if values.dtype == np.int8 else values
