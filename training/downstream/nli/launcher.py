"""Validates the arguments of `train_nli`, builds the classifier, and trains and saves it."""

import logging
import os
from collections.abc import Sequence
from typing import Any

import torch

from combo_beam.corpus.errors import UsageError, check_choice
from combo_beam.corpus.io.locations import Location
from combo_beam.corpus.io.storage import Storage
from combo_beam.corpus.output.directory import OutputDirectory
from combo_beam.model.backends.devices import resolve_torch_device
from combo_beam.model.signature import parse_name_list
from combo_beam.training.downstream.nli.classifier import NliClassifier
from combo_beam.training.downstream.nli.config import ClassifierConfig
from combo_beam.training.downstream.nli.data import count_labels, open_pairs, read_vector_sizes
from combo_beam.training.downstream.nli.network import NliNetwork
from combo_beam.training.downstream.nli.trainer import choose_epoch_count, train_classifier

_MAX_LABEL_COUNT = 100
_logger = logging.getLogger(__name__)


def run_nli_training(
    train: str | os.PathLike[str],
    dev: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    label_key: str,
    architecture: str,
    vectors: str | Sequence[str] | None,
    epochs: int | None,
    seed: int,
    device: str,
) -> dict[str, Any]:
    """Implements `combo_beam.train_nli`.

    Args:
        train: The output directory with the annotated training pairs.
        dev: The output directory with the annotated dev pairs, which select the best epoch.
        output: The directory for the classifier. It must be empty or not exist.
        label_key: The key of the label in each record.
        architecture: One of `CLASSIFIER_ARCHITECTURES`.
        vectors: The names of the input vectors. None selects "word" for the pooling baselines, and all
            vectors of `train` for the other architectures.
        epochs: The number of epochs, or None to choose it from the number of pairs.
        seed: The seed of initialization, dropout and shuffling.
        device: "auto", "cpu", "cuda" or "cuda:N".

    Returns:
        The dev scores of the best epoch.

    Raises:
        UsageError: An argument is invalid, or the pairs are unsuitable for training.
    """
    if seed < 0:
        raise UsageError(f"--seed must be at least 0, got {seed}")
    if epochs is not None and epochs < 1:
        raise UsageError(f"--epochs must be at least 1, got {epochs}")
    Storage(Location.parse(output)).check_empty()
    train_directory = open_pairs(train)
    vector_sizes = _select_vectors(train_directory, architecture, vectors)
    label_counts = count_labels(train_directory, label_key)
    if not 2 <= len(label_counts) <= _MAX_LABEL_COUNT:
        raise UsageError(
            f"--label-key {label_key!r} must have 2 to {_MAX_LABEL_COUNT} distinct values, "
            f"got {len(label_counts):,}"
        )
    config = ClassifierConfig(
        architecture=architecture,
        vector_sizes=vector_sizes,
        labels=sorted(label_counts),
        uses_heads="deprel" in vector_sizes,
    )
    torch.manual_seed(seed)
    annotation_metadata = {key: train_directory.run_summary[key] for key in ("model", "settings")}
    classifier = NliClassifier(
        config=config,
        network=NliNetwork(config).to(resolve_torch_device(device)),
        label_key=label_key,
        annotation_metadata=annotation_metadata,
    )
    train_dataset = classifier.open_dataset(train, shuffle=True, seed=seed)
    dev_dataset = classifier.open_dataset(dev)
    count_labels(dev_dataset.output, label_key)  # This raises if the dev data has no labels.
    pair_count = label_counts.total()
    epoch_count = epochs or choose_epoch_count(pair_count)
    scores = train_classifier(
        classifier, train_dataset, dev_dataset, pair_count=pair_count, epoch_count=epoch_count, seed=seed
    )
    classifier.save(os.fspath(output), {"seed": seed, "dev_scores": scores})
    return scores


def _select_vectors(
    directory: OutputDirectory, architecture: str, vectors: str | Sequence[str] | None
) -> dict[str, int]:
    """Returns the size of each vector that the classifier reads, by name."""
    vector_sizes = read_vector_sizes(directory)
    default_names = ["word"] if architecture in ("max", "mean") else list(vector_sizes)
    selected_names = default_names if vectors is None else parse_name_list(vectors)
    if "word" not in vector_sizes and "word" in selected_names:
        raise UsageError(f"{directory.url} has no word vectors; annotate with --vectors upos,deprel,word")
    check_choice("--vectors", selected_names or [""], vector_sizes)
    if "word" not in vector_sizes:
        _logger.warning(
            "The training data has no word vectors, which improve accuracy; "
            "annotate with --vectors upos,deprel,word."
        )
    return {name: size for name, size in vector_sizes.items() if name in selected_names}
