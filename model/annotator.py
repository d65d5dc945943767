"""The public interface for loading a model and annotating text in the current process."""

from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from itertools import pairwise
from typing import TYPE_CHECKING, Self, Unpack

import numpy as np

from combo_beam.corpus.errors import BadRecordError
from combo_beam.corpus.readers.base import ReadOptions
from combo_beam.corpus.readers.conllu_parser import convert_tokenlist
from combo_beam.corpus.readers.lines import create_pretokenized_sentence
from combo_beam.corpus.records import (
    MAX_SENTENCE_WORDS,
    SENTENCE_TOO_LONG,
    Annotatable,
    Origin,
    RawTextRecord,
    iter_record_chunks,
)
from combo_beam.corpus.sentence_batch import SentenceBatch
from combo_beam.corpus.text_splitting import split_text_record
from combo_beam.corpus.unicode import has_words, normalize_nfc, replace_surrogates, split_words
from combo_beam.corpus.views import Document
from combo_beam.model.backends.base import Backend, EncodeFunction
from combo_beam.model.backends.devices import resolve_device
from combo_beam.model.bundles.bundle import Bundle
from combo_beam.model.multilingual.language_id import validate_language_code
from combo_beam.model.multilingual.model_set import ModelSet, ModelSources
from combo_beam.model.multilingual.router import LanguageRouter
from combo_beam.model.signature import AnnotationKeywords, AnnotationOptions

if TYPE_CHECKING:
    import conllu

_SOURCE_NAME = "text"


