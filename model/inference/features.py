"""Builds the sentence encoder's input vectors from word forms and input columns."""

from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from combo_beam.corpus.arrays import Array, ceil_div, dictionary_encode
from combo_beam.corpus.errors import BadRecordError
from combo_beam.corpus.sentence_batch import SentenceBatch
from combo_beam.model.backends.base import Backend, EncodeFunction
from combo_beam.model.backends.oom_retry import run_with_oom_retry
from combo_beam.model.batching import compute_unpadded_indices
from combo_beam.model.bundles.bundle import Bundle
from combo_beam.model.config import NetworkConfig
from combo_beam.model.embeddings.characters import CharacterIndexer, normalize_form
from combo_beam.model.embeddings.form_cache import FormVectorCache
from combo_beam.model.embeddings.static import StaticVectors
from combo_beam.model.vocabulary import Vocabulary


class InputFeatures:
    """The encoder inputs of some sentences. All but a transformer's are computed once per distinct value.

    Args:
        sentences: The sentences to parse.
        bundle: The model.
        backend: Runs the model's stages.
        form_cache: Computes the vectors of word forms.
        encode: The model's transformer, or None if it has none.

    Attributes:
        forms: The distinct word forms.
        form_ids: Each word's index into `forms`, integer `[word_count]`.

    Raises:
        BadRecordError: A sentence lacks an input column of the model.
    """

    def __init__(
        self,
        sentences: SentenceBatch,
        bundle: Bundle,
        backend: Backend,
        form_cache: FormVectorCache,
        encode: EncodeFunction | None,
    ) -> None:
        for column in select_required_columns(bundle.signature.input_columns):
            if not has_column(sentences, column).all():
                raise BadRecordError(
                    f"this model reads {column.upper()}, but a sentence has no value in that column"
                )
        self._bundle = bundle
        self._backend = backend
        self._encode = encode
        self.forms, self.form_ids = dictionary_encode(sentences.words["form"])
        feature_slice = bundle.form_feature_slice
        if feature_slice.start < feature_slice.stop:
            self._form_vectors = form_cache(self.forms)[:, feature_slice]
        else:
            self._form_vectors = np.empty((len(self.forms), 0), np.int8)
        self._column_embeddings = [
            self._embed_column(sentences, column) for column in bundle.signature.input_columns
        ]

    def build_batch(self, word_indices: Array, mask: Array) -> tuple[Array, Array | None]:
        """Builds the encoder's input for one padded batch.

        Args:
            word_indices: Indices into all words, int64 `[batch, max_length]`.
            mask: Bool `[batch, max_length]`, False at padding.

        Returns:
            The inputs (int8 `[batch, max_length, input_size]`), and the transformer's output without padding
            (float `[batch_word_count, transformer_size]`) or None if the model has no transformer.
        """
        feature_vectors = [self._form_vectors[self.form_ids[word_indices]]]
        contextual_vectors = None
        if self._encode:
            sentence_forms = [
                self.get_forms(row[row_mask]) for row, row_mask in zip(word_indices, mask, strict=True)
            ]
            contextual_vectors = self._encode(sentence_forms, self._backend.max_batch_words)
            projected = self._backend.fetch_output(
                self._backend.run_stage("word_input", contextual_vectors)[0]
            )
            feature_vectors.append(projected[compute_unpadded_indices(mask)])
        feature_vectors += [table[value_ids[word_indices]] for table, value_ids in self._column_embeddings]
        inputs = np.concatenate(feature_vectors, -1) if len(feature_vectors) > 1 else feature_vectors[0]
        return inputs, contextual_vectors

    def get_forms(self, word_indices: Array) -> list[str]:
        """Returns the forms of the words at `word_indices` (integer `[count]`)."""
        return [self.forms[form_id] for form_id in self.form_ids[word_indices].tolist()]

    def compute_static_vectors(self) -> Array:
        """Returns the pretrained static vector of each word, float `[word_count, vector_size]`."""
        assert isinstance(self._bundle.pretrained, StaticVectors)
        return self._bundle.pretrained([normalize_form(form) for form in self.forms])[self.form_ids]

    def _embed_column(self, sentences: SentenceBatch, column: str) -> tuple[Array, Array]:
        """Returns an int8 table with one row per distinct value of `column`, and each word's row index."""
        values, value_ids = dictionary_encode(sentences.words[column])
        config = self._bundle.config
        table = np.empty((len(values), config.get_feature_size(column)), np.int8)

        def embed_rows(rows: Array) -> None:
            row_values = [values[row] for row in rows.tolist()]
            inputs = build_column_inputs(column, row_values, self._bundle.vocabulary, config)
            (output,) = self._backend.run_stage(f"{column}_input", *inputs)
            table[rows] = self._backend.fetch_output(output)

        batch_count = ceil_div(4 * len(values), self._backend.max_batch_words)
        for rows in np.array_split(np.arange(len(values)), batch_count):
            run_with_oom_retry(self._backend, embed_rows, rows)
        return table, value_ids


def build_column_inputs(
    column: str, values: Sequence[str], vocabulary: Vocabulary, config: NetworkConfig
) -> tuple[Array, ...]:
    """Builds the inputs of the stage `{column}_input`.

    Args:
        column: "lemma", "upos", "xpos" or "feats".
        values: The column values to embed.
        vocabulary: The model's vocabulary.
        config: The model's configuration.

    Returns:
        For "lemma", the result of `CharacterIndexer`. Otherwise, one float32 `[len(values), symbol_count]`
        array, in which the known symbols of a value have equal weights that sum to 1.
        Unknown symbols are ignored.
    """
    if column == "lemma":
        indexer = CharacterIndexer(vocabulary.characters, len(config.character_filters))
        return indexer(list(map(normalize_form, values)))
    index_by_symbol = {symbol: index for index, symbol in enumerate(vocabulary.get_symbols(column))}
    weights = np.zeros((len(values), len(index_by_symbol)), np.float32)
    for row, value in enumerate(values):
        symbols = value.split("|") if column == "feats" else [value]
        indices = [index_by_symbol[symbol] for symbol in symbols if symbol in index_by_symbol]
        weights[row, indices] = 1 / max(len(indices), 1)
    return (weights,)


def has_column(sentences: SentenceBatch, column: str) -> Array:
    """Returns bool `[sentence_count]`: whether each of the `sentences` has any value in `column`."""
    values = sentences.words[column]
    has_value = values.is_valid() if column == "head" else pc.not_equal(values, "_")
    if column == "lemma":
        has_value = pc.or_(has_value, pc.equal(sentences.words["form"], "_"))
    return np.logical_or.reduceat(has_value.to_numpy(zero_copy_only=False), sentences.offsets[:-1])


def select_required_columns(columns: Sequence[str]) -> list[str]:
    """Returns `columns` without "feats", which may be blank in a fully annotated sentence."""
    return [column for column in columns if column != "feats"]
