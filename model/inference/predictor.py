"""Segments and parses records with one model."""

import threading
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from combo_beam.corpus.errors import as_environment_fault
from combo_beam.corpus.records import Annotatable, RawTextRecord
from combo_beam.corpus.sentence_batch import SentenceBatch
from combo_beam.model.backends.base import EncodeFunction
from combo_beam.model.backends.factory import make_backend, make_encode_function
from combo_beam.model.bundles.bundle import Bundle
from combo_beam.model.confidence import add_confidence_to_misc, calibrate_confidence
from combo_beam.model.embeddings.form_cache import FormVectorCache
from combo_beam.model.inference.parser import Parser
from combo_beam.model.multilingual.language_heads import LanguageBackend, extract_language_bundle
from combo_beam.model.multilingual.language_id import UNKNOWN_LANGUAGE
from combo_beam.model.segmentation.segmenter import Segmenter
from combo_beam.model.signature import AnnotationOptions


class Predictor:
    """One model, loaded on a device. It is thread-safe.

    Args:
        bundle: The model.
        device: A resolved device name.
        options: The outputs to produce. Targets that the model does not predict are skipped.
        encode: The model's transformer, if it is already loaded.
    """

    def __init__(
        self, bundle: Bundle, device: str, options: AnnotationOptions, encode: EncodeFunction | None
    ) -> None:
        self.bundle = bundle
        self._device = device
        self._options = options
        self.backend = make_backend(bundle, device)
        self._form_cache = FormVectorCache(bundle, self.backend)
        self._encode = encode or make_encode_function(bundle, device)
        self._components_by_language: dict[str, tuple[Segmenter, Parser]] = {}
        self._lock = threading.Lock()

    def annotate(self, records: Sequence[Annotatable], language: str) -> SentenceBatch:
        """Segments the raw text records, and parses all sentences.

        Args:
            records: One or more raw texts or pretokenized sentences, each with at least one word.
            language: The normalized language code of all records. A monolingual model ignores it.

        Returns:
            The annotated sentences in input order, with calibrated confidences.

        Raises:
            BadRecordError: A sentence lacks an input column of the model.
            EnvironmentFaultError: The layers for `language` failed to load.
        """
        segmenter, parser = self._get_components(language)
        groups = [
            (record_type is RawTextRecord, list(group)) for record_type, group in groupby(records, type)
        ]
        batches = [
            segmenter(group) if is_raw else SentenceBatch.from_pretokenized(group)  # type: ignore[arg-type]
            for is_raw, group in groups
        ]
        sentences = parser(SentenceBatch.concatenate(batches))
        if "head" in parser.options.targets:
            is_raw_text = np.repeat([is_raw for is_raw, _ in groups], list(map(len, batches)))
            sentences = calibrate_confidence(sentences, self.bundle.calibration, is_raw_text)
        return add_confidence_to_misc(sentences) if self._options.misc_confidence else sentences

    def predicts_target(self, target: str, language: str) -> bool:
        """Returns whether `annotate` predicts the column `target` for `language`."""
        _, parser = self._get_components(language)
        return target in parser.options.targets

    def _get_components(self, language: str) -> tuple[Segmenter, Parser]:
        """Returns the segmenter and the parser for `language`, which are created at their first use."""
        language = language if language in self.bundle.language_vocabularies else UNKNOWN_LANGUAGE
        with self._lock, as_environment_fault(f"cannot load the layers for language {language}"):
            if language not in self._components_by_language:
                self._components_by_language[language] = self._create_components(language)
            return self._components_by_language[language]

    def _create_components(self, language: str) -> tuple[Segmenter, Parser]:
        bundle = self.bundle
        backend = self.backend
        if bundle.language_vocabularies:
            bundle = extract_language_bundle(bundle, language)
            backend = LanguageBackend(backend, make_backend(bundle, self._device, use_memory_pool=False))
        targets = tuple(target for target in self._options.targets if target in bundle.signature.targets)
        segmenter = Segmenter(bundle, backend, self._form_cache)
        parser = Parser(
            bundle, backend, self._form_cache, self._encode, replace(self._options, targets=targets)
        )
        return segmenter, parser
