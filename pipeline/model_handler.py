"""The model handler for Beam's `RunInference`, and the conversion of elements to documents."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any, Unpack

import pyarrow as pa
from apache_beam.ml.inference.base import ModelHandler, PredictionResult

from combo_beam.corpus.errors import BadRecordError
from combo_beam.corpus.readers.base import ReadOptions
from combo_beam.corpus.records import Origin, RawTextRecord
from combo_beam.corpus.unicode import replace_surrogates
from combo_beam.corpus.views import Document
from combo_beam.model.annotator import Annotator
from combo_beam.model.backends.devices import check_device_name
from combo_beam.model.multilingual.model_set import ModelSet, ModelSources
from combo_beam.model.signature import AnnotationKeywords
from combo_beam.pipeline.worker.model_cache import get_cached_annotator

_ELEMENT_OVERHEAD_CHARACTERS = 10


class ComboModelHandler(ModelHandler):
    """A handler with which `RunInference` maps each string to a `PredictionResult(text, Document)`.

    The arguments are validated when the pipeline is built, and each worker process loads the model once.
    One invalid element fails its whole batch; `Annotate.with_dead_letters` isolates it instead.

    Args:
        model: A shipped name, a directory, a URL or a Hub repository, which the workers must be able to
            read; or a list of `CODE=MODEL` entries that routes by language.
        device: "auto", "cpu", "cpu-float32", "cuda" or "cuda:N". Each worker resolves it.
        **keywords: The annotation options, as documented for `Annotate`.

    Raises:
        UsageError: The model cannot be read or does not accept raw text, or an option is invalid.
        TypeError: A keyword is unknown.
    """

    def __init__(
        self, model: ModelSources = "en-fast", device: str = "auto", **keywords: Unpack[AnnotationKeywords]
    ) -> None:
        super().__init__()
        check_device_name(device)
        model_set = ModelSet.read_models(model)
        model_set.signature.check_accepts_raw_text()
        self._model_sources = model_set.sources
        self._fingerprint = model_set.fingerprint
        self._device = device
        self._options = model_set.resolve_options(**keywords)

    def load_model(self) -> Annotator:
        """Returns this process's annotator, which is loaded at the first call.

        Raises:
            UsageError: The device is unavailable, or the model has changed since the pipeline was built.
        """
        return get_cached_annotator(self._model_sources, self._fingerprint, self._device, self._options)

    def run_inference(
        self, batch: Sequence[str], model: Annotator, inference_args: dict[str, Any] | None = None
    ) -> Iterable[PredictionResult]:
        """Annotates a batch of texts.

        Args:
            batch: The texts. Each becomes one document.
            model: The result of `load_model`.
            inference_args: Unused.

        Returns:
            One result for each text, in order. Its `example` is the text, its `inference` is the
            `Document`, and its `model_id` is the model's fingerprint.

        Raises:
            BadRecordError: An element is not a string, or cannot be annotated.
        """
        records = [create_text_record(None, text, index) for index, text in enumerate(batch)]
        return [
            PredictionResult(text, document, self._fingerprint)
            for text, document in zip(batch, annotate_documents(model, records), strict=True)
        ]

    def batch_elements_kwargs(self) -> dict[str, Any]:
        """Returns the arguments of `BatchElements` for batches of one default block size, in characters."""
        size = ReadOptions.block_size
        return {"min_batch_size": size, "max_batch_size": size, "element_size_fn": _get_element_size}

    def get_num_bytes(self, batch: Sequence[str]) -> int:
        """Returns the approximate size of `batch`, counting one byte for each character."""
        return sum(map(_get_element_size, batch))

    def get_metrics_namespace(self) -> str:
        """Returns the namespace of the metrics that `RunInference` reports."""
        return "combo_beam"


def split_element(element: Any) -> tuple[Any, Any]:
    """Returns the key and the text of `element`. The key is None unless `element` is a pair."""
    return element if isinstance(element, tuple) and len(element) == 2 else (None, element)


def create_text_record(key: Any, text: Any, index: int) -> RawTextRecord:
    """Returns the record for one element.

    Args:
        key: The document ID, or None to use a hash of `text`.
        text: The text. Surrogate code points are replaced.
        index: The element's index in its batch, which is stored as the record's `line`.

    Raises:
        BadRecordError: `text` is not a string.
    """
    if not isinstance(text, str):
        raise BadRecordError(f"expected a string or a (key, string) pair, got {type(text).__name__}")
    text = replace_surrogates(text)[0]
    document_id = _hash_text(text) if key is None else replace_surrogates(str(key))[0]
    return RawTextRecord(Origin("beam", document_id), index, text)


def annotate_documents(annotator: Annotator, records: Sequence[RawTextRecord]) -> list[Document]:
    """Returns the document that `annotator` produces for each of `records`.

    A PCollection is unordered, so sentence IDs are derived from the document ID and the text.
    """
    documents = []
    for record, sentences in zip(records, annotator.annotate_per_record(records), strict=True):
        sentences = sentences.assign_sentence_ids(_hash_text(record.origin.doc_id + record.text) + "-")
        sentences = sentences.with_sentence_columns({"line": pa.repeat(1, len(sentences))})
        documents.append(Document(sentences, annotator.fingerprint))
    return documents


def _get_element_size(element: Any) -> int:
    _, text = split_element(element)
    return _ELEMENT_OVERHEAD_CHARACTERS + (len(text) if isinstance(text, str) else 0)


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:20]
