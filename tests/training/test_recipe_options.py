"""Trains each feature, target and component of the paper's network, and checks its accuracy."""

import logging
import re
from dataclasses import replace

import pytest
from assertions import assert_outputs_agree, assert_valid_conllu
from run_helpers import annotate, run_command
from sample_data import write_file
from synthetic_treebank import blank_columns, generate_treebank

import combo_beam
from combo_beam import UsageError
from combo_beam.training.recipe import load_recipe

METRICS = {"upos": "UPOS", "xpos": "XPOS", "feats": "UFeats", "lemma": "Lemmas", "head": "UAS"}
COLUMNS = ["lemma", "upos", "xpos", "feats", "head", "deprel", "deps"]
PAPER_OVERRIDES = [
    "network.lemmatiser=characters",
    "network.arc_scorer=dot",
    "network.labeller=weighted_heads",
    "network.character_pooling=last",
    "network.variational=true",
    "lemma_share=1",
    "optimiser=adam",
    "averaging=0.9",
    "schedule=plateau",
    "l2=1e-6",
    "embedding_l2=1e-5",
    "epochs=24",
]


@pytest.mark.parametrize("feature", ["char", "word", "lemma", "upos", "xpos", "feats"])
def test_single_feature_is_sufficient_for_tagging(toy, tmp_path, feature):
    """A model that uses only word positions has a tagging accuracy below 80%."""
    target = "xpos" if feature == "upos" else "upos"
    assert toy.train(tmp_path, "epochs=8", features=feature, targets=target)[METRICS[target]] > 97


@pytest.mark.parametrize("target", METRICS)
def test_single_target_is_learned_and_other_columns_stay_blank(toy, tmp_path, target):
    assert toy.train(tmp_path, "epochs=10", targets=target)[METRICS[target]] > 97
    (sentence,) = combo_beam.load(tmp_path).from_tokens([["miras", "fened", "."]])
    assert [name for name in COLUMNS if getattr(sentence[0], name) not in ("_", None)] == [target]


@pytest.mark.parametrize("lemmatizer", ["scripts", "characters"])
def test_lemmatizer_handles_unseen_words_and_characters(toy, tmp_path, lemmatizer):
    toy.train(tmp_path, f"network.lemmatiser={lemmatizer}", "lemma_share=1", targets="upos,lemma")
    long_form = "k" * 40 + "u"
    (sentence,) = combo_beam.load(tmp_path).from_tokens([["\u0161olos", "buled", long_form, "."]])
    assert [word.lemma for word in sentence] == ["\u0161olo", "bul", long_form, "."]


def test_paper_components_train_jointly_and_are_padding_invariant(toy, tmp_path):
    toy.train(tmp_path, *PAPER_OVERRIDES)
    for device in ("cpu", "cpu-float32"):
        assert min(combo_beam.evaluate(toy.dev_file, model=tmp_path, raw=True, device=device).values()) > 95
    nlp = combo_beam.load(tmp_path, "cpu")
    short_sentence = ["miras", "fened", "."]
    unpadded = nlp.from_tokens([short_sentence])
    padded = nlp.from_tokens([short_sentence, ["tolo"] * 40])
    assert unpadded.to_arrow().to_pylist()[0] == padded.to_arrow().to_pylist()[0]


def test_paper_recipe_has_published_layer_sizes(toy, tmp_path):
    changes = [f"vectors.encoder={toy.recipe.with_name('encoder')}", "epochs=1"]
    small_file = write_file(tmp_path / "small.conllu", generate_treebank(10, 1))
    combo_beam.train("paper", small_file, small_file, tmp_path / "model", changes=changes)
    weights = combo_beam.load(tmp_path / "model").bundle.weights
    assert [len(weights[f"words.convolutions.{layer}.bias"]) for layer in range(3)] == [512, 256, 64]
    assert weights["encoder.layers.0.ahead.weight_ih_l0"].shape == (4 * 512, 64 + 100)
    assert weights["lemma.convolutions.0.weight"].shape == (256, 3 * (256 + 32))
    assert weights["head.head.weight"].shape == (512, 1024)
    assert weights["deprel.output.weight"].shape[1] == 2 * 128
    assert load_recipe("paper-bert").network == load_recipe("paper").network


def test_plateau_schedule_stops_early(toy, tmp_path, caplog):
    caplog.set_level(logging.INFO, logger="combo_beam")
    toy.train(tmp_path, "schedule=plateau", "patience=1", "epochs=400", "evaluations=400", targets="upos")
    assert 3 <= int(re.findall(r"epoch (\d+)", caplog.text)[-1]) < 30


@pytest.fixture(scope="module")
def tagged_input_parser(toy, tmp_path_factory):
    model_directory = tmp_path_factory.mktemp("parser")
    assert toy.train(model_directory, features="lemma,upos,feats", targets="head,deprel,deps")["ELAS"] > 95
    return model_directory


