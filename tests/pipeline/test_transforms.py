"""The public Beam transform and model handler."""

import subprocess
import sys

import apache_beam as beam
import pytest
from apache_beam.metrics import MetricsFilter
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.testing.util import assert_that, equal_to
from run_helpers import ROOT, annotate
from sample_data import generate_documents

import combo_beam
from combo_beam import UsageError
from combo_beam.pipeline import Annotate
from combo_beam.pipeline.runners.beam import BeamRunner

TEXTS = [record["text"] for record in generate_documents(20)] + [""]


def get_words(document):
    return [list(sentence) for sentence in document]


def test_transform_matches_in_process_annotator(nlp):
    with beam.Pipeline(FnApiRunner()) as pipeline:
        result = (
            pipeline
            | beam.Create(TEXTS)
            | Annotate("en-fast", "cpu")
            | beam.Reshuffle()
            | beam.Map(get_words)
        )
        assert_that(result, equal_to([get_words(nlp(text)) for text in TEXTS]))


def test_transform_supports_exact_vectors():
    expected = combo_beam.load("en-fast", "cpu", exact_vectors=True)("Dogs bark.")[0].vectors("upos").tolist()
    with beam.Pipeline(FnApiRunner()) as pipeline:
        annotated = pipeline | beam.Create(["Dogs bark."]) | Annotate("en-fast", "cpu", exact_vectors=True)
        assert_that(
            annotated | beam.Map(lambda document: document[0].vectors("upos").tolist()), equal_to([expected])
        )


def test_invalid_element_fails_pipeline_without_dead_letters():
    with pytest.raises(Exception, match="cannot annotate"), beam.Pipeline(FnApiRunner()) as pipeline:
        _ = pipeline | beam.Create(["Fine.", None]) | Annotate()


def test_unknown_model_fails_at_graph_construction():
    with pytest.raises(UsageError, match="unknown model"):
        Annotate("en-slow")


@pytest.mark.parametrize(
    ("example", "expected_lines"),
    [
        ("beam_annotate.py", ["('dog', 2)", "DeadLetter(element=('r3', None)"]),
        ("beam_run_inference.py", ["It rained. PRON VERB PUNCT"]),
        ("demo.py", ["upos_vector: (", "conllu/part-", "root"]),
    ],
)
def test_example_prints_expected_output(tmp_path, example, expected_lines):
    stdout = subprocess.check_output([sys.executable, ROOT / "examples" / example], cwd=tmp_path, text=True)
    assert all(line in stdout for line in expected_lines), stdout


def test_counts_are_reported_as_beam_metrics(corpus, tmp_path, monkeypatch):
    original_submit = BeamRunner.submit
    results = []

    def submit_and_record(runner, job):
        results.append(original_submit(runner, job))
        return results[0]

    monkeypatch.setattr(BeamRunner, "submit", submit_and_record)
    counts = annotate(corpus, tmp_path, limit=9, runner="DirectRunner").counts
    counters = results[0].metrics().query(MetricsFilter().with_namespace("combo_beam"))["counters"]
    assert counts | {counter.key.metric.name: counter.result for counter in counters} == counts
    assert {"words", "records"} <= {counter.key.metric.name for counter in counters}


def test_dead_letters_log_no_type_hint_warning(caplog):
    _ = beam.Pipeline(FnApiRunner()) | beam.Create(TEXTS) | Annotate().with_dead_letters()
    assert "type hint" not in caplog.text
