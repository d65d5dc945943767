"""Files from earlier releases must load completely. The files in `tests/fixtures` are never regenerated."""

import hashlib
import json
import os
import re
import shutil
from dataclasses import fields
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import safetensors.torch
import torch
from run_helpers import ROOT, RunOutput, annotate, get_file_stats, run_command
from sample_data import write_file

import combo_beam
from combo_beam.corpus.output import layout
from combo_beam.model.backends.tracer import trace_network
from combo_beam.model.bundles.resolution import SHIPPED_MODELS_DIRECTORY
from combo_beam.model.bundles.serialization import config_to_json, vocabulary_to_json
from combo_beam.model.bundles.storage import load_bundle, read_bundle, save_bundle
from combo_beam.model.network.combo import ComboNetwork
from combo_beam.training.checkpoint import CHECKPOINT_FILE_NAME, TrainingProgress, load_checkpoint

FIXTURES = ROOT / "tests/fixtures"


def test_format_1_bundle_reproduces_its_output_and_can_be_fine_tuned(toy, tmp_path):
    expected = (FIXTURES / "bundle-1.conllu").read_text()
    text = " ".join(re.findall("# text = (.*)", expected))
    for device in ("cpu", "cpu-float32"):
        assert combo_beam.load(FIXTURES / "bundle-1", device)(text).to_conllu() == expected
    assert toy.train(tmp_path, base=FIXTURES / "bundle-1")["ELAS"] > 90


@pytest.mark.parametrize("name", ["bundle-2", "bundle-3", "bundle-3-multilingual", "bundle-3-seq2seq"])
@pytest.mark.parametrize("device", ["cpu", "cpu-float32"])
def test_stored_bundle_reproduces_its_output(name, device):
    expected = (FIXTURES / f"{name}.conllu").read_text()
    text = " ".join(re.findall("# text = (.*)", expected))
    lang = "fi" if "# lang" in expected else None
    assert combo_beam.load(FIXTURES / name, device, lang=lang)(text).to_conllu() == expected


@pytest.mark.parametrize("name", ["bundle-3-multilingual", "bundle-3-seq2seq"])
@pytest.mark.parametrize("device", ["cpu", "cpu-float32"])
def test_language_stored_under_an_old_code_keeps_its_heads(name, device):
    """The bundles have Tagalog as `fil`. It has separate XPOS tags, and no enhanced graphs."""
    (sentence,) = combo_beam.load(FIXTURES / name, device, lang="tl")("miras fened tolo.")
    assert (sentence.lang, sentence[0].xpos, sentence[0].deps) == ("tl", "x-NN", "2:nsubj")


def test_stored_classifier_reproduces_its_predictions():
    expected = json.loads((FIXTURES / "classifier-1.json").read_text())
    options = {"model": str(FIXTURES / "bundle-3"), "device": "cpu"}
    predictions = combo_beam.predict_nli(FIXTURES / "classifier-1", expected["pairs"], **options)
    for prediction, stored in zip(predictions, expected["predictions"], strict=True):
        assert prediction["probabilities"] == pytest.approx(stored["probabilities"], abs=0.01)


@pytest.fixture
def unfinished_run(tmp_path):
    """Release 0.4.0 committed every second block of a JSON Lines file and of a categorical Parquet file."""
    directory = shutil.copytree(FIXTURES / "unfinished-1", tmp_path / "run")
    for path in (directory / "corpus").iterdir():
        os.utime(path, (1_700_000_000, 1_700_000_000))
    (plan,) = directory.glob("output/.combo-beam/*/plan.json")
    plan.write_text(plan.read_text().replace("/tmp/corpus", str(directory / "corpus")))
    return directory / "corpus", directory / "output"


def test_unfinished_run_of_release_0_4_resumes_and_lists_its_releases(unfinished_run, tmp_path):
    corpus, output_directory = unfinished_run
    options = ["--model", FIXTURES / "bundle-3", "--vectors=none", "--device=cpu", "--workers=1"]
    initial_stats = get_file_stats(output_directory)
    result = run_command("annotate", corpus, "-o", output_directory, *options)
    assert result.returncode == 0, result.stderr
    output = RunOutput(output_directory)
    fresh_output = annotate(
        corpus, tmp_path / "fresh", model=FIXTURES / "bundle-3", vectors="none", part_size=1000
    )
    assert (output.conllu, output.counts) == (fresh_output.conllu, fresh_output.counts)
    assert len({pq.read_schema(path) for path in output_directory.glob("parquet/*")}) == 1

    release = output.run_summary["combo_beam"]
    assert f"made by releases 0.4.0 and {release}" in result.stdout
    for path, file_stat in get_file_stats(output_directory).items():
        (entry,) = (
            entry
            for entry in output.run_summary["releases"]
            if entry["first_part"] <= path.stem <= entry["last_part"]
        )
        assert entry["release"] == ("0.4.0" if initial_stats.get(path) == file_stat else release)
    releases = output.run_summary["releases"]
    rerun = annotate(corpus, output_directory, model=FIXTURES / "bundle-3", vectors="none")
    assert rerun.run_summary["releases"] == releases


