"""Annotation as a transform in a user's Beam pipeline."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Unpack

import apache_beam as beam

from combo_beam.corpus.errors import BadRecordError
from combo_beam.corpus.records import RawTextRecord
from combo_beam.corpus.views import Document
from combo_beam.model.annotator import Annotator
from combo_beam.model.multilingual.model_set import ModelSources
from combo_beam.model.signature import AnnotationKeywords
from combo_beam.pipeline.model_handler import (
    ComboModelHandler,
    annotate_documents,
    create_text_record,
    split_element,
)
from combo_beam.pipeline.worker.fault_isolation import bisect_failures

_DEAD_LETTER_TAG = "dead_letters"


@dataclass(frozen=True)
class DeadLetter:
    """An element that could not be annotated.

    Attributes:
        element: The input element, unchanged, including its key if it has one.
        reason: A one-line description of the error.
    """

    element: Any
    reason: str


class Annotate(beam.PTransform):
    """Maps strings to `Document`s, and `(key, string)` pairs to `(key, Document)` pairs.

    The document ID is `str(key)`, or a hash of the text if there is no key. The arguments are validated when
    the pipeline is built, and each worker process loads the model once. An element that cannot be annotated
    fails the pipeline with `BadRecordError`, unless `with_dead_letters` is used.

    Args:
        model: A shipped name, a directory, a URL or a Hub repository, which the workers must be able to read;
            or a list of `CODE=MODEL` entries that routes by language.
        device: "auto", "cpu", "cpu-float32", "cuda" or "cuda:N". Each worker resolves it.
        **keywords: The annotation options.

    Keyword Args:
        targets: The columns to predict. The default is all of the model's targets.
        vectors: Any of "upos", "deprel" and "word", or "none". The default is the first two, if they are
            targets.
        misc_confidence: Whether to write each word's confidence into MISC. The default is False.
        lang: The language code of all elements. By default, a multilingual model detects the language.
        lang_key: Elements have no fields, so any value only enables language detection. It excludes `lang`.
        exact_vectors: Whether to keep UPOS and DEPREL vectors in float32 instead of quantizing them to int8.
            The default is False.

    Raises:
        UsageError: The model cannot be read or does not accept raw text, or an option is invalid.
        TypeError: A keyword is unknown.
    """

    def __init__(
        self, model: ModelSources = "en-fast", device: str = "auto", **keywords: Unpack[AnnotationKeywords]
    ) -> None:
        super().__init__()
        self._handler = ComboModelHandler(model, device, **keywords)

    def expand(self, texts: beam.PCollection) -> beam.PCollection:
        documents, dead_letters = _AnnotateOrReject(self._handler).expand(texts)
        _ = dead_letters | "Fail" >> beam.Map(_raise_for_dead_letter)
        return documents

    def with_dead_letters(self) -> beam.PTransform:
        """Returns a variant of this transform that outputs invalid elements instead of failing.

        Returns:
            A transform whose result is a pair of PCollections: the documents, and a `DeadLetter` for each
                element that could not be annotated.
        """
        return "Annotate" >> _AnnotateOrReject(self._handler)


class _AnnotateOrReject(beam.PTransform):
    def __init__(self, handler: ComboModelHandler) -> None:
        super().__init__()
        self._handler = handler

    # The return type is `Any` because Beam inspects it and logs a warning for a tuple.
    def expand(self, texts: beam.PCollection) -> Any:
        batches = texts | beam.BatchElements(**self._handler.batch_elements_kwargs())
        outputs = batches | "Annotate" >> beam.ParDo(_AnnotateTextsFn(self._handler)).with_outputs(
            _DEAD_LETTER_TAG, main="documents"
        )
        return outputs.documents, outputs[_DEAD_LETTER_TAG]


class _AnnotateTextsFn(beam.DoFn):
    def __init__(self, handler: ComboModelHandler) -> None:
        super().__init__()
        self._handler = handler

    def setup(self) -> None:
        self._annotator = self._handler.load_model()

    def process(self, batch: list[Any]) -> Iterator[Any]:
        yield from _annotate_batch(batch, self._annotator)


def _annotate_batch(batch: list[Any], annotator: Annotator) -> Iterator[Any]:
    records, dead_letters = [], []
    for index, element in enumerate(batch):
        try:
            records.append(create_text_record(*split_element(element), index))
        except BadRecordError as error:
            dead_letters.append(DeadLetter(element, str(error)))

    def annotate_subset(subset: Sequence[RawTextRecord]) -> list[tuple[RawTextRecord, Document]]:
        return list(zip(subset, annotate_documents(annotator, subset), strict=True))

    def reject_record(record: RawTextRecord, reason: str) -> None:
        dead_letters.append(DeadLetter(batch[record.line], reason))

    for results in bisect_failures(annotate_subset, records, reject_record):
        for record, document in results:
            element = batch[record.line]
            yield document if isinstance(element, str) else (element[0], document)
    yield from (beam.pvalue.TaggedOutput(_DEAD_LETTER_TAG, dead_letter) for dead_letter in dead_letters)


def _raise_for_dead_letter(dead_letter: DeadLetter) -> None:
    raise BadRecordError(f"cannot annotate {str(dead_letter.element)[:200]!r}: {dead_letter.reason}")
