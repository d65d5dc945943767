"""Annotates pairs of strings in this process, with the settings of a classifier's training data."""

import reprlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched

import numpy as np

from combo_beam.corpus.errors import UsageError
from combo_beam.corpus.readers.base import ReadOptions
from combo_beam.corpus.records import Origin, RawTextRecord, iter_record_chunks
from combo_beam.corpus.sentence_batch import SentenceBatch
from combo_beam.corpus.unicode import replace_surrogates
from combo_beam.corpus.writers.parquet import to_arrow
from combo_beam.model.annotator import load
from combo_beam.model.multilingual.language_id import upgrade_fingerprint
from combo_beam.training.downstream.dataset import Example, extract_text_arrays
from combo_beam.training.downstream.nli.classifier import NliClassifier


def annotate_raw_pairs(
    classifier: NliClassifier, pairs: Iterable[tuple[str, str]], models: Sequence[str], device: str
) -> Iterator[Example]:
    """Annotates strings for a classifier.

    Args:
        classifier: Determines the annotation settings and the columns.
        pairs: The premise and the hypothesis of each pair.
        models: The models that annotated the classifier's training data, as values for `--model`.
        device: The device on which to annotate.

    Yields:
        An example for each pair, whose ID is its 1-based position.

    Raises:
        UsageError: The fingerprint of `models` differs from that of the training data.
        TypeError: An element of `pairs` is not two strings.
    """
    settings = classifier.annotation_metadata["settings"]
    config = classifier.config
    nlp = load(
        models,
        device,
        vectors=list(config.vector_sizes),
        lang=settings["lang"],
        exact_vectors=settings["exact-vectors"],
    )
    expected_fingerprint = upgrade_fingerprint(classifier.annotation_metadata["model"]["fingerprint"])
    if nlp.fingerprint != expected_fingerprint:
        raise UsageError(
            f"--model {models} has the fingerprint {nlp.fingerprint}; expected {expected_fingerprint}, "
            "that of the model which annotated the classifier's training data"
        )

    def extract_arrays(sentences: SentenceBatch) -> dict[str, np.ndarray]:
        if not len(sentences):
            return {config.columns[0]: np.empty(0)}
        return extract_text_arrays(to_arrow(sentences.assign_sentence_ids(), nlp.fingerprint), config.columns)

    chunks = iter_record_chunks(_iter_text_records(pairs), ReadOptions.block_size)
    texts = (extract_arrays(sentences) for chunk in chunks for sentences in nlp.annotate_per_record(chunk))
    for index, pair_texts in enumerate(batched(texts, 2, strict=True)):
        fields = dict(zip(settings["text-key"], pair_texts, strict=True))
        yield Example(doc_id=str(index + 1), meta="{}", fields=fields)


def _iter_text_records(pairs: Iterable[Sequence[str]]) -> Iterator[RawTextRecord]:
    """Yields two records for each pair. They share an origin, so they are assigned the same language."""
    for index, pair in enumerate(pairs):
        if isinstance(pair, str) or len(pair) != 2 or not all(isinstance(text, str) for text in pair):
            raise TypeError(
                "each pair must be a premise and a hypothesis, as in [('Dogs bark.', 'Dogs sing.')]; "
                f"got {reprlib.repr(pair)} at index {index}"
            )
        texts = tuple(replace_surrogates(text)[0] for text in pair)
        origin = Origin("pairs", str(index + 1), record_texts=texts)
        for line, text in enumerate(texts, 2 * index):
            yield RawTextRecord(origin, line, text)
