"""Training, evaluating and applying NLI classifiers."""

import json
import shutil
import subprocess
import sys

import pytest
from run_helpers import ROOT, annotate_pairs, run_command
from sample_data import generate_pairs, write_jsonl

import combo_beam
from combo_beam import UsageError

DEV_PAIRS = generate_pairs(90, seed=2)


@pytest.fixture(scope="module")
def dev_directory(tmp_path_factory):
    return annotate_pairs(tmp_path_factory.mktemp("dev"), DEV_PAIRS).directory


@pytest.fixture(scope="module")
def classifier(pair_output, dev_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("classifier")
    combo_beam.train_nli(pair_output.directory, dev_directory, directory, epochs=5, device="cpu")
    return directory


def test_reported_accuracy_matches_the_predictions(classifier, dev_directory):
    predictions = list(combo_beam.predict_nli(classifier, dev_directory))
    assert [prediction["id"] for prediction in predictions] == [pair["id"] for pair in DEV_PAIRS]
    correct_count = sum(
        prediction["label"] == pair["label"] for prediction, pair in zip(predictions, DEV_PAIRS, strict=True)
    )
    assert correct_count >= 85
    scores = json.loads(run_command("nli", "evaluate", classifier, dev_directory, "--json").stdout)
    assert (scores["accuracy"], scores["pairs"]) == (round(100 * correct_count / 90, 2), 90)


def test_predictions_do_not_depend_on_input_type_or_padding(classifier, dev_directory, tmp_path):
    unlabeled_pairs = [{key: pair[key] for key in ("hypothesis", "premise")} for pair in DEV_PAIRS[:6]]
    predictions_by_input_type = [
        list(combo_beam.predict_nli(classifier, dev_directory))[:6],
        combo_beam.predict_nli(classifier, write_jsonl(tmp_path / "new.jsonl", unlabeled_pairs)),
        [
            next(combo_beam.predict_nli(classifier, [(pair["premise"], pair["hypothesis"])]))
            for pair in DEV_PAIRS[:6]
        ],
    ]
    for expected, *others in zip(*predictions_by_input_type, strict=True):
        assert all(
            other["probabilities"] == pytest.approx(expected["probabilities"], abs=1e-3) for other in others
        )


@pytest.mark.parametrize(("architecture", "min_accuracy"), [("transformer", 75), ("max", 55), ("mean", 55)])
def test_paper_architectures_exceed_minimum_accuracy(
    pair_output, dev_directory, tmp_path, architecture, min_accuracy
):
    """Chance accuracy is 33%. The pooling baselines cannot align the texts, so they learn mainly negation."""
    assert (
        combo_beam.train_nli(
            pair_output.directory, dev_directory, tmp_path, classifier=architecture, epochs=6
        )["accuracy"]
        > min_accuracy
    )


def test_training_is_deterministic_for_a_seed(dev_directory, tmp_path):
    for name in "ab":
        combo_beam.train_nli(
            dev_directory, dev_directory, tmp_path / name, epochs=1, vectors="word", device="cpu"
        )
    assert len({file.read_bytes() for file in tmp_path.glob("*/weights.safetensors")}) == 1


def test_unlabeled_and_empty_pairs_are_skipped(classifier, tmp_path):
    overrides = [{"label": "-"}, {"label": -1}, {"premise": ""}, {"label": DEV_PAIRS[3]["label"].upper()}, {}]
    output = annotate_pairs(
        tmp_path, [pair | override for pair, override in zip(DEV_PAIRS, overrides, strict=False)]
    )
    scores = combo_beam.evaluate_nli(classifier, output.directory)
    assert (scores["pairs"], scores["skipped"]) == (2, 3)
    has_label = [
        bool(prediction["label"]) for prediction in combo_beam.predict_nli(classifier, output.directory)
    ]
    assert has_label == [True, True, False, True, True]


@pytest.mark.parametrize(
    ("override", "options", "expected_message"),
    [
        ({"label": "maybe"}, {}, "has the label 'maybe'"),
        ({}, {"vectors": "upos"}, "lacks vectors"),
        ({}, {"text_key": "premise"}, "contains no pairs"),
        ({"premise": "Dogs bark. " * 700}, {}, "limit of 2,000 words"),
    ],
)
def test_incompatible_pairs_are_rejected(classifier, tmp_path, override, options, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        combo_beam.evaluate_nli(
            classifier, annotate_pairs(tmp_path, [DEV_PAIRS[0] | override], **options).directory
        )


def test_vectors_of_another_model_are_rejected(classifier, toy_model, tmp_path):
    with pytest.raises(UsageError, match="another model"):
        combo_beam.evaluate_nli(
            classifier, annotate_pairs(tmp_path, DEV_PAIRS[:2], model=toy_model).directory
        )


def test_unknown_label_key_and_nonempty_output_are_rejected(classifier, dev_directory, tmp_path):
    with pytest.raises(UsageError, match="their keys are: label"):
        combo_beam.train_nli(dev_directory, dev_directory, tmp_path, label_key="gold")
    with pytest.raises(UsageError, match="new or empty directory"):
        combo_beam.train_nli(dev_directory, dev_directory, classifier)


def test_example_script_trains_a_usable_classifier(tmp_path):
    command = [sys.executable, ROOT / "examples/train_nli.py", ROOT / "examples/pairs.tsv", tmp_path]
    assert "accuracy" in subprocess.check_output(command, text=True)
    result = run_command("nli", "predict", tmp_path / "classifier", "A man is cooking.", "No man is cooking.")
    assert json.loads(result.stdout)["label"] == "contradiction"


@pytest.mark.parametrize("has_address_list", [True, False])
def test_model_path_may_contain_a_comma(toy_model, tmp_path, has_address_list):
    model = shutil.copytree(toy_model, tmp_path / "v1,final")
    pairs_directory = annotate_pairs(tmp_path, generate_pairs(20), model=model).directory
    combo_beam.train_nli(pairs_directory, pairs_directory, tmp_path / "classifier", epochs=1, device="cpu")
    if not has_address_list:  # Release 0.4.0 did not store the list.
        path = tmp_path / "classifier/classifier.json"
        metadata = json.loads(path.read_text())
        del metadata["annotation"]["model"]["addresses"]
        path.write_text(json.dumps(metadata))
    (prediction,) = combo_beam.predict_nli(tmp_path / "classifier", [("mira fened.", "tolo guled.")])
    assert prediction["label"] in {pair["label"] for pair in generate_pairs(20)}
