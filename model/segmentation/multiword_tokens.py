"""Splits the tokens that the segmenter marked as multiword tokens into their syntactic words."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate, pairwise, starmap
from typing import NamedTuple

from combo_beam.model.embeddings.characters import normalize_punctuation
from combo_beam.model.vocabulary import Vocabulary

_MAX_AFFIX_LENGTH = 8
_KNOWN_STEM_BONUS = 0.5


def make_multiword_key(token: str) -> str:
    """Returns `token` in lowercase with ASCII punctuation, using only replacements that keep its length."""
    replacements = (normalize_punctuation(character).lower() for character in token)
    return "".join(
        replacement if len(replacement) == 1 else character
        for replacement, character in zip(replacements, token, strict=True)
    )


class _AffixPattern(NamedTuple):
    """The affixes on either side of a stem, and the words that they expand to."""

    prefix: str
    suffix: str
    prefix_words: tuple[str, ...]
    suffix_words: tuple[str, ...]


class MultiwordTokenSplitter:
    """Splits multiword tokens by dictionary lookup, with affix patterns as the fallback.

    Args:
        vocabulary: Provides the treebank's multiword tokens and word forms.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._words_by_token = vocabulary.multiword_tokens

    def __call__(self, token: str) -> list[str]:
        """Returns the words of `token`, or `[token]` if it is unknown and no affix pattern matches."""
        key = make_multiword_key(token)
        if words := self._words_by_token.get(key):
            return _restore_casing(token, words)
        candidates = [
            (frequency + (_KNOWN_STEM_BONUS if stem in self._stems else 0.0), pattern)
            for affixes, stem in _iter_affix_splits(key)
            for pattern, frequency in self._patterns_by_affixes.get(affixes, ())
        ]
        if not candidates:
            return [token]
        prefix, suffix, prefix_words, suffix_words = max(candidates)[1]
        stem = token[len(prefix) : len(token) - len(suffix)]
        is_multiword = make_multiword_key(stem) in self._words_by_token and not (prefix + suffix).isalpha()
        return [
            *_restore_casing(token[: len(prefix)], prefix_words),
            *(self(stem) if is_multiword else [stem]),
            *_restore_casing(token[len(token) - len(suffix) :], suffix_words),
        ]

    @cached_property
    def _stems(self) -> set[str]:
        return {form.lower() for forms in self._vocabulary.lemmas.values() for form in forms}

    @cached_property
    def _patterns_by_affixes(self) -> dict[tuple[str, str], list[tuple[_AffixPattern, float]]]:
        """Each pattern with its smoothed relative frequency among the known tokens that have its affixes."""
        pattern_counts = Counter(filter(None, starmap(_extract_pattern, self._words_by_token.items())))
        affix_counts = Counter(
            affixes for token in self._words_by_token for affixes, _ in _iter_affix_splits(token)
        )
        patterns = defaultdict(list)
        for pattern, count in pattern_counts.items():
            affixes = pattern.prefix, pattern.suffix
            patterns[affixes].append((pattern, count / (affix_counts[affixes] + 2)))
        return patterns


def _extract_pattern(token: str, words: Sequence[str]) -> _AffixPattern | None:
    """Returns the pattern whose stem is the first longest word, or None if it does not align with `token`."""
    stem_index = max(range(len(words)), key=lambda index: len(words[index]))
    prefix, stem, suffix = token.partition(words[stem_index])
    if not stem or (bool(prefix), bool(suffix)) != (stem_index > 0, stem_index < len(words) - 1):
        return None
    return _AffixPattern(prefix, suffix, tuple(words[:stem_index]), tuple(words[stem_index + 1 :]))


def _iter_affix_splits(token: str) -> Iterator[tuple[tuple[str, str], str]]:
    """Yields `((prefix, suffix), stem)` for each split of `token` with a non-empty stem."""
    for start in range(min(len(token), _MAX_AFFIX_LENGTH + 1)):
        for stop in range(max(len(token) - _MAX_AFFIX_LENGTH, start + 1), len(token) + 1):
            yield (token[:start], token[stop:]), token[start:stop]


def _restore_casing(token: str, words: Sequence[str]) -> list[str]:
    """Returns `words` in the casing of `token`, as slices of `token` if they concatenate to its key."""
    if "".join(words) == make_multiword_key(token):
        return [token[start:stop] for start, stop in pairwise(accumulate(map(len, words), initial=0))]
    if token.isupper() and len(token) > 1:
        return [word.upper() for word in words]
    return [words[0].capitalize() if token[0].isupper() else words[0], *words[1:]]
