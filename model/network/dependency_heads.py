"""The heads that score and label dependency arcs.

`states` is always the encoder's output, float `[batch, max_length, input_size]`. A flat index addresses a
word of the padded batch, as `sentence_index * max_length + position`.
"""

import torch
from torch import Tensor, nn

from combo_beam.model.config import DEPREL_VECTOR_SIZE, MASKED_LOGIT, NetworkConfig
from combo_beam.model.network.layers import Dense, compute_pair_scores, gather_vectors


class DotArcScorer(nn.Module):
    """Scores arcs as dot products of dependent and head vectors. The root is the word that heads itself.

    Args:
        input_size: The size of an encoder state.
        config: The hyperparameters.
    """

    def __init__(self, input_size: int, config: NetworkConfig) -> None:
        super().__init__()
        self.dependent = Dense(input_size, config.arc_size)
        self.head = Dense(input_size, config.arc_size)
        self.drop = nn.Dropout(config.head_dropout)

    def forward(self, states: Tensor, distance_classes: Tensor) -> Tensor:
        """Scores every pair of words in each sentence.

        Args:
            states: The encoder's output.
            distance_classes: int64 `[max_length, max_length]`, from `compute_distance_classes`. Only
                `BiaffineArcScorer` uses it.

        Returns:
            float32 `[batch, max_length, max_length]`, indexed by sentence, dependent and head.
        """
        return compute_pair_scores(
            self.drop(self.dependent(states).tanh()), self.drop(self.head(states).tanh())
        )

    def predict(self, states: Tensor, distance_classes: Tensor) -> tuple[Tensor]:
        """Returns the scores of `forward` as a 1-tuple."""
        return (self.forward(states, distance_classes),)


class BiaffineArcScorer(DotArcScorer):
    """A biaffine arc scorer, with a learned bias for each signed distance between dependent and head."""

    def __init__(self, input_size: int, config: NetworkConfig) -> None:
        super().__init__(input_size, config)
        self.bilinear = Dense(config.arc_size, config.arc_size)
        self.distance = nn.Parameter(torch.zeros(2 * config.max_distance + 1))
        nn.init.zeros_(self.bilinear.weight)

    def forward(self, states: Tensor, distance_classes: Tensor) -> Tensor:
        queries = self.bilinear(self.drop(self.dependent(states).tanh()))
        keys = self.drop(self.head(states).tanh())
        return compute_pair_scores(queries, keys) + self.distance[distance_classes]


