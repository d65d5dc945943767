"""Uses `Annotate` in a custom pipeline to count subject lemmas, and prints the rejected elements."""

import apache_beam as beam
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from combo_beam.pipeline import Annotate

REVIEWS = [("r1", "The dogs chased a cat."), ("r2", "My dog sleeps all day."), ("r3", None)]


def get_subject_lemmas(review_id, document):
    """Returns the lemmas of the nominal subjects in `document`."""
    return [word.lemma for sentence in document for word in sentence if word.deprel == "nsubj"]


with beam.Pipeline(FnApiRunner()) as pipeline:
    documents, dead_letters = pipeline | beam.Create(REVIEWS) | Annotate("en-fast").with_dead_letters()
    lemmas = documents | beam.FlatMapTuple(get_subject_lemmas)
    lemmas | beam.combiners.Count.PerElement() | "Show" >> beam.Map(print)
    dead_letters | "Show failures" >> beam.Map(print)
