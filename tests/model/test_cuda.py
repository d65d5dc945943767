"""Tests inference and training on a CUDA GPU. Every test is skipped if there is none."""

import shutil
from operator import attrgetter

import numpy as np
import pytest
from assertions import assert_outputs_agree
from run_helpers import PART_SIZE, annotate
from sample_data import generate_documents, generate_pairs
from synthetic_treebank import VECTORS_ONLY_OPTIONS

import combo_beam
from combo_beam.corpus.records import MAX_SENTENCE_WORDS
from combo_beam.model.backends.devices import count_usable_gpus

pytestmark = pytest.mark.skipif(not count_usable_gpus(), reason="needs a CUDA GPU")
TEXT = "\n\n".join(record["text"] for record in generate_documents(300))


@pytest.fixture(scope="module")
def gpu_model():
    return combo_beam.load("en-fast", "cuda")


def compute_agreement(actual, expected):
    """Returns the fraction of words whose UPOS, lemma, head and DEPREL are equal in both documents."""
    get_columns = attrgetter("upos", "lemma", "head", "deprel")
    return np.mean(
        [
            get_columns(actual_word) == get_columns(expected_word)
            for sentence_pair in zip(actual, expected, strict=True)
            for actual_word, expected_word in zip(*sentence_pair, strict=True)
        ]
    )


@pytest.mark.parametrize("model", ["en-fast", "en-accurate"])
def test_float16_predictions_match_float32(model):
    gpu_model = combo_beam.load(model, "cuda")
    float32_model = combo_beam.load(model, "cpu-float32")
    tokens = [[word.form for word in sentence] for sentence in float32_model(TEXT)]
    assert compute_agreement(gpu_model.from_tokens(tokens), float32_model.from_tokens(tokens)) > 0.995


@pytest.mark.parametrize("model", ["en-fast", "en-accurate"])
def test_cudnn_float16_is_accurate_and_in_range_on_a_long_sentence(model, monkeypatch):
    import torch

    assert torch.backends.cudnn.is_available()
    assert torch.backends.cudnn.enabled
    gpu_model = combo_beam.load(model, "cuda")
    float32_model = combo_beam.load(model, "cpu-float32")
    tokens = [[word.form for sentence in float32_model(TEXT) for word in sentence][:MAX_SENTENCE_WORDS]]
    assert len(tokens[0]) == MAX_SENTENCE_WORDS

    def record_outputs(nlp):
        outputs = {}
        original_run_stage = nlp.backend.run_stage

        def run_stage_and_record(stage, *inputs):
            outputs[stage] = original_run_stage(stage, *inputs)
            return outputs[stage]

        monkeypatch.setattr(nlp.backend, "run_stage", run_stage_and_record)
        nlp.from_tokens(tokens)
        return {stage: nlp.backend.fetch_output(outputs[stage][0]) for stage in ("encoder", "head")}

    # The trees are not compared, because so long a sentence has many near-ties between heads.
    actual, expected = record_outputs(gpu_model), record_outputs(float32_model)
    for stage, values in actual.items():
        assert np.isfinite(values).all(), stage
        assert np.abs(values).max() < float(np.finfo(np.float16).max) / 16, stage
        assert np.linalg.norm(values - expected[stage]) < 0.05 * np.linalg.norm(expected[stage]), stage


def test_gpu_out_of_memory_reduces_batch_size_and_continues(gpu_model):
    import torch

    tokens = [[word.form for word in sentence] for sentence in gpu_model(TEXT)] * 8
    memory_limited_model = combo_beam.load("en-fast", "cuda")
    initial_batch_size = memory_limited_model.backend.max_batch_words
    expected = gpu_model.from_tokens(tokens)
    torch.cuda.empty_cache()
    memory_limit_bytes = torch.cuda.memory_reserved() + 120e6
    torch.cuda.set_per_process_memory_fraction(
        memory_limit_bytes / torch.cuda.get_device_properties(0).total_memory
    )
    try:
        assert compute_agreement(memory_limited_model.from_tokens(tokens), expected) > 0.995
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert memory_limited_model.backend.max_batch_words < initial_batch_size


def test_multiple_workers_run_on_one_gpu(corpus, reference, tmp_path):
    output = annotate(corpus, tmp_path, runner="local", device="cuda", workers=2, part_size=PART_SIZE)
    assert_outputs_agree(output)
    assert output.counts["words"] == pytest.approx(reference.counts["words"], rel=0.005)


@pytest.mark.parametrize(
    "changes",
    [
        [],
        ["optimiser=adam", "vectors.use=tuned_table", "network.lemmatiser=characters", "epochs=32"],
        ["multilingual=true"],
        ["multilingual=true", "network.grapher=sequence", "network.graph_size=32"],
    ],
    ids=" ".join,
)
def test_model_trained_on_gpu_runs_on_gpu_and_cpu(toy, tmp_path, changes):
    train_path, dev_path = (
        shutil.copy(path, tmp_path / f"fi_toy-ud-{path.name}") for path in (toy.train_file, toy.dev_file)
    )
    combo_beam.train(toy.recipe, train_path, dev_path, tmp_path / "model", changes=changes, device="cuda")
    for device in ("cuda", "cpu"):
        assert (
            min(combo_beam.evaluate(dev_path, model=tmp_path / "model", raw=True, device=device).values())
            > 95
        )


@pytest.mark.parametrize("training_mode", ["frozen", "adapters", "tuned"])
def test_transformer_trained_on_gpu_scores_equally_on_gpu_and_cpu(toy, encoder, tmp_path, training_mode):
    changes = f"vectors.encoder={encoder}", f"vectors.use={training_mode}", "vectors.learning_rate=0.002"
    scores = toy.train(tmp_path, *changes, **VECTORS_ONLY_OPTIONS, device="cuda")
    assert scores["UPOS"] > 95
    for device in ("cuda", "cpu"):
        assert combo_beam.evaluate(toy.dev_file, model=tmp_path, device=device) == pytest.approx(
            scores, abs=1.5
        )


def test_nli_classifier_trained_on_gpu_predicts_equally_on_cpu(pair_output, tmp_path):
    combo_beam.train_nli(pair_output.directory, pair_output.directory, tmp_path, epochs=5, device="cuda")
    gpu_labels, cpu_labels = (
        [
            prediction["label"]
            for prediction in combo_beam.predict_nli(tmp_path, pair_output.directory, device=device)
        ]
        for device in ("cuda", "cpu")
    )
    assert gpu_labels == cpu_labels
    assert (
        np.mean([label == pair["label"] for label, pair in zip(gpu_labels, generate_pairs(400), strict=True)])
        > 0.95
    )