class Annotator:
    """Annotates text in the current process. `load` creates one. It is thread-safe.

    Attributes:
        device: The resolved device, such as "cpu" or "cuda:0".
        fingerprint: The content hash of the model, or a comma-separated list of them for several models.
        signature: The union of the models' features and targets.
    """

    def __init__(
        self,
        model_set: ModelSet,
        device: str,
        options: AnnotationOptions,
        encode: EncodeFunction | None = None,
    ) -> None:
        """Loads a single model immediately. Each of several models is loaded at its first use.

        Args:
            model_set: The models, by language.
            device: "auto", "cpu", "cpu-float32", "cuda" or "cuda:N".
            options: The result of `model_set.resolve_options`.
            encode: The transformer of a single model, if the caller has already loaded it.

        Raises:
            UsageError: `device` cannot be used, or the model is invalid or cannot be downloaded.
            IncompleteError: The model failed to load on the device.
        """
        self.device = resolve_device(device)
        self.fingerprint = model_set.fingerprint
        self.signature = model_set.signature
        self._router = LanguageRouter(model_set, self.device, options, encode)
        self._language = options.lang

    def for_language(self, lang: str | None) -> Self:
        """Returns an annotator that shares the loaded models and uses another language setting.

        Args:
            lang: The language code of all input, such as "en" or "deu". With None, the language is detected
                if the models need it.

        Returns:
            A shallow copy. This annotator is unchanged.

        Raises:
            UsageError: `lang` is not a valid language code.
        """
        annotator = copy(self)
        annotator._language = None if lang is None else validate_language_code("lang", lang)
        return annotator

    @property
    def bundle(self) -> Bundle:
        """The bundle of the default model, which annotates every language that has no dedicated model."""
        return self._router.get_predictor().bundle

    @property
    def backend(self) -> Backend:
        """The inference backend of the default model."""
        return self._router.get_predictor().backend

    def __call__(self, text: str) -> Document:
        """Segments and annotates one text.

        Args:
            text: Raw text of any length. Lone surrogates are replaced with U+FFFD.

        Returns:
            A document with the id "1". It has no sentences if `text` has no words.

        Raises:
            TypeError: `text` is not a string.
            UsageError: The model needs input columns that raw text does not have.
        """
        return next(self.pipe([text]))

    def pipe(self, texts: Iterable[str]) -> Iterator[Document]:
        """Segments and annotates texts in batches, which is faster than one call for each text.

        Args:
            texts: Raw texts. They are read lazily, one batch ahead, so the iterable may be infinite.

        Yields:
            One document for each text, in input order, with the ids "1", "2" and so on.

        Raises:
            TypeError: `texts` is a single string, or one of its items is not a string.
            UsageError: The model needs input columns that raw text does not have.
        """
        if isinstance(texts, str):
            raise TypeError("texts must be an iterable of strings, got str; call the annotator for one text")
        records = (self._create_record(text, text_number) for text_number, text in enumerate(texts, 1))
        for chunk in iter_record_chunks(records, ReadOptions.block_size):
            for record, sentences in zip(chunk, self.annotate_per_record(chunk), strict=True):
                yield Document(sentences.assign_sentence_ids(f"{record.origin.doc_id}-"), self.fingerprint)

    def from_tokens(self, sentences: Iterable[Sequence[str]]) -> Document:
        """Annotates pretokenized sentences without changing their segmentation.

        Args:
            sentences: One sequence of word forms for each sentence. Forms are normalized to NFC, and their
                whitespace is collapsed.

        Returns:
            One document that contains all the sentences.

        Raises:
            TypeError: A sentence is a string instead of a sequence of forms.
            ValueError: A sentence is empty, has an empty word, or has more than 2,000 words.
            UsageError: The model needs input columns besides FORM.
        """
        self.signature.check_accepts_raw_text()
        origin = Origin(source=_SOURCE_NAME, doc_id="1")
        records = []
        for sentence_number, tokens in enumerate(sentences, 1):
            if isinstance(tokens, str):
                raise TypeError(
                    "sentences must contain lists of words, such as [['Dogs', 'bark']], "
                    f"got str for sentence {sentence_number}"
                )
            forms = [" ".join(split_words(normalize_nfc(replace_surrogates(token)[0]))) for token in tokens]
            if not forms or "" in forms:
                raise BadRecordError(f"sentence {sentence_number} is empty or has an empty word")
            if len(forms) > MAX_SENTENCE_WORDS:
                raise BadRecordError(f"sentence {sentence_number} is {SENTENCE_TOO_LONG}")
            records.append(
                create_pretokenized_sentence(
                    origin, sentence_number, forms, starts_document=sentence_number == 1
                )
            )
        return Document(self.annotate(records).assign_sentence_ids("1-"), self.fingerprint)

    def from_tokenlists(self, sentences: Iterable["conllu.TokenList"]) -> Document:
        """Annotates sentences of the `conllu` package.

        Args:
            sentences: One `conllu.TokenList` for each sentence. As with CoNLL-U input, everything that the
                model does not predict is preserved.

        Returns:
            One document that contains all the sentences.

        Raises:
            TypeError: An item is not a `conllu.TokenList`.
            ValueError: A sentence is not valid CoNLL-U, or lacks an input column of the model.
        """
        origin = Origin(source=_SOURCE_NAME, doc_id="1")
        records = [
            convert_tokenlist(tokens, origin, sentence_number)
            for sentence_number, tokens in enumerate(sentences, 1)
        ]
        return Document(self.annotate(records).assign_sentence_ids("1-"), self.fingerprint)

    def annotate(self, records: Sequence[Annotatable]) -> SentenceBatch:
        """Annotates the records of a reader. This is the low-level method that the others call.

        Args:
            records: Raw texts or pretokenized sentences. Each must contain at least one word.

        Returns:
            The sentences of all records, in input order.

        Raises:
            ValueError: A sentence lacks an input column of the model.
            UsageError: A record is raw text, and the model needs input columns.
            IncompleteError: A model failed to load at its first use.
        """
        return self._router(records, self._language)

    def annotate_per_record(self, records: Sequence[RawTextRecord]) -> list[SentenceBatch]:
        """Annotates raw text records together, and groups the sentences by record.

        Args:
            records: Records with strictly increasing line numbers. A text may be empty or arbitrarily long.

        Returns:
            One batch of sentences for each record.

        Raises:
            UsageError: The model needs input columns that raw text does not have.
            IncompleteError: A model failed to load at its first use.
        """
        text_slices = (
            text_slice
            for record in records
            if has_words(record.text)
            for text_slice in split_text_record(record)
        )
        # Annotating an empty chunk yields the columns that an empty result must have.
        chunks = list(iter_record_chunks(text_slices, ReadOptions.block_size)) or [[]]
        sentences = SentenceBatch.concatenate([self.annotate(chunk) for chunk in chunks])
        line_numbers = [record.line for record in records]
        starts = np.searchsorted(sentences.sentence_columns["line"], line_numbers).tolist()
        return [sentences.slice(start, stop) for start, stop in pairwise([*starts, len(sentences)])]

    @staticmethod
    def _create_record(text: str, text_number: int) -> RawTextRecord:
        if not isinstance(text, str):
            raise TypeError(f"text must be a string, got {type(text).__name__}")
        origin = Origin(source=_SOURCE_NAME, doc_id=str(text_number))
        return RawTextRecord(origin=origin, line=text_number, text=replace_surrogates(text)[0])


def load(
    model: ModelSources = "en-fast", device: str = "auto", **keywords: Unpack[AnnotationKeywords]
) -> Annotator:
    """Loads a model for annotation in this process.

    Args:
        model: The name of a shipped model, a directory, a URL or a Hugging Face repository. A list of
            `CODE=MODEL` items routes by language; an item without a code handles all other languages.
        device: "auto", "cpu", "cpu-float32", "cuda" or "cuda:N".
        **keywords: The following options, as for `annotate`.
            `targets`: The columns to predict. The default is all of the model's targets.
            `vectors`: Any of "upos", "deprel" and "word", or "none". The default is "upos" and "deprel",
            if they are targets.
            `misc_confidence`: Whether to write each word's confidence into MISC. The default is False.
            `lang`: The language code of all input. By default it is detected if the models need it.
            `lang_key`: The CoNLL-U comment that contains each sentence's language code.
            `exact_vectors`: Whether to keep UPOS and DEPREL vectors in float32. The default is False.

    Returns:
        A thread-safe annotator.

    Raises:
        UsageError: The model or the device cannot be used, or an option is invalid.
        IncompleteError: The model failed to load because of a storage or device error.
        TypeError: A keyword is unknown.
    """
    model_set = ModelSet.read_models(model)
    return Annotator(model_set, device, model_set.resolve_options(**keywords))
