"""Training, resuming, fine-tuning and evaluation on a synthetic language."""

import json
import re
import subprocess
from dataclasses import replace

import pytest
import safetensors
from process_utils import start_process, wait_until
from run_helpers import COMMAND, run_command
from sample_data import write_file
from synthetic_treebank import blank_columns, generate_treebank

import combo_beam
from combo_beam import UsageError
from combo_beam.training.optimization import time_budget
from combo_beam.training.recipe import load_recipe
from combo_beam.training.trainer import Trainer


@pytest.mark.parametrize("device", ["cpu", "cpu-float32"])
def test_saved_model_scores_high_on_every_task(toy, toy_model, device):
    assert min(combo_beam.evaluate(toy.dev_file, model=toy_model, raw=True, device=device).values()) > 95
    (sentence,) = combo_beam.load(toy_model, device)("miras fened dul tolo.")
    assert [word.lemma for word in sentence] == ["mira", "fen", "de", "le", "tolo", "."]


def read_step_count(checkpoint):
    with safetensors.safe_open(checkpoint, "numpy") as file:
        return json.loads(file.metadata()["progress"])["steps"]


def test_resumed_training_matches_uninterrupted_training(toy, toy_model, tmp_path):
    arguments = ["train", toy.recipe, "--train", toy.train_file, "--dev", toy.dev_file, "--output", tmp_path]
    arguments += ["--set", "evaluations=4", "--device", "cpu"]
    checkpoint = tmp_path / "checkpoint.safetensors"
    with start_process([*COMMAND, *arguments], stderr=subprocess.DEVNULL):
        wait_until(lambda: checkpoint.exists() and read_step_count(checkpoint))
    with pytest.raises(UsageError, match="different recipe"):
        toy.train(tmp_path, "evaluations=4", "seed=2")
    result = run_command(*arguments)
    assert result.returncode == 0, result.stderr
    assert int(re.search(r"epoch (\d+)", result.stderr)[1]) > 4
    assert combo_beam.load(tmp_path).bundle.fingerprint == combo_beam.load(toy_model).bundle.fingerprint


def test_time_limit_stops_training_and_saves_model(toy, tmp_path, monkeypatch):
    fake_time = 0.0
    run_original_step = Trainer._run_training_step

    def run_one_second_step(*arguments):
        nonlocal fake_time
        fake_time += 1
        run_original_step(*arguments)

    monkeypatch.setattr(time_budget.time, "monotonic", lambda: fake_time)
    monkeypatch.setattr(Trainer, "_run_training_step", run_one_second_step)
    assert toy.train(tmp_path, "epochs=99999", max_minutes=2)["UPOS"] > 95
    assert 105 < fake_time < 118


