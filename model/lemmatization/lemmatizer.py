"""Lemmatizes by dictionary lookup, with the predicted edit script and affix statistics as the fallback."""

from collections import defaultdict
from functools import cached_property, lru_cache

from combo_beam.corpus.unicode import normalize_nfc
from combo_beam.model.embeddings.characters import MAX_FORM_LENGTH, normalize_punctuation
from combo_beam.model.lemmatization.affix_index import AffixIndex
from combo_beam.model.lemmatization.casing import CasingModel
from combo_beam.model.lemmatization.edit_scripts import CASING_FUNCTIONS, apply_edit_script, to_lowercase
from combo_beam.model.vocabulary import Vocabulary

# The suffix edit probabilities of a form sum to about 1, and these weights are relative to that sum. They
# were tuned on English, Latvian and Turkish dev data.
_SCRIPT_WEIGHT = 0.5
_PREFIX_MATCH_WEIGHT = 0.004
_OTHER_TAGS_WEIGHT = 0.05
_SECOND_LOOKUP_WEIGHT = 0.2
_KNOWN_LEMMA_FACTOR = 30.0
_OTHER_UPOS_LEMMA_FACTOR = 10.0
"""Applies to a candidate that is a known lemma only for another part of speech."""
_MIN_INDEX_ENTRIES = 30
_PREDICTION_CACHE_SIZE = 50_000


class Lemmatizer:
    """Looks up known forms, and scores candidate lemmas for the others.

    Args:
        vocabulary: Provides the lemma dictionary, the edit scripts and the lexicon.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._dictionary = vocabulary.lemmas
        self._scripts = vocabulary.lemma_scripts
        self._lexicon = {upos: set(words) for upos, words in vocabulary.lexicon.items()}
        self._affix_indexes: dict[str, AffixIndex] = {}
        self._casing_models: dict[str, CasingModel] = {}
        self._predict_lemma_cached = lru_cache(_PREDICTION_CACHE_SIZE)(self._predict_lemma)

    def __call__(self, form: str, upos: str, xpos: str, script_id: int) -> str:
        """Returns the lemma of a word.

        Args:
            form: The word form.
            upos: The word's universal part-of-speech tag.
            xpos: The word's language-specific tag.
            script_id: The predicted edit script, as an index into `Vocabulary.lemma_scripts`.
        """
        tags = f"{upos} {xpos}"
        normalized_form = normalize_punctuation(form)
        if (lemma := self._dictionary.get(tags, {}).get(normalized_form)) is not None:
            return lemma or normalized_form
        predict_lemma = self._predict_lemma_cached if len(form) <= MAX_FORM_LENGTH else self._predict_lemma
        return predict_lemma(form, tags, script_id)

    def _predict_lemma(self, form: str, tags: str, script_id: int) -> str:
        casing, *edits = self._scripts[script_id]
        lemma_by_form = self._dictionary.get(tags, {})
        if lemma_by_form:
            casing = self._get_casing_model(tags).choose_casing(form, casing)
        normalized_form = to_lowercase(normalize_punctuation(form))
        if casing == "lower" and (lemma := lemma_by_form.get(normalized_form)) is not None:
            return lemma or normalized_form
        cased_form = CASING_FUNCTIONS[casing](form)
        script_lemma = apply_edit_script([casing, *edits], form)
        if len(form) > MAX_FORM_LENGTH:
            return normalize_nfc(script_lemma or form)

        affix_index = self._get_affix_index(tags)
        lowercase_form = to_lowercase(form)
        scores: dict[str, float] = defaultdict(float, {cased_form: 1e-6})
        edit_probabilities = affix_index.get_suffix_edit_probabilities(lowercase_form)
        for (removed_length, suffix), probability in edit_probabilities.items():
            if removed_length < len(cased_form):
                scores[cased_form[: len(cased_form) - removed_length] + suffix] += probability
        if script_lemma:
            scores[script_lemma] += _SCRIPT_WEIGHT
        for lemma, weight in affix_index.find_lemmas_by_prefix(cased_form):
            scores[lemma] += _PREFIX_MATCH_WEIGHT * weight
        if known_lemma := self._lemma_by_untagged_form.get(form):
            scores[known_lemma] += _OTHER_TAGS_WEIGHT
        # A form can have several suffixes, so a candidate may itself be a known inflected form.
        for candidate, score in list(scores.items()):
            if candidate not in affix_index.lemmas:
                known_lemma = self._lemma_by_untagged_form.get(candidate)
                if known_lemma in affix_index.lemmas:
                    scores[known_lemma] += _SECOND_LOOKUP_WEIGHT * score

        lexicon = self._lexicon.get(tags.partition(" ")[0], ())
        for lemma in scores:
            # The lexicon can list an inflected form as a lemma if the teacher model mistagged that form.
            if lemma in affix_index.lemmas or (lemma in lexicon and lemma != lowercase_form):
                scores[lemma] *= _KNOWN_LEMMA_FACTOR
            elif lemma in self._all_lemmas:
                scores[lemma] *= _OTHER_UPOS_LEMMA_FACTOR
        candidates = (lemma for lemma in scores if lemma[:1].isupper() == cased_form[:1].isupper())
        return normalize_nfc(max(candidates, key=scores.__getitem__))

    def _list_entries(self, tags_prefix: str = "") -> list[tuple[str, str]]:
        """Returns the `(form, lemma)` pairs whose tags start with `tags_prefix`."""
        groups = (group for tags, group in self._dictionary.items() if tags.startswith(tags_prefix))
        return [entry for group in groups for entry in _to_entries(group)]

    @cached_property
    def _lemma_by_untagged_form(self) -> dict[str, str]:
        return dict(reversed(self._list_entries()))

    @cached_property
    def _all_lemmas(self) -> set[str]:
        return {lemma for _, lemma in self._list_entries()}

    def _get_casing_model(self, tags: str) -> CasingModel:
        if tags not in self._casing_models:
            self._casing_models[tags] = CasingModel(_to_entries(self._dictionary[tags]))
        return self._casing_models[tags]

    def _get_affix_index(self, tags: str) -> AffixIndex:
        """Returns the index of the entries with `tags`, or with the same UPOS if those are too few."""
        lemma_by_form = self._dictionary.get(tags, {})
        upos_prefix = tags.partition(" ")[0] + " "
        key = tags if len(lemma_by_form) >= _MIN_INDEX_ENTRIES else upos_prefix
        if (affix_index := self._affix_indexes.get(key)) is None:
            same_upos_entries = self._list_entries(upos_prefix)
            entries = _to_entries(lemma_by_form) if key == tags else same_upos_entries
            affix_index = AffixIndex(entries, {lemma for _, lemma in same_upos_entries})
            if affix_index.lemmas:  # Input tags are arbitrary, so caching unknown ones would be unbounded.
                self._affix_indexes[key] = affix_index
        return affix_index


def _to_entries(lemma_by_form: dict[str, str]) -> list[tuple[str, str]]:
    return [(form, lemma or form) for form, lemma in lemma_by_form.items()]