@pytest.mark.parametrize("output_format", ["conllu", "parquet"])
def test_verify_finds_a_zeroed_part_whose_marker_has_no_checksum(unfinished_run, output_format):
    corpus, output_directory = unfinished_run
    part = min((output_directory / output_format).iterdir())
    write_file(part, bytes(part.stat().st_size))
    annotate(corpus, output_directory, model=FIXTURES / "bundle-3", vectors="none", verify=True)
    assert len(list(combo_beam.read_output(output_directory))) == 120


def test_output_directory_without_targets_setting_resumes(toy, toy_model, tmp_path):
    expected = annotate(toy.dev_file, tmp_path, model=toy_model).parts
    header = json.loads((tmp_path / layout.SETTINGS_FILE).read_text())
    del header["settings"]["targets"], header["settings"]["misc_confidence"]
    write_file(tmp_path / layout.SETTINGS_FILE, json.dumps(header))
    (tmp_path / next(iter(expected))).unlink()
    assert annotate(toy.dev_file, tmp_path, model=toy_model, vectors="upos,deprel").parts == expected


def test_format_1_output_directory_is_fully_readable(tmp_path):
    stored = RunOutput(FIXTURES / "output-1")
    documents = list(combo_beam.read_output(stored.directory))
    assert [(document.id, document.meta) for document in documents] == [
        ("first", {"year": 1999}),
        ("second", {}),
    ]
    assert "".join(document.to_conllu() for document in documents) == stored.conllu
    assert [row for document in documents for row in document.to_arrow().to_pylist()] == stored.rows
    examples = combo_beam.EmbeddingDataset(stored.directory)
    assert [example.fields["text"]["deprel_vector"].tolist() for example in examples] == [
        row["deprel_vector"] for row in stored.rows
    ]
    page = Path(combo_beam.report(stored.directory, tmp_path / "page.html")).read_text("utf-8")
    assert stored.rejected_records[0]["reason"] in page


@pytest.mark.parametrize(
    ("name", "file_name", "open_directory"),
    [
        ("bundle-1", "bundle.json", combo_beam.load),
        ("output-1", "run.json", combo_beam.read_output),
        ("output-1", "run.json", combo_beam.report),
    ],
)
def test_newer_format_version_is_rejected_by_name(tmp_path, name, file_name, open_directory):
    directory = shutil.copytree(FIXTURES / name, tmp_path / name)
    write_file(
        directory / file_name,
        json.dumps(json.loads((directory / file_name).read_text()) | {"format_version": 99}),
    )
    with pytest.raises(combo_beam.UsageError, match=f"{name} has .*format 99"):
        open_directory(directory)


def copy_bundle_with_key(directory, tmp_path, file_name, key_path, value):
    """Copies a bundle, sets the value at `key_path` in one of its JSON files, and updates the checksum."""
    copy = shutil.copytree(directory, tmp_path / "bundle")
    content = parent = json.loads((copy / file_name).read_bytes())
    for key in key_path[:-1]:
        parent = parent[key]
    parent[key_path[-1]] = value
    write_file(copy / file_name, json.dumps(content))
    manifest = json.loads((copy / "bundle.json").read_bytes())
    manifest["sha256"][file_name] = hashlib.sha256((copy / file_name).read_bytes()).hexdigest()
    write_file(copy / "bundle.json", json.dumps(manifest))
    return str(copy)


@pytest.mark.parametrize(
    ("directory", "file_name", "key_path"),
    [
        (FIXTURES / "bundle-1", "network.json", []),
        (FIXTURES / "bundle-3", "network.json", ["config"]),
        (FIXTURES / "bundle-3", "network.json", ["task"]),
        (FIXTURES / "bundle-3", "network.json", ["calibration"]),
        (FIXTURES / "bundle-3", "network.json", ["programs", "upos"]),
        (FIXTURES / "bundle-2", "network.json", ["programs", "upos", "steps", 0]),
        (SHIPPED_MODELS_DIRECTORY / "en-accurate", "network.json", ["transformer"]),
        (FIXTURES / "bundle-2", "vocabulary.json", []),
        (FIXTURES / "bundle-3-multilingual", "vocabulary.json", ["languages", "fi"]),
    ],
)
def test_unknown_bundle_key_is_rejected_by_name(tmp_path, directory, file_name, key_path):
    model = copy_bundle_with_key(directory, tmp_path, file_name, [*key_path, "extra"], 1)
    with pytest.raises(
        combo_beam.UsageError, match=f"{file_name} of model .*bundle has the unknown key 'extra'"
    ):
        load_bundle(model)


