"""Computes the joint loss of all prediction heads and the segmenter."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from combo_beam.model.batching import compute_distance_classes, compute_unpadded_indices, to_flat_indices
from combo_beam.model.bundles.bundle import Bundle
from combo_beam.model.config import IGNORE_INDEX, MASKED_LOGIT
from combo_beam.model.network.combo import ComboNetwork
from combo_beam.model.network.layers import gather_vectors
from combo_beam.training.data.dataset import TrainingBatch
from combo_beam.training.encoders.static import StaticEmbeddingTable
from combo_beam.training.recipe import Recipe

# Label smoothing would assign probability to these heads' masked classes.
_UNSMOOTHED_HEADS = ("head", "feats", "deps", "sequence")


class MultiTaskLoss:
    """Runs the forward pass on a batch and sums the weighted losses.

    Args:
        network: The network being trained.
        contextual_encoder: Maps sentences of word forms to float `[word_count, size]` vectors, or None.
        embedding_table: The static word vectors, or None.
        bundle: The bundle from which `network` was built.
        recipe: Supplies the loss weights and the label smoothing.
        device: The device of `network`.
    """

    def __init__(
        self,
        network: ComboNetwork,
        contextual_encoder: Callable[[Sequence[Sequence[str]]], Tensor] | None,
        embedding_table: StaticEmbeddingTable | None,
        bundle: Bundle,
        recipe: Recipe,
        device: torch.device,
    ) -> None:
        self._get_stage = network.get_submodule
        self._contextual_encoder = contextual_encoder
        self._embedding_table = embedding_table
        self._form_feature_slice = bundle.form_feature_slice
        self._config = bundle.config
        self._signature = bundle.signature
        self._recipe = recipe
        self._to_tensor = partial(torch.as_tensor, device=device)

    def __call__(self, batch: TrainingBatch) -> Tensor:
        """Returns the float32 scalar loss of `batch`, averaged per word (per pre-token for the segmenter)."""
        static_vectors = [self._embedding_table(batch.normalized_forms)] if self._embedding_table else []
        form_vectors = self._get_stage("words")(*map(self._to_tensor, batch.inputs["words"]), *static_vectors)
        states = self._get_stage("encoder")(
            self._build_encoder_input(batch, form_vectors), self._to_tensor(batch.lengths)
        )
        word_count = int(batch.lengths.sum())
        losses = {}
        for name, logits in self._compute_logits(batch, states).items():
            total_loss = functional.cross_entropy(
                logits.flatten(0, -2).float(),
                self._to_tensor(batch.labels[name]).flatten(),
                ignore_index=IGNORE_INDEX,
                reduction="sum",
                label_smoothing=0.0 if name in _UNSMOOTHED_HEADS else self._recipe.label_smoothing,
            )
            losses[name] = total_loss / word_count
        if self._signature.accepts_raw_text:
            pretoken_vectors = gather_vectors(form_vectors, self._to_tensor(batch.lookup_indices["atoms"]))
            total_loss = functional.binary_cross_entropy_with_logits(
                self._run_stage("boundaries", batch, pretoken_vectors).float(),
                self._to_tensor(batch.labels["boundaries"]),
                reduction="sum",
            )
            losses["boundaries"] = total_loss / len(pretoken_vectors)
        return torch.stack([getattr(self._recipe.loss, name) * loss for name, loss in losses.items()]).sum()

    def _run_stage(self, stage: str, batch: TrainingBatch, *upstream_outputs: Tensor) -> Tensor:
        return self._get_stage(stage)(*upstream_outputs, *map(self._to_tensor, batch.inputs.get(stage, ())))

    def _build_encoder_input(self, batch: TrainingBatch, form_vectors: Tensor) -> Tensor:
        """Returns each word's concatenated feature vectors, float `[batch, max_length, size]`."""
        features = []
        form_features = form_vectors[:, self._form_feature_slice]
        if form_features.numel():
            features.append(gather_vectors(form_features, self._to_tensor(batch.lookup_indices["words"])))
        if self._contextual_encoder:
            mask = np.arange(batch.lengths.max()) < batch.lengths[:, None]
            projected = self._get_stage("word_input")(self._contextual_encoder(batch.sentence_forms))
            features.append(gather_vectors(projected, self._to_tensor(compute_unpadded_indices(mask))))
        for column in self._signature.input_columns:
            stage = f"{column}_input"
            column_vectors = self._run_stage(stage, batch)
            features.append(gather_vectors(column_vectors, self._to_tensor(batch.lookup_indices[stage])))
        return self._get_stage("drop_words")(torch.cat(features, -1))

    def _compute_logits(self, batch: TrainingBatch, states: Tensor) -> dict[str, Tensor]:
        """Returns each head's logits from the encoder `states`, float `[batch, max_length, size]`."""
        targets = self._signature.targets
        max_length = states.shape[1]
        logits = {
            name: self._run_stage(name, batch, states) for name in targets if name not in ("head", "deprel")
        }
        if "head" in targets:
            distance_classes = compute_distance_classes(max_length, self._config.max_distance)
            arc_logits = self._get_stage("head")(states, self._to_tensor(distance_classes))
            padding_mask = np.arange(max_length) >= batch.lengths[:, None, None]
            logits["head"] = arc_logits.masked_fill(self._to_tensor(padding_mask), MASKED_LOGIT)
        if "deprel" in targets:
            heads = (
                self._to_tensor(to_flat_indices(batch.labels["head"].clip(0)))
                if self._config.labeller == "best_head"
                else logits["head"].softmax(-1)
            )
            logits["deprel"] = self._get_stage("deprel")(states, heads)
        if "sequence" in batch.inputs:
            initial_state = self._run_stage("sequence_start", batch, states)
            padding_mask = np.arange(1 + max_length) > batch.lengths[:, None, None]
            logits["sequence"] = self._run_stage("sequence", batch, *initial_state).masked_fill(
                self._to_tensor(padding_mask), MASKED_LOGIT
            )
        for name, bias in batch.logit_biases.items():
            # A per-sentence bias is broadcast over the word axis, which the `deps` logits do not have.
            word_axis = () if name == "deps" else (1,)
            shape = (len(bias), *word_axis, *logits[name].shape[1 + len(word_axis) :])
            logits[name] = logits[name].float() + self._to_tensor(bias).view(shape)
        return logits