def test_parser_preserves_input_tags(toy, tagged_input_parser, tmp_path):
    gold = toy.dev_file.read_text()
    tagged_file = write_file(tmp_path / "tagged.conllu", blank_columns(gold, 6, 7, 8))
    estimate = combo_beam.annotate(tagged_file, tmp_path / "out", model=tagged_input_parser, dry_run=True)
    output = annotate(tagged_file, tmp_path / "out", model=tagged_input_parser)
    assert estimate["words"] == output.counts["words"]
    assert blank_columns(output.conllu, 6, 7, 8) == tagged_file.read_text()
    assert combo_beam.evaluate(toy.dev_file, system=tmp_path / "out/conllu")["ELAS"] > 95
    assert [name for name in output.rows[0] if name.endswith("_vector")] == ["deprel_vector"]
    assert_valid_conllu(output.conllu)
    assert_outputs_agree(output)


def test_parser_with_tag_features_rejects_untagged_input(toy, tagged_input_parser, tmp_path):
    with pytest.raises(UsageError, match="reads LEMMA, UPOS, FEATS"):
        annotate(write_file(tmp_path / "a.txt", "mira fened."), tmp_path / "out", model=tagged_input_parser)
    assert not (tmp_path / "out").exists()
    with pytest.raises(UsageError, match="reads LEMMA"):
        combo_beam.load(tagged_input_parser)("mira fened.")
    mixed_file = write_file(
        tmp_path / "mixed.conllu", generate_treebank(3, 1) + blank_columns(generate_treebank(1, 2), 3)
    )
    output = annotate(mixed_file, tmp_path / "out", model=tagged_input_parser, max_rejected=1)
    assert len(output.rows) == 3
    assert ["reads UPOS" in rejection["reason"] for rejection in output.rejected_records] == [True]


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"features": "char,upos", "targets": "upos,head"}, "upos cannot be both"),
        ({"targets": "deprel"}, "needs target head"),
        ({"targets": "head,deps"}, "needs target deprel"),
        ({"features": "chars"}, "choose from char, word"),
        ({"targets": ""}, "choose from upos"),
    ],
)
def test_invalid_features_and_targets_are_rejected(toy, tmp_path, options, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        toy.train(tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_unannotated_column_is_not_predicted(toy, tmp_path):
    partial_toy = replace(
        toy,
        train_file=write_file(
            tmp_path / "partial.conllu", blank_columns(generate_treebank(100, 1), 2, 4, 5, 8)
        ),
    )
    scores = partial_toy.train(tmp_path / "model")
    assert combo_beam.load(tmp_path / "model").bundle.signature.targets == ("upos", "head", "deprel")
    assert scores["LAS"] > 95
    assert scores["XPOS"] == 0
    assert "ELAS" not in scores
    with pytest.raises(UsageError, match="no XPOS"):
        partial_toy.train(tmp_path / "other", features="char,xpos")


def test_unannotated_columns_are_excluded_from_loss(toy, tmp_path):
    partial_file = write_file(
        tmp_path / "partial.conllu", blank_columns(generate_treebank(240, 3), 2, 4, 5, 8)
    )
    complete_file = write_file(tmp_path / "full.conllu", generate_treebank(80, 1))
    assert min(replace(toy, train_file=[partial_file, complete_file]).train(tmp_path / "model").values()) > 95


@pytest.mark.parametrize("targets", ["upos", "lemma", "feats,head", "head,deprel", "head,deprel,deps"])
def test_target_subset_skips_stages_and_preserves_predictions(nlp, targets, monkeypatch):
    restricted_nlp = combo_beam.load("en-fast", "cpu", targets=targets)
    executed_stages = set()
    run_original_stage = restricted_nlp.backend.run_stage

    def record_and_run_stage(stage, *inputs):
        executed_stages.add(stage)
        return run_original_stage(stage, *inputs)

    monkeypatch.setattr(restricted_nlp.backend, "run_stage", record_and_run_stage)
    text = "The men who left saw us in town and waved."
    selected_targets = targets.split(",")
    for word, reference_word in zip(restricted_nlp(text)[0], nlp(text)[0], strict=True):
        for column in COLUMNS:
            blank = None if column == "head" else "_"
            expected = getattr(reference_word, column) if column in selected_targets else blank
            assert getattr(word, column) == expected
    prerequisites = ["upos", "xpos"] if targets == "lemma" else []
    assert executed_stages & set(COLUMNS) == {*selected_targets, *prerequisites}


def test_annotate_command_preserves_non_target_columns(toy, tmp_path):
    result = run_command("annotate", toy.dev_file, "-o", tmp_path, "--targets", "upos", "--workers", 1)
    assert result.returncode == 0, result.stderr
    (part,) = tmp_path.glob("conllu/*")
    assert part.read_text().count(".1\t") == toy.dev_file.read_text().count(".1\t") > 0
    assert blank_columns(part.read_text(), 3) == blank_columns(toy.dev_file.read_text(), 3)
    assert "targets" in run_command("annotate", toy.dev_file, "-o", tmp_path).stderr
    result = run_command(
        "annotate", toy.dev_file, "-o", tmp_path / "b", "--targets", "upos", "--vectors", "deprel"
    )
    assert result.returncode == 2
    assert "--vectors deprel needs deprel in --targets" in result.stderr
