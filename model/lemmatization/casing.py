"""Keeps a lemma's casing consistent with its tags, so that a proper noun's lemma is capitalized."""

from collections.abc import Collection

from combo_beam.model.lemmatization.edit_scripts import (
    CASING_FUNCTIONS,
    get_common_prefix_length,
    to_lowercase,
)

_WordShape = tuple[bool, bool, bool]
_MIN_ENTRY_COUNT = 8
_MIN_CASING_FREQUENCY = 0.15
_MIN_CAPITALIZED_FRACTION = 0.85


class CasingModel:
    """The relative frequency of each lemma casing, conditioned on the word shape of the form.

    Args:
        entries: `(form, lemma)` pairs with the same tags.
    """

    def __init__(self, entries: Collection[tuple[str, str]]) -> None:
        self._entries = entries
        self._frequencies_by_shape: dict[_WordShape, dict[str, float]] = {}
        capitalized_count = sum(lemma[:1].isupper() for _, lemma in entries)
        self._is_proper_noun = capitalized_count >= max(
            _MIN_CAPITALIZED_FRACTION * len(entries), _MIN_ENTRY_COUNT
        )

    def choose_casing(self, form: str, casing: str) -> str:
        """Validates a predicted casing against the entries.

        Args:
            form: The word form.
            casing: The predicted key of `CASING_FUNCTIONS`.

        Returns:
            "title" for a lowercase proper noun. Otherwise `casing`, or the most frequent casing if `casing`
            is rare for the word shape of `form`.
        """
        if self._is_proper_noun and form.islower() and form.isalpha():
            return "title"
        shape = _get_word_shape(form)
        if shape not in self._frequencies_by_shape:
            self._frequencies_by_shape[shape] = self._compute_frequencies(shape)
        frequencies = self._frequencies_by_shape[shape]
        if frequencies.get(casing, 1) >= _MIN_CASING_FREQUENCY:
            return casing
        return max(frequencies, key=frequencies.__getitem__)

    def _compute_frequencies(self, shape: _WordShape) -> dict[str, float]:
        """Returns the fraction of entries with `shape` that each casing matches, or `{}` if they are few."""
        stems = [
            (form, lemma[:stem_length])
            for form, lemma in self._entries
            if _get_word_shape(form) == shape
            and (stem_length := get_common_prefix_length(to_lowercase(form), to_lowercase(lemma)))
        ]
        if len(stems) < _MIN_ENTRY_COUNT:
            return {}
        return {
            casing: sum(apply_casing(form).startswith(stem) for form, stem in stems) / len(stems)
            for casing, apply_casing in CASING_FUNCTIONS.items()
        }


def _get_word_shape(form: str) -> _WordShape:
    return form.islower(), form.isupper(), form == form.capitalize()
