"""Trains a classifier, and keeps the weights of the epoch with the highest dev accuracy."""

import json
import logging
from collections.abc import Iterator
from copy import deepcopy
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from combo_beam.corpus.arrays import ceil_div
from combo_beam.corpus.errors import UsageError
from combo_beam.training.downstream.dataset import EmbeddingDataset, Example, collate
from combo_beam.training.downstream.nli.classifier import NliClassifier
from combo_beam.training.downstream.nli.data import (
    encode_labels,
    get_label,
    has_both_texts,
    iter_shuffled_batches,
)
from combo_beam.training.optimization.schedule import compute_linear_schedule_factor

_BATCH_SIZE = 64
_WEIGHT_DECAY = 0.2
_WARMUP_FRACTION = 0.05
_MIN_STEPS = 300
_MAX_STEPS = 30_000
_MIN_EPOCHS = 2
_DEFAULT_EPOCHS = 7
_MAX_EPOCHS = 50
_STANDARDIZATION_SAMPLE_SIZE = 1000
_logger = logging.getLogger(__name__)


def choose_epoch_count(pair_count: int) -> int:
    """Returns the default epoch count for `pair_count` training pairs, which is higher for fewer pairs."""
    steps_per_epoch = ceil_div(pair_count, _BATCH_SIZE)
    return max(
        min(_DEFAULT_EPOCHS, _MAX_STEPS // steps_per_epoch),
        min(_MIN_STEPS // steps_per_epoch, _MAX_EPOCHS),
        _MIN_EPOCHS,
    )


def train_classifier(
    classifier: NliClassifier,
    train_dataset: EmbeddingDataset,
    dev_dataset: EmbeddingDataset,
    *,
    pair_count: int,
    epoch_count: int,
    seed: int,
) -> dict[str, Any]:
    """Trains a classifier in place.

    Args:
        classifier: The classifier. It ends with the weights of the best epoch, the last one in a tie.
        train_dataset: The training pairs. One without a label or with an empty text is skipped.
        dev_dataset: The pairs that are evaluated after each epoch.
        pair_count: The approximate number of pairs in an epoch, for the learning rate schedule.
        epoch_count: The number of epochs, at least 1.
        seed: The seed of the batch order.

    Returns:
        The result of `NliClassifier.evaluate` for the best epoch, with its 1-based number in `epoch`.

    Raises:
        UsageError: There is no usable training pair, a text is too long, or the dev pairs cannot be scored.
    """
    network = classifier.network
    label_key = classifier.label_key
    peak_learning_rate = classifier.config.learning_rate

    def iter_labeled_pairs() -> Iterator[Example]:
        return (
            example
            for example in train_dataset
            if has_both_texts(example) and get_label(json.loads(example.meta), label_key)
        )

    sample = list(islice(iter_labeled_pairs(), _STANDARDIZATION_SAMPLE_SIZE))
    if not sample:
        raise UsageError(f"no labeled record in {train_dataset.output.url} has words in both of its texts")
    network.fit_standardization(
        *(text for example in sample for text in classifier.get_text_tensors(collate([example])))
    )
    optimizer = torch.optim.AdamW(
        network.parameters(), lr=peak_learning_rate, weight_decay=_WEIGHT_DECAY, fused=True
    )
    best_scores: dict[str, Any] = {}
    trained_pair_count = 0
    for epoch in range(epoch_count):
        train_dataset.set_epoch(epoch)
        network.train()
        rng = np.random.default_rng([seed, epoch])
        for batch in map(collate, iter_shuffled_batches(iter_labeled_pairs(), _BATCH_SIZE, rng)):
            trained_pair_count += len(batch.meta)
            completed_fraction = trained_pair_count / (pair_count * epoch_count)
            learning_rate_factor = compute_linear_schedule_factor(completed_fraction, _WARMUP_FRACTION)
            optimizer.param_groups[0]["lr"] = peak_learning_rate * learning_rate_factor
            logits = network(*classifier.get_text_tensors(batch))
            label_indices = encode_labels(batch.meta, label_key, classifier.config.labels)
            targets = torch.tensor(label_indices, device=logits.device)
            optimizer.zero_grad()
            functional.cross_entropy(logits, targets, label_smoothing=0.05).backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), max_norm=1.0, foreach=True)
            optimizer.step()
        dev_scores = classifier.evaluate(dev_dataset, label_key)
        _logger.info("epoch %d of %d: dev accuracy %s", epoch + 1, epoch_count, dev_scores["accuracy"])
        if dev_scores["accuracy"] >= best_scores.get("accuracy", 0):
            best_scores = dev_scores | {"epoch": epoch + 1}
            best_weights = deepcopy(network.state_dict())
    network.load_state_dict(best_weights)
    return best_scores