def test_affixes_in_an_early_bundle_of_format_3_are_ignored(tmp_path):
    directory = FIXTURES / "bundle-3-multilingual"
    key_path = ["languages", "fi", "multiword_endings"]
    model = copy_bundle_with_key(directory, tmp_path, "vocabulary.json", key_path, ["n't"])
    assert load_bundle(model).language_vocabularies == load_bundle(str(directory)).language_vocabularies


def test_unknown_operation_is_rejected_by_name(tmp_path):
    key_path = ["programs", "upos", "steps", 0, "operation"]
    model = copy_bundle_with_key(FIXTURES / "bundle-3", tmp_path, "network.json", key_path, "extra")
    with pytest.raises(combo_beam.UsageError, match="unknown operation 'extra'"):
        combo_beam.load(model, "cpu")("miras fened tolo.")


@pytest.mark.parametrize("section", [None, "design"])
def test_unknown_classifier_key_is_rejected_by_name(tmp_path, section):
    directory = shutil.copytree(FIXTURES / "classifier-1", tmp_path / "classifier")
    content = json.loads((directory / "classifier.json").read_text())
    (content[section] if section else content)["extra"] = 1
    write_file(directory / "classifier.json", json.dumps(content))
    with pytest.raises(combo_beam.UsageError, match=r"classifier\.json .* has the unknown key 'extra'"):
        combo_beam.predict_nli(directory, [("a", "b")], model=str(FIXTURES / "bundle-3"), device="cpu")


def test_checkpoint_progress_keeps_its_keys_and_rejects_unknown_ones(tmp_path):
    stored = {
        "signature": "abc",
        "epoch": 1,
        "batch": 2,
        "steps": 3,
        "seconds": 4.5,
        "evaluations": 6,
        "best_score": 7.5,
        "evaluations_without_gain": 8,
        "plateaus": 9,
    }
    optimizer = torch.optim.Adam([torch.zeros(1, requires_grad=True)])
    safetensors.torch.save_file({}, tmp_path / CHECKPOINT_FILE_NAME, {"progress": json.dumps(stored)})
    assert load_checkpoint(tmp_path, "abc", {}, optimizer).to_json() == stored
    assert len(stored) == len(fields(TrainingProgress))

    safetensors.torch.save_file(
        {}, tmp_path / CHECKPOINT_FILE_NAME, {"progress": json.dumps(stored | {"extra": 1})}
    )
    with pytest.raises(combo_beam.UsageError, match=f"{CHECKPOINT_FILE_NAME} has the unknown key 'extra'"):
        load_checkpoint(tmp_path, "abc", {}, optimizer)


def test_every_config_and_vocabulary_field_is_stored():
    """A field that has a default and no stored key would be reset on load without an error."""
    bundle = load_bundle(str(FIXTURES / "bundle-3"))
    assert len(config_to_json(bundle.config)) == len(fields(bundle.config))
    assert len(vocabulary_to_json(bundle.vocabulary)) == len(fields(bundle.vocabulary))


@pytest.mark.parametrize("model", ["en-fast", "multi", str(FIXTURES / "bundle-3")])
def test_resaving_keeps_the_fingerprint(tmp_path, model):
    bundle = load_bundle(model)
    save_bundle(bundle, str(tmp_path))
    assert read_bundle(str(tmp_path)).fingerprint == bundle.fingerprint


@pytest.mark.parametrize(
    ("model", "expected_fingerprint"),
    [
        ("en-accurate", "05f00d831b6f77c8"),
        (str(FIXTURES / "bundle-1"), "eb13ad03eae521a1"),
        (str(FIXTURES / "bundle-2"), "b856762e52843385"),
    ],
)
def test_resaving_an_upgraded_bundle_gives_a_fixed_fingerprint(tmp_path, model, expected_fingerprint):
    """Upgrading changes the bytes. These fingerprints pin the defaults and the key order."""
    save_bundle(load_bundle(model), str(tmp_path))
    assert read_bundle(str(tmp_path)).fingerprint == expected_fingerprint


@pytest.mark.parametrize("name", ["bundle-3", "bundle-3-seq2seq"])
def test_tracing_gives_the_stored_operation_names(name):
    bundle = load_bundle(str(FIXTURES / name))
    for stage, graph in trace_network(ComboNetwork(bundle)).items():
        expected = [node.operation for node in bundle.traced_graphs[stage].nodes]
        assert [node.operation for node in graph.nodes] == expected
