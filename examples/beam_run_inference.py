"""Uses `RunInference` with COMBO as the model, and prints the UPOS tags of each text."""

import apache_beam as beam
from apache_beam.ml.inference.base import RunInference
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from combo_beam.pipeline import ComboModelHandler


def print_tags(result):
    """Prints the text and the UPOS tags of the `PredictionResult` `result`."""
    print(result.example, *(word.upos for sentence in result.inference for word in sentence))


with beam.Pipeline(FnApiRunner()) as pipeline:
    texts = pipeline | beam.Create(["The dogs chased a cat.", "It rained."])
    texts | RunInference(ComboModelHandler("en-fast")) | beam.Map(print_tags)
