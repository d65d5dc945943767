"""Distillation of a student model from a teacher's pseudo-labels."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
from run_helpers import get_file_stats
from sample_data import write_file
from synthetic_treebank import NOUNS, generate_treebank

import combo_beam
from combo_beam import UsageError
from combo_beam.corpus.io.discovery import read_treebank
from combo_beam.jobs.cli import main
from combo_beam.training.data.samplers import SourceSampler
from combo_beam.training.distillation import DistillationData


@pytest.fixture
def text_file(tmp_path):
    return write_file(tmp_path / "text.txt", " ".join(re.findall("# text = (.*)", generate_treebank(300, 5))))


def test_distillation_outperforms_small_treebank_and_reuses_labels(toy, toy_model, text_file, tmp_path):
    small_toy = replace(toy, train_file=write_file(tmp_path / "small.conllu", generate_treebank(12, 3)))
    baseline_scores = small_toy.train(tmp_path / "baseline")
    options = {"teacher": toy_model, "recipe": toy.recipe, "labels": tmp_path / "labels", "workers": 1}
    student_scores = combo_beam.distill(
        text_file,
        small_toy.train_file,
        toy.dev_file,
        tmp_path / "student",
        changes=["taught_ratio=12"],
        **options,
    )
    assert student_scores["raw_text"]["LAS"] > 95 > 85 > baseline_scores["LAS"]
    metadata = json.loads((tmp_path / "student/bundle.json").read_text())
    assert metadata["taught_by"] == combo_beam.load(toy_model).bundle.fingerprint

    assert combo_beam.load(tmp_path / "student").bundle.vocabulary.lexicon["NOUN"] == sorted(NOUNS)

    label_file_stats = get_file_stats(tmp_path / "labels")
    options |= {
        "train": small_toy.train_file,
        "dev": toy.dev_file,
        "output": tmp_path / "second",
        "set": "epochs=1",
    }
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["distill", str(text_file), *(f"--{name}={value}" for name, value in options.items())])
    assert get_file_stats(tmp_path / "labels") == label_file_stats != {}
    assert (tmp_path / "second/bundle.json").exists()
    with pytest.raises(UsageError, match=r"limit.*choose another --labels"):
        combo_beam.distill(
            text_file,
            toy.train_file,
            toy.dev_file,
            tmp_path / "third",
            teacher=toy_model,
            labels=tmp_path / "labels",
            limit=1,
        )


def test_invalid_arguments_are_rejected_before_labeling(
    toy, toy_model, frozen_encoder_model, text_file, tmp_path
):
    invalid_file = write_file(
        tmp_path / "invalid.conllu", toy.train_file.read_text().replace("\t0\troot", "\t1\troot")
    )
    for expected_message, overrides in {
        "line 1": {"train": invalid_file},
        "teacher does not predict xpos": {"teacher": frozen_encoder_model[0]},
        "outside": {"labels": tmp_path / "model/labels"},
    }.items():
        options = {"train": toy.train_file, "dev": toy.dev_file, "teacher": toy_model, "recipe": toy.recipe}
        with pytest.raises(UsageError, match=expected_message):
            combo_beam.distill(text_file, output=tmp_path / "model", **options | overrides)
    assert not list(tmp_path.glob("model*"))


def test_dev_sentences_and_duplicates_are_excluded(toy, tmp_path):
    dev = read_treebank([str(toy.dev_file)])
    train = read_treebank([str(toy.train_file)])
    labeled_file = write_file(
        tmp_path / "all.conllu", 2 * toy.train_file.read_text() + toy.dev_file.read_text()
    )
    data = DistillationData(conllu_url=str(labeled_file), teacher_fingerprint="", credits=[])
    texts = [sentence.text for chunk in data.iter_deduplicated_chunks(dev) for sentence in chunk]
    assert sorted(texts) == sorted(
        {sentence.text for sentence in train} - {sentence.text for sentence in dev}
    )


def test_sampler_covers_all_sentences_before_repeating():
    sampler = SourceSampler(start_index=0, sentence_count=12, sentences_per_epoch=4)
    indices = np.concatenate([sampler.sample_epoch_indices(epoch, seed=1) for epoch in range(3)])
    assert sorted(indices) == list(range(12))
