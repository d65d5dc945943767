"""The networks that map a padded premise and hypothesis to label logits."""

from typing import Any

import torch
from torch import Tensor, nn

from combo_beam.training.downstream.nli.alignment import AlignmentEncoder
from combo_beam.training.downstream.nli.config import ClassifierConfig
from combo_beam.training.downstream.nli.tensor_ops import PaddedText, gather_tokens, masked_max, masked_sum

_HIDDEN_SIZE = 128
_MAX_POSITIONS = 128


class NliNetwork(nn.Module):
    """Standardizes the input vectors, encodes each pair, and classifies it with a feed-forward network.

    Args:
        config: The pair encoder's architecture, the input vectors and the labels.

    Attributes:
        shift: The negated mean of each input dimension (float32 `[input_size]`).
        scale: The inverse standard deviation of each input dimension (float32 `[input_size]`).
        pair: The pair encoder.
        output: The classification head.
    """

    shift: Tensor
    scale: Tensor

    def __init__(self, config: ClassifierConfig) -> None:
        super().__init__()
        self._vector_columns = [f"{name}_vector" for name in config.vector_sizes]
        self.register_buffer("shift", torch.zeros(config.input_size))
        self.register_buffer("scale", torch.ones(config.input_size))
        encoder_classes: dict[str, Any] = {
            "aligning": AlignmentEncoder,
            "transformer": _TransformerPairEncoder,
            "max": _PoolingPairEncoder,
            "mean": _PoolingPairEncoder,
        }
        self.pair = encoder_classes[config.architecture](config)
        self.output = nn.Sequential(
            nn.Linear(self.pair.output_size, _HIDDEN_SIZE),
            nn.GELU(),
            nn.Dropout(0.3),
            nn.Linear(_HIDDEN_SIZE, len(config.labels)),
        )

    def fit_standardization(self, *sample: PaddedText) -> None:
        """Fits the input standardization, and the pair encoder's PCA if it has one, to the texts in `sample`.

        Without standardization, a few outlier dimensions of a transformer would dominate the others.
        """
        vectors = torch.cat([self._concatenate_vectors(text)[text["mask"]] for text in sample])
        self.shift = -vectors.mean(0)
        self.scale = 1 / vectors.std(0).nan_to_num(1.0).clamp(min=1e-2)
        if isinstance(self.pair, AlignmentEncoder):
            self.pair.fit_principal_components((vectors + self.shift) * self.scale)

    def forward(self, *pair: PaddedText) -> Tensor:
        """Returns the logits (float32 `[batch, labels]`) of `pair`, the premises and the hypotheses."""
        texts = [
            {**text, "vectors": self._concatenate_vectors(text).add_(self.shift).mul_(self.scale)}
            for text in pair
        ]
        return self.output(self.pair(*texts))

    def _concatenate_vectors(self, text: PaddedText) -> Tensor:
        return torch.cat([text[column] for column in self._vector_columns], -1)


class _PoolingPairEncoder(nn.Module):
    """The paper's max-pooling and mean-pooling baselines."""

    def __init__(self, config: ClassifierConfig) -> None:
        super().__init__()
        self._architecture = config.architecture
        self.output_size = 2 * config.input_size

    def forward(self, *pair: PaddedText) -> Tensor:
        return torch.cat([self._pool_words(text["vectors"], text["mask"]) for text in pair], -1)

    def _pool_words(self, vectors: Tensor, mask: Tensor) -> Tensor:
        if self._architecture == "max":
            return masked_max(vectors, mask)
        return masked_sum(vectors, mask) / mask.sum(1, keepdim=True)


class _TransformerPairEncoder(nn.Module):
    """The paper's syntax-aware classifier. It reads each word's vectors and its head's word vector.

    Attributes:
        own: The projection of a word's vectors.
        head: The projection of its head's word vector, or None if heads are not an input.
        places: The position embeddings.
    """

    def __init__(self, config: ClassifierConfig) -> None:
        super().__init__()
        self._lexical_size = config.lexical_size
        self.output_size = 4 * _HIDDEN_SIZE
        self.own = nn.Linear(config.input_size, _HIDDEN_SIZE)
        self.head = nn.Linear(self._lexical_size, _HIDDEN_SIZE, bias=False) if config.uses_heads else None
        self.places = nn.Embedding(_MAX_POSITIONS, _HIDDEN_SIZE)
        self.drop = nn.Dropout(0.15)
        self.norm = nn.LayerNorm(_HIDDEN_SIZE)
        nn.init.normal_(self.places.weight, std=0.1)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(
                d_model=_HIDDEN_SIZE,
                nhead=4,
                dim_feedforward=2 * _HIDDEN_SIZE,
                dropout=0.0,
                activation="gelu",
                batch_first=True,
                norm_first=True,
            )
            for _ in range(2)
        )

    def forward(self, *pair: PaddedText) -> Tensor:
        premise, hypothesis = map(self._encode_text, pair)
        return torch.cat([premise, hypothesis, (premise - hypothesis).abs(), premise * hypothesis], -1)

    def _encode_text(self, text: PaddedText) -> Tensor:
        vectors = text["vectors"]
        positions = torch.arange(vectors.shape[1], device=vectors.device).clamp(max=_MAX_POSITIONS - 1)
        hidden = self.own(vectors) + self.places(positions)
        if self.head:
            hidden = hidden + gather_tokens(self.head(vectors[..., : self._lexical_size]), text["head"])
        hidden = self.drop(hidden)
        for layer in self.layers:
            hidden = layer(hidden, src_key_padding_mask=~text["mask"])
        return masked_max(self.norm(hidden), text["mask"])
