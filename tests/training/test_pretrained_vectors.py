"""Trains tiny models whose only input feature is one kind of pretrained vectors."""

import shutil

import numpy as np
import pytest
import torch
import transformers
from run_helpers import annotate
from sample_data import write_file
from synthetic_treebank import NOUNS, VECTORS_ONLY_OPTIONS, VERBS

import combo_beam
from combo_beam import UsageError

WORDS = [
    *NOUNS,
    *(noun + "s" for noun in NOUNS),
    *(verb + "ed" for verb in VERBS),
    "de",
    "le",
    "po",
    "ka",
    ".",
]
SENTENCE = ["miras", "fened", "po", "tolo", "."]


def test_model_trains_on_a_vector_file_and_embeds_it(toy, tmp_path):
    table = np.random.default_rng(0).normal(size=(len(WORDS), 12)).astype(str)
    lines = (" ".join([word, *row]) for word, row in zip(WORDS, table, strict=True))
    path = write_file(tmp_path / "words.vec", "\n".join([f"{len(WORDS)} 12", *lines]))
    assert (
        toy.train(tmp_path / "model", f"vectors.file={path}", "epochs=8", **VECTORS_ONLY_OPTIONS)["UPOS"] > 97
    )
    path.unlink()
    (sentence,) = combo_beam.load(tmp_path / "model", vectors="word").from_tokens(
        [["mira", "Mira", "tolo", "new"]]
    )
    known, capitalized, other, unknown = sentence.vectors("word").tolist()
    assert known == capitalized != other
    assert unknown == [0] * 8


def test_malformed_vector_file_is_named_in_the_error(toy, tmp_path):
    with pytest.raises(UsageError, match=r"word vectors in .*notes\.vec"):
        toy.train(tmp_path / "model", f"vectors.file={write_file(tmp_path / 'notes.vec', 'not vectors')}")


def compute_reference_vectors(encoder, words, **options):
    encoded = transformers.AutoTokenizer.from_pretrained(encoder)(words, is_split_into_words=True)
    with torch.no_grad():
        model = transformers.AutoModel.from_pretrained(encoder, **options)
        hidden_states = model(torch.tensor([encoded["input_ids"]])).last_hidden_state[0].numpy()
    word_ids = np.array(encoded.word_ids())
    return np.stack([hidden_states[word_ids == word_index].mean(0) for word_index in range(len(words))])


def compute_word_vectors(model, words):
    return combo_beam.load(model, "cpu", vectors="word").from_tokens([words])[0].vectors("word")


def test_frozen_encoder_output_is_cached_across_epochs(frozen_encoder_model):
    model_directory, scores, encoded_sentences = frozen_encoder_model
    assert scores["UPOS"] > 97
    assert 100 < len(encoded_sentences) < 2 * 240
    assert not list(model_directory.glob("*.cache"))


def test_exported_word_vector_is_the_mean_of_its_subwords(frozen_encoder_model, encoder, tmp_path):
    tokens_file = write_file(tmp_path / "in", " ".join(SENTENCE) + "\n" + "mira " * 12)
    output = annotate(
        tokens_file, tmp_path / "out", model=frozen_encoder_model[0], format="tokens", vectors="word,upos"
    )
    assert np.array(output.rows[0]["word_vector"]) == pytest.approx(
        compute_reference_vectors(encoder, SENTENCE), abs=0.01
    )


def test_long_sentence_is_encoded_in_overlapping_windows(frozen_encoder_model, encoder):
    nlp = combo_beam.load(frozen_encoder_model[0], "cpu", vectors="word")
    (sentence,) = nlp.from_tokens([[f"Zqxvulth{index}" for index in range(300)]])
    assert (len(sentence), [word.head for word in sentence].count(0)) == (300, 1)

    words = np.random.default_rng(0).choice(NOUNS, 100).tolist()
    vectors = nlp.from_tokens([words])[0].vectors("word")
    assert vectors[:21] == pytest.approx(compute_reference_vectors(encoder, words[:28])[:21], abs=0.01)
    assert vectors[21:35] == pytest.approx(compute_reference_vectors(encoder, words[14:42])[7:21], abs=0.01)
    assert vectors[-10:] == pytest.approx(compute_reference_vectors(encoder, words[-28:])[-10:], abs=0.01)


@pytest.mark.parametrize("use", ["adapters", "tuned"])
def test_trained_encoder_is_updated_and_stored_in_the_bundle(toy, encoder, tmp_path, use):
    encoder_copy = shutil.copytree(encoder, tmp_path / "encoder")
    overrides = (
        f"vectors.encoder={encoder_copy}",
        f"vectors.use={use}",
        "vectors.learning_rate=0.002",
        "epochs=12",
    )
    scores = toy.train(tmp_path / "model", *overrides, **VECTORS_ONLY_OPTIONS)
    shutil.rmtree(encoder_copy)
    assert scores["UPOS"] > 97
    assert combo_beam.evaluate(toy.dev_file, model=tmp_path / "model") == pytest.approx(scores, abs=0.5)
    assert (
        np.abs(
            compute_word_vectors(tmp_path / "model", SENTENCE) - compute_reference_vectors(encoder, SENTENCE)
        ).mean()
        > 0.05
    )

    combo_beam.train(*toy, tmp_path / "fine-tuned", base=tmp_path / "model", changes=["epochs=1"])
    assert compute_word_vectors(tmp_path / "fine-tuned", SENTENCE) == pytest.approx(
        compute_word_vectors(tmp_path / "model", SENTENCE), abs=0.02
    )


def test_hub_encoder_is_pinned_and_not_copied(toy, tmp_path):
    repository = "sentence-transformers/all-MiniLM-L6-v2"
    try:
        transformers.AutoConfig.from_pretrained(repository)
    except OSError:
        pytest.skip("the Hugging Face Hub is unavailable")
    overrides = f"vectors.encoder={repository}", "vectors.use=adapters", "vectors.layers=1", "epochs=2"
    scores = toy.train(tmp_path, *overrides, **VECTORS_ONLY_OPTIONS)
    nlp = combo_beam.load(tmp_path, "cpu", vectors="word")
    assert len(nlp.bundle.pretrained.revision) == 40
    assert (tmp_path / "weights.safetensors").stat().st_size < 2e6
    assert combo_beam.evaluate(toy.dev_file, model=tmp_path) == pytest.approx(scores, abs=1)
    vectors = nlp.from_tokens([["Bread", "\u00ad", "\u200f", "\ufffd"]])[0].vectors("word")
    assert len(np.unique(vectors, axis=0)) == 4

    fine_tuned_directory = tmp_path / "fine-tuned"
    toy.train(
        fine_tuned_directory, "vectors.use=adapters", "vectors.learning_rate=1e-9", "epochs=1", base=tmp_path
    )
    assert (fine_tuned_directory / "weights.safetensors").stat().st_size < 2e6
    assert compute_word_vectors(fine_tuned_directory, SENTENCE) == pytest.approx(
        compute_word_vectors(tmp_path, SENTENCE), abs=0.01
    )


def test_word_vector_export_requires_pretrained_vectors(toy, tmp_path):
    toy.train(tmp_path, "epochs=1", "vectors.encoder=nowhere", features="char")
    with pytest.raises(UsageError, match="no word vectors"):
        combo_beam.load(tmp_path, vectors="word")
