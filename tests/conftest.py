"""Fixtures that several test directories use."""

import os
import re
import shutil

import hypothesis
import pytest
from run_helpers import PART_SIZE, ROOT, annotate, annotate_pairs
from sample_data import generate_documents, generate_pairs, write_jsonl
from synthetic_treebank import VECTORS_ONLY_OPTIONS, write_training_files, write_transformer

import combo_beam
from combo_beam.corpus import faults
from combo_beam.model.backends.int8.bert import Int8Bert

os.environ["HF_UPDATE_DOWNLOAD_COUNTS"] = "0"  # Otherwise `datasets` reports each use to Hugging Face.

pytest_plugins = ["servers"]

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture
def no_backoff(monkeypatch):
    """Keeps the number of retries in this process, and removes their delays."""
    monkeypatch.setattr(faults, "BACKOFF_SECONDS", (0,) * len(faults.BACKOFF_SECONDS))


@pytest.fixture(scope="session")
def nlp():
    """The shipped `en-fast` model, loaded on the CPU."""
    return combo_beam.load("en-fast", "cpu")


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """A JSON Lines file that yields about a dozen parts of `PART_SIZE`."""
    return write_jsonl(tmp_path_factory.mktemp("corpus") / "corpus.jsonl", generate_documents(300))


@pytest.fixture(scope="session")
def reference(corpus, tmp_path_factory):
    """The output of a fault-free run over `corpus`."""
    return annotate(corpus, tmp_path_factory.mktemp("reference") / "out", part_size=PART_SIZE)


@pytest.fixture(scope="session")
def pair_output(tmp_path_factory):
    """The output for `generate_pairs(400)`, in several parts."""
    return annotate_pairs(tmp_path_factory.mktemp("paired"), generate_pairs(400), part_size=4_000)


@pytest.fixture
def source(tmp_path):
    """A copy of the files that .dockerignore includes, which must suffice to build the package."""
    directory = tmp_path / "source"
    directory.mkdir()
    for name in re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE):
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, directory / name, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(ROOT / name, directory)
    return directory


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    """A `SyntheticTreebank`: a small recipe with its training and dev files."""
    return write_training_files(tmp_path_factory.mktemp("toy"))


@pytest.fixture(scope="session")
def toy_model(toy):
    """The directory of a model trained on `toy`."""
    directory = toy.recipe.with_name("model")
    toy.train(directory)
    return directory


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    """The directory of a small, untrained BERT."""
    return write_transformer(tmp_path_factory.mktemp("transformer"))


@pytest.fixture(scope="session")
def frozen_encoder_model(toy, encoder, tmp_path_factory):
    """A frozen-encoder model's directory, its dev scores, and the sentences encoded during training."""
    directory = tmp_path_factory.mktemp("frozen")
    encoded_sentences = []
    original_encode = Int8Bert.encode

    def record_and_encode(self, sentences, *arguments):
        encoded_sentences.extend(sentences)
        return original_encode(self, sentences, *arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Int8Bert, "encode", record_and_encode)
        scores = toy.train(
            directory, f"vectors.encoder={encoder}", "vectors.use=frozen", **VECTORS_ONLY_OPTIONS
        )
    return directory, scores, encoded_sentences
