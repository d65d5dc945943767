import re

import numpy as np
import pytest
from assertions import assert_outputs_agree, assert_valid_conllu
from run_helpers import SHARED, annotate, needs_shared, run_command
from sample_data import write_file

import combo_beam
from combo_beam import UsageError
from combo_beam.model.confidence import PlattParameters
from combo_beam.training.evaluation.calibration import fit_platt_parameters


def test_platt_fit_recovers_known_parameters():
    rng = np.random.default_rng(0)
    log_odds = rng.normal(4, 4, 50_000)
    is_correct = rng.random(len(log_odds)) < 1 / (1 + np.exp(0.8 - 0.6 * log_odds))
    confidence = (1 / (1 + np.exp(-0.5 * log_odds - 0.2))).round(3)
    assert fit_platt_parameters(PlattParameters(0.5, 0.2), confidence, is_correct) == pytest.approx(
        (0.6, -0.8), abs=0.05
    )


def test_platt_fit_is_not_overconfident_on_a_small_sample():
    slope, intercept = fit_platt_parameters(PlattParameters(), np.full(10, 0.9), np.full(10, True))
    assert 0.85 < 1 / (1 + np.exp(-slope * np.log(9) - intercept)) < 0.95


def test_misc_confidence_is_written_once_and_preserves_other_entries(corpus, tmp_path):
    first_output = annotate(corpus, tmp_path / "first", limit=20, misc_confidence=True)
    second_output = annotate(first_output.directory / "conllu", tmp_path / "second", misc_confidence=True)
    baseline_output = annotate(corpus, tmp_path / "baseline", limit=20)
    assert_valid_conllu(first_output.conllu)
    for output in (first_output, second_output):
        assert_outputs_agree(output)
        for row, baseline_row in zip(output.rows, baseline_output.rows, strict=True):
            assert row["misc"] == [
                f"Confidence={confidence:.3f}|{misc}".removesuffix("|_")
                for confidence, misc in zip(row["confidence"], baseline_row["misc"], strict=True)
            ]
    with pytest.raises(UsageError, match="misc-confidence"):
        annotate(corpus, first_output.directory, limit=20)
    with pytest.raises(UsageError, match="needs head"):
        combo_beam.load(targets="upos", misc_confidence=True)


def test_evaluate_scores_confidence_from_misc(toy, tmp_path):
    def add_errors_and_confidence(match):
        is_error = "\tnsubj\t" in match[0]
        fields = match[0].split("\t")
        return "\t".join(
            [
                *fields[:7],
                "dep" if is_error else fields[7],
                fields[8],
                f"Confidence={0.6 if is_error else 0.9}",
            ]
        )

    system_conllu, word_count = re.subn(r"(?m)^\d+\t.*", add_errors_and_confidence, toy.dev_file.read_text())
    system_file = write_file(tmp_path / "system.conllu", system_conllu)
    error_rate = 40 / word_count
    scores = combo_beam.evaluate(toy.dev_file, system=system_file, by_confidence=True)
    assert scores["ECE"] == pytest.approx(60 * error_rate + 10 * (1 - error_rate), abs=0.01)
    assert scores["by_confidence"]["0.50"] == {"kept": 100, "LAS": scores["LAS"]}
    assert scores["by_confidence"]["0.90"] == {"kept": scores["LAS"], "LAS": 100}
    assert re.search(
        r"0\.90 +[\d.]+ +100\.00",
        run_command("evaluate", toy.dev_file, "--system", system_file, "--by-confidence").stdout,
    )
    with pytest.raises(UsageError, match="--misc-confidence"):
        combo_beam.evaluate(toy.dev_file, system=toy.dev_file, by_confidence=True)


def test_undertrained_model_is_calibrated(toy, tmp_path):
    toy.train(tmp_path, "epochs=1")
    for raw in (False, True):
        scores = combo_beam.evaluate(toy.train_file, model=tmp_path, raw=raw, by_confidence=True)
        assert scores["LAS"] < 80
        assert scores["ECE"] < 12


@needs_shared
def test_shipped_model_is_calibrated():
    dev_file = SHARED / "ud/UD_English-EWT/en_ewt-ud-dev.conllu.gz"
    assert (
        combo_beam.evaluate(dev_file, model="en-fast", raw=True, by_confidence=True, device="cpu")["ECE"]
        < 1.5
    )
