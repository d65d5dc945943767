"""The heads that classify words and pre-tokens. `forward` is for training, and `predict` for inference.

`states` is always the encoder's output, float `[batch, max_length, input_size]`.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn

from combo_beam.model.config import MASKED_LOGIT, NetworkConfig
from combo_beam.model.embeddings.characters import FIRST_CHARACTER_ID
from combo_beam.model.lemmatization.character_codec import FIRST_CHARACTER_CLASS
from combo_beam.model.network.layers import Dense, DilatedConv, gather_vectors, unflatten_groups


class Tagger(nn.Module):
    """An MLP that predicts one class per word: a tag or a lemma edit script.

    Args:
        input_size: The size of an encoder state.
        hidden_size: The size of the hidden layer.
        class_count: The number of classes.
        dropout: The dropout rate after the hidden layer.
    """

    def __init__(self, input_size: int, hidden_size: int, class_count: int, dropout: float) -> None:
        super().__init__()
        self.hidden = Dense(input_size, hidden_size)
        self.output = Dense(hidden_size, class_count)
        self.drop = nn.Dropout(dropout)

    def forward(self, states: Tensor) -> Tensor:
        """Returns the logits for `states`, float `[batch, max_length, class_count]`."""
        return self.output(self.drop(self.hidden(states).tanh()))

    def predict(self, states: Tensor) -> tuple[Tensor, ...]:
        """Returns the int64 argmax of `forward` over its last axis, as a 1-tuple."""
        return (self.forward(states).argmax(-1),)


class EmbeddingTagger(Tagger):
    """A `Tagger` that also outputs its hidden layer as each word's vector."""

    def predict(self, states: Tensor) -> tuple[Tensor, ...]:
        """Returns the int64 classes, and the vectors, float `[batch, max_length, hidden_size]`."""
        vectors = self.hidden(states).tanh()
        return self.output(vectors).argmax(-1), vectors


class FeatureTagger(Tagger):
    """One classifier per morphological category, over a shared hidden layer.

    Args:
        input_size: The size of an encoder state.
        hidden_size: The size of the hidden layer.
        class_counts: The number of classes in each category.
        dropout: The dropout rate after the hidden layer.

    Attributes:
        absent: An additive logit mask that excludes each category's padding classes.
    """

    absent: Tensor

    def __init__(self, input_size: int, hidden_size: int, class_counts: list[int], dropout: float) -> None:
        super().__init__(input_size, hidden_size, len(class_counts) * max(class_counts), dropout)
        self.category_count = len(class_counts)
        is_padding = torch.arange(max(class_counts)) >= torch.tensor(class_counts)[:, None]
        # The product leaves -0.0 in the unmasked entries, which is what bundles store.
        self.register_buffer("absent", is_padding * MASKED_LOGIT)

    def forward(self, states: Tensor) -> Tensor:
        """Returns the logits for `states`, float `[batch, max_length, category_count, max(class_counts)]`."""
        return unflatten_groups(super().forward(states), self.category_count) + self.absent


class CharacterLemmatizer(nn.Module):
    """Predicts a lemma's characters with a dilated CNN over the form's characters and the word's state.

    Args:
        input_size: The size of an encoder state.
        config: The hyperparameters.
        character_count: The number of characters in the vocabulary.

    Attributes:
        characters: The character embedding.
        context: The projection of the word's state, which is concatenated to each character's embedding.
    """

    def __init__(self, input_size: int, config: NetworkConfig, character_count: int) -> None:
        super().__init__()
        self.characters = nn.Embedding(FIRST_CHARACTER_ID + 1 + character_count, config.lemma_character_size)
        self.context = Dense(input_size, config.lemma_context_size)
        sizes = (config.lemma_character_size + config.lemma_context_size, *config.lemma_filters)
        self.convolutions = nn.ModuleList(DilatedConv(*pair) for pair in pairwise(sizes))
        self.output = Dense(sizes[-1], FIRST_CHARACTER_CLASS + character_count)
        self.drop = nn.Dropout(config.head_dropout)

    def forward(self, states: Tensor, character_ids: Tensor, windows: Tensor, word_indices: Tensor) -> Tensor:
        """Scores each character position. `LemmaCharacterCodec.build_inputs` gives the last three arguments.

        Args:
            states: The encoder's output.
            character_ids: The concatenated characters of the padded forms, int64 `[total_length]`.
            windows: The convolution windows, int64 `[layer_count, total_length, 3]`.
            word_indices: The flat index in `states` of each character's word, int64 `[total_length]`.

        Returns:
            The logits, float `[total_length, class_count]`.
        """
        context = gather_vectors(self.drop(self.context(states).tanh()), word_indices)
        features = torch.cat([self.characters(character_ids).tanh(), context], -1)
        for layer_index, convolution in enumerate(self.convolutions):
            features = convolution(features, windows[layer_index]).relu().tanh()
        return self.output(features)

    def predict(
        self, states: Tensor, character_ids: Tensor, windows: Tensor, word_indices: Tensor
    ) -> tuple[Tensor]:
        """Returns the argmax of `forward`, int64 `[total_length]`, as a 1-tuple."""
        return (self.forward(states, character_ids, windows, word_indices).argmax(-1),)


class BoundaryTagger(nn.Module):
    """A residual dilated CNN that scores whether a pre-token ends a token, a sentence and a multiword token.

    Args:
        input_size: The size of a form vector.
        config: The hyperparameters.

    Attributes:
        words: The projection of the form vectors.
        gaps: The embedding of the gap class, which describes the whitespace after a pre-token.
        mixers: The pointwise layer that follows each convolution.
    """

    def __init__(self, input_size: int, config: NetworkConfig) -> None:
        super().__init__()
        size = config.segmenter_size
        self.words = Dense(input_size, size)
        self.gaps = nn.Embedding(4 if config.segmenter_pieces else 3, size)
        self.convolutions = nn.ModuleList(DilatedConv(size, size) for _ in range(config.segmenter_layers))
        self.mixers = nn.ModuleList(Dense(size, size) for _ in range(config.segmenter_layers))
        self.output = Dense(size, 3)
        self.drop = nn.Dropout(config.segmenter_dropout)

    def forward(self, form_vectors: Tensor, gap_ids: Tensor, windows: Tensor) -> Tensor:
        """Scores the three boundary types.

        Args:
            form_vectors: float `[pretoken_count, input_size]`.
            gap_ids: The gap classes, integer `[pretoken_count]`.
            windows: The convolution windows, int64 `[layer_count, pretoken_count, 3]`.

        Returns:
            The logits, float `[pretoken_count, 3]`.
        """
        hidden = self.words(self.drop(form_vectors)) + self.gaps(gap_ids)
        for layer_index, (convolution, mixer) in enumerate(zip(self.convolutions, self.mixers, strict=True)):
            activations = convolution(hidden.tanh(), windows[layer_index]).relu().tanh()
            hidden = hidden + mixer(self.drop(activations))
        return self.output(hidden.tanh())

    def predict(self, form_vectors: Tensor, gap_ids: Tensor, windows: Tensor) -> tuple[Tensor]:
        """Returns the logits of `forward` as a 1-tuple."""
        return (self.forward(form_vectors, gap_ids, windows),)
