"""Routes each record to the model for its language, and restores the input order of the sentences."""

import threading
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from combo_beam.corpus.arrays import concat_strings, repeat_string
from combo_beam.corpus.errors import as_environment_fault
from combo_beam.corpus.records import Annotatable
from combo_beam.corpus.sentence_batch import SentenceBatch
from combo_beam.model.backends.base import EncodeFunction
from combo_beam.model.inference.predictor import Predictor
from combo_beam.model.multilingual.language_id import UNKNOWN_LANGUAGE, identify_languages
from combo_beam.model.multilingual.model_set import DEFAULT_LANGUAGE_KEY, ModelEntry, ModelSet
from combo_beam.model.signature import AnnotationOptions


class LanguageRouter:
    """Annotates each record with the model for its language. It is thread-safe.

    Args:
        model_set: The models, by language. A single model is loaded immediately.
        device: A resolved device name.
        options: The outputs to produce.
        encode: The transformer of a single model, if it is already loaded.
    """

    def __init__(
        self, model_set: ModelSet, device: str, options: AnnotationOptions, encode: EncodeFunction | None
    ) -> None:
        self._entries = model_set.entries
        self._device = device
        self._options = options
        self._encode = encode
        self._identifies_languages = bool(model_set.needs_language_id or options.lang_key)
        self._predictors: dict[str, Predictor] = {}
        self._lock = threading.Lock()
        if len(self._entries) == 1:
            self.get_predictor()

    def get_predictor(self, language: str = DEFAULT_LANGUAGE_KEY) -> Predictor:
        """Returns the predictor for `language`. It is loaded at its first use, so unused models cost nothing.

        Raises:
            UsageError: The model is invalid, or its transformer cannot be downloaded.
            EnvironmentFaultError: The model failed to load for another reason.
        """
        entry = self._get_entry(language)
        with self._lock:
            if entry.address not in self._predictors:
                with as_environment_fault(f"cannot load model {entry.address}"):
                    self._predictors[entry.address] = Predictor(
                        entry.load_bundle(), self._device, self._options, self._encode
                    )
            return self._predictors[entry.address]

    def __call__(self, records: Sequence[Annotatable], language: str | None) -> SentenceBatch:
        """Annotates records.

        Args:
            records: Raw texts or pretokenized sentences, each with at least one word.
            language: The code of all records. With None, it is identified for each record if necessary.

        Returns:
            The sentences in input order. They have a `lang` column if a language was passed or identified.
        """
        uses_languages = bool(language) or self._identifies_languages
        if not records:
            empty_batch = SentenceBatch.from_pretokenized([])
            return (
                self._add_language_columns(empty_batch, UNKNOWN_LANGUAGE) if uses_languages else empty_batch
            )
        if not uses_languages:
            return self.get_predictor().annotate(records, UNKNOWN_LANGUAGE)
        languages = (
            [language] * len(records) if language else identify_languages(records, self._options.lang_key)
        )
        if len(set(languages)) == 1:
            return self._annotate_language(records, languages[0])

        # `line` temporarily stores the record index, so that the sentences can be sorted into input order.
        records_by_language: dict[str, list[Annotatable]] = {}
        for index, (record, code) in enumerate(zip(records, languages, strict=True)):
            records_by_language.setdefault(code, []).append(replace(record, line=index))
        sentences = SentenceBatch.concatenate(
            [self._annotate_language(group, code) for code, group in records_by_language.items()]
        )
        sentences = sentences.take(np.argsort(sentences.sentence_columns["line"], kind="stable"))
        line_numbers = pa.array([record.line for record in records], pa.int64())
        return sentences.with_sentence_columns(
            {"line": line_numbers.take(sentences.sentence_columns["line"])}
        )

    def _get_entry(self, language: str) -> ModelEntry:
        return self._entries.get(language, self._entries[DEFAULT_LANGUAGE_KEY])

    def _annotate_language(self, records: Sequence[Annotatable], language: str) -> SentenceBatch:
        predictor = self.get_predictor(language)
        sentences = predictor.annotate(records, language)
        if "deps" in self._options.targets and not predictor.predicts_target("deps", language):
            sentences = _copy_tree_to_deps(sentences)
        return self._add_language_columns(sentences, language)

    def _add_language_columns(self, sentences: SentenceBatch, language: str) -> SentenceBatch:
        comments = sentences.sentence_columns["comments"]
        has_lang_comment = pc.match_substring_regex(comments, r"(?m)^#\s*lang\s*=")
        columns = {
            "comments": pc.if_else(
                has_lang_comment, comments, concat_strings(comments, f"# lang = {language}\n")
            ),
            "lang": repeat_string(language, len(sentences)),
        }
        if len(self._entries) > 1:
            columns["model"] = repeat_string(self._get_entry(language).address, len(sentences))
        return sentences.with_sentence_columns(columns)


def _copy_tree_to_deps(sentences: SentenceBatch) -> SentenceBatch:
    """Fills DEPS from the basic tree. The UD validator requires DEPS in all of a file's sentences or none."""
    words = sentences.words
    empty_strings = repeat_string("", len(words))
    deps = concat_strings(words["head"].cast(pa.string()), words["deprel"], separator=":")
    return sentences.with_word_columns(
        {"deps": deps, "nodes_before": empty_strings, "nodes_after": empty_strings}
    )
