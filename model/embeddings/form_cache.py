"""A bounded cache of the context-independent vector that the network computes for each form."""

import threading
from collections.abc import Sequence

import numpy as np

from combo_beam.corpus.arrays import Array
from combo_beam.model.backends.base import Backend
from combo_beam.model.backends.oom_retry import run_with_oom_retry
from combo_beam.model.batching import iter_batches_by_length
from combo_beam.model.bundles.bundle import Bundle
from combo_beam.model.embeddings.characters import MAX_FORM_LENGTH, CharacterIndexer, normalize_form
from combo_beam.model.embeddings.static import StaticVectors

MAX_CACHED_FORMS = 100_000


class FormVectorCache:
    """A thread-safe cache of the outputs of the `words` stage, for at most `MAX_CACHED_FORMS` forms.

    Args:
        bundle: The model.
        backend: Runs the stage on cache misses.
    """

    def __init__(self, bundle: Bundle, backend: Backend) -> None:
        self._backend = backend
        self._pretrained = bundle.pretrained
        self._indexer = CharacterIndexer(bundle.vocabulary.characters, len(bundle.config.character_filters))
        self._cache_lock = threading.Lock()
        self._row_by_form: dict[str, int] = {}
        self._table = np.empty((MAX_CACHED_FORMS, bundle.form_vector_size), np.int8)

    def __call__(self, forms: Sequence[str]) -> Array:
        """Returns int8 `[len(forms), form_vector_size]`, the vectors of `forms`, which must be distinct."""
        with self._cache_lock:
            rows = np.array([self._row_by_form.get(form, -1) for form in forms], np.int64)
            vectors = self._table[rows]
        missing_indices = np.flatnonzero(rows < 0)
        if len(missing_indices):
            missing_forms = [forms[index] for index in missing_indices.tolist()]
            missing_vectors = self._compute_vectors([normalize_form(form) for form in missing_forms])
            vectors[missing_indices] = missing_vectors
            with self._cache_lock:
                self._store_vectors(missing_forms, missing_vectors)
        return vectors

    def _compute_vectors(self, normalized_forms: list[str]) -> Array:
        vectors = np.empty((len(normalized_forms), self._table.shape[1]), np.int8)
        static_inputs = (
            [self._pretrained(normalized_forms)] if isinstance(self._pretrained, StaticVectors) else []
        )

        def encode_batch(indices: Array) -> None:
            character_inputs = self._indexer([normalized_forms[index] for index in indices.tolist()])
            (output,) = self._backend.run_stage(
                "words", *character_inputs, *(values[indices] for values in static_inputs)
            )
            vectors[indices] = self._backend.fetch_output(output)

        lengths = np.array([len(form) + 2 for form in normalized_forms])
        for indices in iter_batches_by_length(lengths, self._backend.max_batch_words):
            run_with_oom_retry(self._backend, encode_batch, indices)
        return vectors

    def _store_vectors(self, forms: list[str], vectors: Array) -> None:
        """Inserts the forms that are not too long. The caller must hold `_cache_lock`."""
        indices = [
            index
            for index, form in enumerate(forms)
            if len(form) <= MAX_FORM_LENGTH and form not in self._row_by_form
        ]
        del indices[MAX_CACHED_FORMS:]
        if len(self._row_by_form) + len(indices) > MAX_CACHED_FORMS:
            self._row_by_form.clear()  # Evicting everything is cheap: one chunk restores the frequent forms.
        first_row = len(self._row_by_form)
        self._table[first_row : first_row + len(indices)] = vectors[indices]
        self._row_by_form.update((forms[index], row) for row, index in enumerate(indices, first_row))