class _TreeLabeler(nn.Module):
    """Classifies the relation between each word and its head.

    Attributes:
        not_root: An additive logit mask that excludes the root label, which has index 0.
    """

    not_root: Tensor

    def __init__(
        self, dependent_layer: Dense, head_layer: Dense, output_layer: Dense, dropout: float
    ) -> None:
        super().__init__()
        self.dependent = dependent_layer
        self.head = head_layer
        self.output = output_layer
        self.drop = nn.Dropout(dropout)
        # The product leaves -0.0 in the unmasked entries, which is what bundles store.
        self.register_buffer("not_root", (torch.arange(output_layer.out_features) == 0) * MASKED_LOGIT)

    def compute_logits_and_vectors(self, states: Tensor, heads: Tensor) -> tuple[Tensor, Tensor]:
        """Scores the labels of each word's arc.

        Args:
            states: The encoder's output.
            heads: The head of each word, in the form that the subclass documents.

        Returns:
            The logits (float `[batch, max_length, label_count]`) and the DEPREL vectors (float
            `[batch, max_length, DEPREL_VECTOR_SIZE]`).
        """
        raise NotImplementedError

    def forward(self, states: Tensor, heads: Tensor) -> Tensor:
        """Returns the logits of `compute_logits_and_vectors`."""
        return self.compute_logits_and_vectors(states, heads)[0]

    def predict(self, states: Tensor, heads: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns each word's best non-root label and its probability, and the word's DEPREL vector."""
        logits, vectors = self.compute_logits_and_vectors(states, heads)
        logits = logits + self.not_root
        return logits.argmax(-1), logits.softmax(-1).amax(-1), vectors


class BestHeadLabeler(_TreeLabeler):
    """Labels the arc to each word's selected head. `heads` holds flat indices, int64 `[batch, max_length]`.

    Args:
        input_size: The size of an encoder state.
        config: The hyperparameters.
        label_count: The number of DEPREL labels.
    """

    def __init__(self, input_size: int, config: NetworkConfig, label_count: int) -> None:
        size = config.label_size
        output_layer = Dense(DEPREL_VECTOR_SIZE, label_count)
        super().__init__(Dense(input_size, size), Dense(input_size, size), output_layer, config.head_dropout)
        self.hidden = Dense(3 * size, DEPREL_VECTOR_SIZE)

    def compute_logits_and_vectors(self, states: Tensor, heads: Tensor) -> tuple[Tensor, Tensor]:
        dependent = self.dependent(states).tanh()
        head = gather_vectors(self.head(states).tanh(), heads)
        vectors = self.hidden(self.drop(torch.cat([dependent, head, dependent * head], -1))).tanh()
        return self.output(vectors), vectors


class WeightedHeadLabeler(_TreeLabeler):
    """Labels each word from the probability-weighted mean of its candidate heads' vectors.

    `heads` holds the probabilities, float `[batch, max_length, max_length]`, with the head on the last axis.

    Args:
        input_size: The size of an encoder state.
        config: The hyperparameters.
        label_count: The number of DEPREL labels.
    """

    def __init__(self, input_size: int, config: NetworkConfig, label_count: int) -> None:
        dependent_layer = Dense(input_size, DEPREL_VECTOR_SIZE)
        head_layer = Dense(input_size, config.label_size)
        output_layer = Dense(DEPREL_VECTOR_SIZE + config.label_size, label_count)
        super().__init__(dependent_layer, head_layer, output_layer, config.head_dropout)

    def compute_logits_and_vectors(self, states: Tensor, heads: Tensor) -> tuple[Tensor, Tensor]:
        dependent = self.dependent(states).tanh()
        head = self.drop(self.head(states).tanh())
        return self.output(torch.cat([self.drop(dependent), heads @ head], -1)), dependent


class EnhancedArcLabeler(nn.Module):
    """Scores each label template, including "no arc", for the candidate arcs of `PathDecoder`.

    Args:
        input_size: The size of an encoder state.
        config: The hyperparameters.
        path_count: The number of tree paths in the vocabulary.
        template_count: The number of label templates.

    Attributes:
        routes: The embedding of the tree path between an arc's two words.
    """

    def __init__(self, input_size: int, config: NetworkConfig, path_count: int, template_count: int) -> None:
        super().__init__()
        size = config.graph_size
        self.dependent = Dense(input_size, size)
        self.head = Dense(input_size, size)
        self.routes = nn.Embedding(path_count, size)
        self.hidden = Dense(3 * size, size)
        self.output = Dense(size, template_count)
        self.drop = nn.Dropout(config.head_dropout)
        nn.init.zeros_(self.routes.weight)
        nn.init.zeros_(self.output.weight)

    def forward(
        self, states: Tensor, dependent_indices: Tensor, head_indices: Tensor, path_ids: Tensor
    ) -> Tensor:
        """Scores the candidate arcs.

        Args:
            states: The encoder's output.
            dependent_indices: The flat index of each arc's dependent, integer `[arc_count]`.
            head_indices: The flat index of each arc's head, integer `[arc_count]`.
            path_ids: The tree path of each arc, integer `[arc_count]`.

        Returns:
            The logits, float `[arc_count, template_count]`.
        """
        dependent = self.dependent(gather_vectors(states, dependent_indices)).tanh()
        head = self.head(gather_vectors(states, head_indices)).tanh()
        hidden = self.hidden(self.drop(torch.cat([dependent, head, dependent * head], -1)))
        return self.output((hidden + self.routes(path_ids)).tanh())

    def predict(
        self, states: Tensor, dependent_indices: Tensor, head_indices: Tensor, path_ids: Tensor
    ) -> tuple[Tensor]:
        """Returns the logits of `forward` as a 1-tuple."""
        return (self.forward(states, dependent_indices, head_indices, path_ids),)