@pytest.mark.parametrize(
    ("change", "expected_message"),
    [("epocs=3", "epocs"), ("epochs=0", "epochs"), ("network.size=1", "size"), ("seed", "key=value")],
)
def test_invalid_recipe_override_is_rejected(toy, tmp_path, change, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        combo_beam.train(*toy, tmp_path / "out", changes=[change])
    assert not (tmp_path / "out").exists()


def test_training_does_not_overwrite_finished_model(toy, toy_model):
    with pytest.raises(UsageError, match="already holds"):
        combo_beam.train(*toy, toy_model)


def make_word_line(word_id, head, label="dep", deps="_", feats="_"):
    return f"{word_id}\ta\ta\tX\t_\t{feats}\t{head}\t{label}\t{deps}\t_\n"


@pytest.mark.parametrize(
    ("sentence", "expected_message"),
    [
        ("1\ttoo\tshort\n", "10 fields"),
        (make_word_line(1, 0) + make_word_line(2, 0), "HEAD 0, got 2"),
        (make_word_line(1, 0) + make_word_line(2, 3) + make_word_line(3, 2), "cycle through word 2"),
        (make_word_line(1, 0) + make_word_line(2, "_"), "word 2 has no HEAD"),
        (make_word_line(1, 0) + make_word_line(2, 1, "_"), "word 2 has invalid DEPREL"),
        (make_word_line(1, 0, deps="7:obj"), "DEPS '7:obj'"),
        (make_word_line(1, 0, deps="root"), "DEPS 'root'"),
        (make_word_line(1, 0, feats="Case=|"), "FEATS"),
    ],
)
@pytest.mark.parametrize("file_field", ["train_file", "dev_file"])
def test_invalid_training_data_is_reported_with_file_and_line(
    toy, tmp_path, sentence, expected_message, file_field
):
    invalid_file = write_file(tmp_path / "invalid.conllu", make_word_line(1, 0) + "\n" + sentence)
    with pytest.raises(UsageError, match=rf"invalid\.conllu, line 3: .*{expected_message}"):
        replace(toy, **{file_field: invalid_file}).train(tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_overriding_encoder_resets_revision():
    assert load_recipe("fast").vectors.revision
    assert load_recipe("fast", ["vectors.encoder=other"]).vectors.revision is None
    assert load_recipe("fast", ["vectors.revision=abc", "vectors.encoder=other"]).vectors.revision == "abc"


def segment_text(model, text):
    return [[word.form for word in sentence] for sentence in combo_beam.load(model)(text)]


def test_model_trained_on_conllx_splits_punctuation(toy, tmp_path):
    lines = blank_columns(generate_treebank(200, 1), 8, 9).split("\n")
    conllx = "\n".join(line for line in lines if not re.match(r"#|\d+-", line)).replace("Number=", "")
    replace(toy, train_file=write_file(tmp_path / "train.conll", conllx)).train(tmp_path / "model")
    assert segment_text(tmp_path / "model", "mira fened tolo. kesus dored.") == [
        ["mira", "fened", "tolo", "."],
        ["kesus", "dored", "."],
    ]
    assert combo_beam.load(tmp_path / "model")("miras fened.")[0][0].feats == "Plur"


def test_unspaced_script_is_segmented_into_words(toy, tmp_path):
    def to_han(text):
        return "".join(chr(0x4E00 + ord(char)) if char.isalpha() else char for char in text if char != " ")

    def convert_line(line):
        row = line.split("\t")
        if len(row) == 10:
            return "\t".join([row[0], to_han(row[1]), to_han(row[2]), *row[3:9], "SpaceAfter=No"])
        return "# text = " + to_han(line[9:]) if line.startswith("# text") else line

    train, dev = (
        write_file(tmp_path / path.name, "\n".join(map(convert_line, path.read_text().split("\n"))))
        for path in (toy.train_file, toy.dev_file)
    )
    combo_beam.train(toy.recipe, train, dev, tmp_path / "model", features="char")
    words = ["miras", "fened", "de", "le", "tolo", "."]
    assert (
        segment_text(tmp_path / "model", to_han("miras fened dul tolo." * 2))
        == [list(map(to_han, words))] * 2
    )


def test_token_boundary_inside_pretoken_is_learned(toy, tmp_path):
    unspaced_treebank = re.sub(
        r"(\tpo\tpo\t.*\t)_\n", r"\1SpaceAfter=No\n", generate_treebank(200, 1)
    ).replace(" po ", " po")
    replace(toy, train_file=write_file(tmp_path / "unspaced.conllu", unspaced_treebank)).train(
        tmp_path / "model"
    )
    assert segment_text(tmp_path / "model", "mira fened potolo.") == [["mira", "fened", "po", "tolo", "."]]


def test_fine_tuning_inherits_weights_and_learns_new_labels(toy, toy_model, tmp_path):
    def rename_labels(text):
        for old, new in [
            ("obj", "iobj"),
            ("\tDET\t", "\tADJ\t"),
            ("Tense=Past", "Aspect=Perf"),
            ("banu", "\u00e4x\u00f6"),
        ]:
            text = text.replace(old, new)
        return text

    relabeled_toy = replace(
        toy, train_file=write_file(tmp_path / "train.conllu", rename_labels(generate_treebank(100, 3)))
    )
    initial_scores = relabeled_toy.train(
        tmp_path / "near-zero-rate", "epochs=1", "learning_rate=1e-9", base=toy_model
    )
    assert min(initial_scores[name] for name in ("UPOS", "XPOS", "Lemmas", "LAS")) > 95
    assert "Number=Plur" in combo_beam.load(tmp_path / "near-zero-rate")("miras fened.")[0][0].feats
    relabeled_toy = replace(
        relabeled_toy, dev_file=write_file(tmp_path / "dev.conllu", rename_labels(generate_treebank(40, 4)))
    )
    assert combo_beam.evaluate(relabeled_toy.dev_file, model=toy_model)["AllTags"] < 85
    assert min(relabeled_toy.train(tmp_path / "tuned", "epochs=24", base=toy_model).values()) > 95
    with pytest.raises(UsageError, match="cannot change the features"):
        relabeled_toy.train(tmp_path / "rejected", base=toy_model, features="char")


def test_short_fine_tuning_learns_new_tag_set(toy, toy_model, tmp_path):
    def write_retagged_treebank(name, text):
        return write_file(tmp_path / name, re.sub(r"\t(NN|VB|AP|DT|CJ|PT)\t", r"\tnew-\1\t", text))

    relabeled_toy = replace(
        toy,
        train_file=write_retagged_treebank("train.conllu", generate_treebank(100, 3)),
        dev_file=write_retagged_treebank("dev.conllu", generate_treebank(40, 4)),
    )
    assert relabeled_toy.train(tmp_path / "tuned", "epochs=5", base=toy_model)["XPOS"] > 95


def test_evaluate_scores_known_errors(toy, tmp_path):
    gold = toy.dev_file.read_text()
    word_count = sum(line.split("\t")[0].isdigit() for line in gold.splitlines())
    object_count = gold.count("\tobj\t")
    arc_count = word_count + gold.count("|")
    subtyped_count = gold.count("obl:po")
    system = write_file(
        tmp_path / "system.conllu", gold.replace("\tnsubj\t", "\tobj\t").replace("obl:po", "obl")
    )
    scores = json.loads(
        run_command("evaluate", toy.dev_file, "--system", system, "--json", "--by-label").stdout
    )
    assert (scores["UAS"], scores["LAS"]) == (100, round(100 * (1 - 40 / word_count), 2))
    assert (scores["EULAS"], scores["ELAS"]) == (100, round(100 * (1 - subtyped_count / arc_count), 2))
    assert {"UPOS", "XPOS", "UFeats", "Lemmas", "CLAS", "MLAS", "BLEX"} < scores.keys()
    assert scores["by_upos"]["NOUN"]["f1"] == 100
    assert scores["by_deprel"]["nsubj"] == {"gold": 40, "system": 0, "precision": 0, "recall": 0, "f1": 0}
    assert scores["by_deprel"]["obj"]["precision"] == round(100 * object_count / (object_count + 40), 2)
    assert re.search(
        r"^nsubj +40 +0 ",
        run_command("evaluate", toy.dev_file, "--system", system, "--by-label").stdout,
        re.M,
    )


def test_control_character_in_gold_token_does_not_change_scores(toy, toy_model, tmp_path):
    gold = write_file(
        tmp_path / "gold.conllu", re.sub(r"(?m)(?<=\t)\.(?=\t\.)|\.$", ".\x94", toy.dev_file.read_text())
    )
    assert "\x94\t" in gold.read_text()
    assert combo_beam.evaluate(gold, model=toy_model, raw=True) == combo_beam.evaluate(
        toy.dev_file, model=toy_model, raw=True
    )


@pytest.mark.parametrize("blank_file", ["a/train.conllu", "b/train.conllu"])
def test_file_without_feats_is_masked_when_file_names_collide(toy, tmp_path, blank_file):
    paths = [tmp_path / "a/train.conllu", tmp_path / "b/train.conllu"]
    for path in paths:
        write_file(
            path,
            blank_columns(generate_treebank(120, 1), 5)
            if path == tmp_path / blank_file
            else generate_treebank(50, 3),
        )
    arguments = [f"--train={path}" for path in paths] + [f"--dev={toy.dev_file}", "-o", tmp_path / "model"]
    result = run_command("train", toy.recipe, *arguments, "--device=cpu", "--targets=upos,feats")
    assert result.returncode == 0, result.stderr
    assert combo_beam.evaluate(toy.dev_file, model=tmp_path / "model", device="cpu")["UFeats"] > 95
