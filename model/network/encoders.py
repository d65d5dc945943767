"""COMBO's local feature extractors, which embed single words, and its global BiLSTM encoder."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from combo_beam.model.config import NetworkConfig
from combo_beam.model.embeddings.characters import FIRST_CHARACTER_ID
from combo_beam.model.network.layers import (
    BiLstm,
    Dense,
    DilatedConv,
    SharedDropout,
    gather_vectors,
    quantize_activations,
)


class CharacterCnn(nn.Module):
    """A dilated character CNN with max pooling over each word.

    Args:
        config: The hyperparameters.
        character_count: The number of characters in the vocabulary.

    Attributes:
        characters: The character embedding.
        spelling: The projection of all layers' pooled outputs, or None if only the last layer is pooled.
    """

    def __init__(self, config: NetworkConfig, character_count: int) -> None:
        super().__init__()
        self.characters = nn.Embedding(FIRST_CHARACTER_ID + character_count, config.character_size)
        sizes = (config.character_size, *config.character_filters)
        self.convolutions = nn.ModuleList(DilatedConv(*pair) for pair in pairwise(sizes))
        pools_all = config.character_pooling == "all"
        self.spelling = Dense(sum(config.character_filters), config.spelling_size) if pools_all else None

    def forward(self, character_ids: Tensor, windows: Tensor, pooling_indices: Tensor) -> Tensor:
        """Embeds words from the outputs of `CharacterIndexer`.

        Args:
            character_ids: The concatenated characters of all words, int64 `[total_length]`.
            windows: The convolution windows, int64 `[layer_count, total_length, 3]`.
            pooling_indices: The indices of each word's characters, int64 `[word_count, max_form_length]`.

        Returns:
            float `[word_count, spelling_size]`.
        """
        activations = [self.characters(character_ids).tanh()]
        for layer_index, convolution in enumerate(self.convolutions):
            activations.append(convolution(activations[-1], windows[layer_index]).relu().tanh())
        if self.spelling is None:
            return gather_vectors(activations[-1], pooling_indices).amax(1)
        pooled = [gather_vectors(values, pooling_indices).amax(1) for values in activations[1:]]
        return self.spelling(torch.cat(pooled, -1)).tanh()

    def predict(self, character_ids: Tensor, windows: Tensor, pooling_indices: Tensor) -> tuple[Tensor]:
        """Returns the vectors of `forward`, quantized to int8, as a 1-tuple."""
        return (quantize_activations(self.forward(character_ids, windows, pooling_indices)),)


class FormEncoder(CharacterCnn):
    """Concatenates a form's character CNN vector with a projection of its static vector.

    Args:
        config: The hyperparameters.
        character_count: The number of characters in the vocabulary.
        pretrained_size: The size of a static vector.

    Attributes:
        pretrained: The projection of the static vectors.
    """

    def __init__(self, config: NetworkConfig, character_count: int, pretrained_size: int) -> None:
        super().__init__(config, character_count)
        self.pretrained = nn.Linear(pretrained_size, config.static_size)

    def forward(  # type: ignore[override]
        self, character_ids: Tensor, windows: Tensor, pooling_indices: Tensor, static_vectors: Tensor
    ) -> Tensor:
        """Like `CharacterCnn.forward`, with float `static_vectors` of shape `[word_count, pretrained_size]`.

        Returns:
            float `[word_count, spelling_size + static_size]`.
        """
        character_vectors = super().forward(character_ids, windows, pooling_indices)
        return torch.cat([character_vectors, self.pretrained(static_vectors).tanh()], -1)

    def predict(  # type: ignore[override]
        self, character_ids: Tensor, windows: Tensor, pooling_indices: Tensor, static_vectors: Tensor
    ) -> tuple[Tensor]:
        return (quantize_activations(self.forward(character_ids, windows, pooling_indices, static_vectors)),)


class Projection(nn.Module):
    """A linear layer with tanh, which embeds tags that are given as weights over the tag vocabulary.

    Args:
        input_size: The number of tags.
        output_size: The size of an embedding.
    """

    def __init__(self, input_size: int, output_size: int) -> None:
        super().__init__()
        self.linear = nn.Linear(input_size, output_size)
        nn.init.normal_(self.linear.weight, std=0.5)

    def forward(self, values: Tensor) -> Tensor:
        """Maps float `values` of shape `[row_count, input_size]` to `[row_count, output_size]`."""
        return self.linear(values).tanh()

    def predict(self, values: Tensor) -> tuple[Tensor]:
        """Returns the vectors of `forward`, quantized to int8, as a 1-tuple."""
        return (quantize_activations(self.forward(values)),)


class StandardizingProjection(Projection):
    """Standardizes a transformer's vectors before projecting them, since outlier channels would dominate.

    Args:
        input_size: The transformer's hidden size.
        output_size: The size of a projected vector.
    """

    shift: Tensor
    scale: Tensor

    def __init__(self, input_size: int, output_size: int) -> None:
        super().__init__(input_size, output_size)
        self.linear.reset_parameters()
        self.register_buffer("shift", torch.zeros(input_size))
        self.register_buffer("scale", torch.ones(input_size))

    def fit_statistics(self, sample: Tensor) -> None:
        """Sets `shift` and `scale` from `sample`, float `[row_count, input_size]`."""
        self.shift = -sample.mean(0)
        # Small inputs keep the optimizer's updates, summed over hundreds of channels, from saturating tanh.
        self.scale = 0.25 / sample.std(0).nan_to_num(1.0).clamp(min=1e-3)

    def forward(self, values: Tensor) -> Tensor:
        return super().forward((values + self.shift) * self.scale)


class WordDropout(nn.Module):
    """Drops whole feature vectors of a word, so that the network learns to rely on the remaining ones.

    Args:
        feature_sizes: The size of each concatenated feature vector.
        rate: The probability of dropping each feature of each word.
    """

    def __init__(self, feature_sizes: list[int], rate: float) -> None:
        super().__init__()
        self.feature_sizes = feature_sizes
        self.drop = SharedDropout(rate, axis=-1)

    def forward(self, features: Tensor) -> Tensor:
        """Returns `features`, float `[batch, max_length, sum(feature_sizes)]`, after dropout."""
        return torch.cat([self.drop(feature) for feature in features.split(self.feature_sizes, -1)], -1)


class SentenceEncoder(nn.Module):
    """A stack of BiLSTM layers.

    Args:
        input_size: The total size of a word's features.
        config: The hyperparameters.
    """

    def __init__(self, input_size: int, config: NetworkConfig) -> None:
        super().__init__()
        input_sizes = [input_size] + [2 * config.lstm_size] * (config.lstm_layers - 1)
        self.layers = nn.ModuleList(
            BiLstm(size, config.lstm_size, config.recurrent_dropout, variational=config.variational)
            for size in input_sizes
        )
        rate = config.input_dropout
        self.drop_input = SharedDropout(rate, axis=1) if config.variational else nn.Dropout(rate)
        self.drop = SharedDropout(config.lstm_dropout, axis=1)

    def forward(self, features: Tensor, lengths: Tensor) -> Tensor:
        """Encodes a padded batch.

        Args:
            features: float `[batch, max_length, input_size]`.
            lengths: The sentence lengths, int64 `[batch]`.

        Returns:
            The states, float `[batch, max_length, 2 * lstm_size]`.
        """
        states = self.drop_input(features)
        for layer in self.layers:
            states = self.drop(layer(states, lengths))
        return states

    def predict(self, features: Tensor, lengths: Tensor) -> tuple[Tensor]:
        """Returns the states of `forward` as a 1-tuple."""
        return (self.forward(features, lengths),)
