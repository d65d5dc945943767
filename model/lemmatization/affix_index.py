"""Proposes lemmas for a form from the dictionary entries that have the same suffix or prefix."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Iterator, Mapping

import numpy as np

from combo_beam.model.embeddings.characters import MAX_FORM_LENGTH
from combo_beam.model.lemmatization.edit_scripts import get_common_prefix_length, to_lowercase

SuffixEdit = tuple[int, str]
"""The number of characters to remove from the end of a form, and the suffix to append."""

_BACKOFF_PSEUDOCOUNT = 2.0
"""The weight, in words, of the backoff distribution of the next shorter suffix."""
_MIN_EDIT_PROBABILITY = 0.005
_MIN_STEM_LENGTH = 2


class AffixIndex:
    """Dictionary entries, sorted for lookup by prefix and by suffix.

    Args:
        entries: `(form, lemma)` pairs with the same tags, or with the same part of speech.
        lemmas: All lemmas of that part of speech.
    """

    def __init__(self, entries: Collection[tuple[str, str]], lemmas: set[str]) -> None:
        self.lemmas = lemmas
        self._sorted_entries = sorted({*entries, *((lemma, lemma) for lemma in self.lemmas)})
        pairs = sorted({(to_lowercase(form)[::-1], to_lowercase(lemma)) for form, lemma in entries})
        self._reversed_forms = [reversed_form for reversed_form, _ in pairs]
        self._edits = [_compute_suffix_edit(reversed_form[::-1], lemma) for reversed_form, lemma in pairs]
        removal_lengths = np.array([length for length, _ in self._edits], int)
        removal_counts = np.bincount(removal_lengths, minlength=3 * MAX_FORM_LENGTH)
        self._removal_fractions = (removal_counts[::-1].cumsum()[::-1] / max(len(pairs), 1)).tolist()
        """Element `n` is the fraction of entries whose edit removes at least `n` characters."""
        self._probability_cache: dict[str, dict[SuffixEdit, float]] = {"": {(0, ""): 0.1}}
        """The keys are reversed suffixes of the entries, so the cache is bounded."""

    def find_lemmas_by_prefix(self, form: str) -> Iterator[tuple[str, float]]:
        """Yields `(lemma, weight)` for each lexicographic neighbor of `form` whose stem `form` contains."""
        index = bisect_left(self._sorted_entries, (form,))
        for neighbor, lemma in self._sorted_entries[max(index - 1, 0) : index + 1]:
            stem_length = get_common_prefix_length(neighbor, lemma)
            prefix_length = get_common_prefix_length(neighbor, form)
            # If the neighbor's stem differs from its lemma, the form must have the same alternation.
            min_prefix_length = stem_length + 1 if stem_length < len(lemma) else stem_length
            if stem_length >= _MIN_STEM_LENGTH and prefix_length >= min_prefix_length:
                yield lemma, self._removal_fractions[len(form) - stem_length] * 2**prefix_length

    def get_suffix_edit_probabilities(self, form: str) -> Mapping[SuffixEdit, float]:
        """Returns the probability of each edit, given the longest known suffix of the lowercase `form`."""
        reversed_form = form[::-1]
        index = bisect_left(self._reversed_forms, reversed_form)
        suffix_lengths = [
            get_common_prefix_length(reversed_form, neighbor)
            for neighbor in self._reversed_forms[max(index - 1, 0) : index + 1]
        ]
        return self._compute_probabilities(reversed_form[: max(suffix_lengths, default=0)])

    def _compute_probabilities(self, reversed_suffix: str) -> dict[SuffixEdit, float]:
        """Interpolates the edit frequencies of a suffix with the distribution of the next shorter suffix."""
        if (probabilities := self._probability_cache.get(reversed_suffix)) is not None:
            return probabilities
        start = bisect_left(self._reversed_forms, reversed_suffix)
        stop = bisect_left(self._reversed_forms, reversed_suffix + "\U0010ffff")
        counts = Counter(edit for edit in self._edits[start:stop] if edit[0] <= len(reversed_suffix))
        entry_weight = 1 / (stop - start + _BACKOFF_PSEUDOCOUNT)
        backoff_weight = 1 - entry_weight * counts.total()
        backoff = self._compute_probabilities(reversed_suffix[:-1])
        mixture = {edit: backoff_weight * probability for edit, probability in backoff.items()}
        mixture |= {edit: mixture.get(edit, 0) + entry_weight * count for edit, count in counts.items()}
        probabilities = {
            edit: probability for edit, probability in mixture.items() if probability >= _MIN_EDIT_PROBABILITY
        }
        self._probability_cache[reversed_suffix] = probabilities
        return probabilities


def _compute_suffix_edit(form: str, lemma: str) -> SuffixEdit:
    stem_length = get_common_prefix_length(form, lemma)
    return len(form) - stem_length, lemma[stem_length:]
