"""Runs a BERT-family transformer in int8, without torch.

Windows are concatenated without padding and indexed by offsets. No operation mixes two windows, so a
sentence's vectors do not depend on its batch.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from combo_beam.corpus.arrays import Array, compute_segment_positions, lengths_to_offsets
from combo_beam.model.backends.int8.linear import QuantizedLinear
from combo_beam.model.embeddings.transformer_spec import TransformerSpec
from combo_beam.model.embeddings.transformer_weights import TransformerWeights
from combo_beam.model.jit import jit_vectorize

_BATCH_TOKEN_COUNT = 192  # A batch's activations should fit in the core's cache.
_NORMAL_CDF_COEFFICIENTS = tuple(
    np.array(
        [-1.368692, 6.896814, -15.211043, 19.535284, -16.458131, 9.727393, -4.216309, 1.594683], np.float32
    )
)
"""A least-squares fit to the standard normal CDF on [-4, 4]: odd powers of `x / 4`, the highest first."""


class Int8Bert:
    """A BERT encoder with int8 linear layers, calibrated for SmoothQuant on a fixed synthetic input.

    Args:
        spec: The tokenizer and configuration, for which `is_standard_bert` must be true.
        weights: The float32 weights, with any LoRA adapters merged in.
    """

    def __init__(self, spec: TransformerSpec, weights: TransformerWeights) -> None:
        self._spec = spec
        self._config = spec.config
        self._weights = weights
        self._token_embeddings, position_embeddings, type_embeddings = (
            weights[f"embeddings.{name}_embeddings.weight"] for name in ("word", "position", "token_type")
        )
        first_position = 0 if self._config["model_type"] == "bert" else self._config["pad_token_id"] + 1
        self._position_embeddings = position_embeddings[first_position:] + type_embeddings[0]
        self._linear_layers: dict[tuple[str, ...], QuantizedLinear] = {}
        self._layer_norms: dict[str, tuple[Array, Array]] = {}
        # The first forward pass quantizes each linear layer, with its inputs as the calibration data.
        token_ids = spec.build_calibration_input()
        self._compute_states(token_ids.ravel(), lengths_to_offsets([token_ids.shape[1]] * len(token_ids)))

    def encode(self, sentences: Sequence[Sequence[str]], max_batch_tokens: int) -> Array:
        """Computes each word's vector as the mean of its subword tokens' states in the last layer.

        Args:
            sentences: The word forms of each sentence.
            max_batch_tokens: Ignored, because the batch size is fixed to fit the CPU cache.

        Returns:
            float32 `[word_count, hidden_size]`.
        """
        token_ids, word_ids, offsets = self._spec.build_windows(sentences)
        word_count = sum(map(len, sentences))
        # The extra row receives the tokens that belong to no word.
        sums = np.zeros((word_count + 1, self._spec.size), np.float32)
        for batch_offsets in _iter_batch_offsets(offsets):
            span = slice(batch_offsets[0], batch_offsets[-1])
            states = self._compute_states(token_ids[span], batch_offsets - batch_offsets[0])
            _scatter_add_rows(sums, word_ids[span], states)
        return np.divide(sums[:word_count], np.bincount(word_ids)[:word_count, None], dtype=np.float32)

    def _compute_states(self, token_ids: Array, offsets: Array) -> Array:
        """Returns float32 `[token_count, hidden_size]` for the windows that `offsets` delimits."""
        positions = compute_segment_positions(np.diff(offsets))
        states = self._apply_layer_norm(
            "embeddings", self._token_embeddings[token_ids], self._position_embeddings[positions]
        )
        for layer in (f"encoder.layer.{index}" for index in range(self._config["num_hidden_layers"])):
            qkv = self._apply_linear(
                states, *(f"{layer}.attention.self.{name}" for name in ("query", "key", "value"))
            )
            context = _compute_attention(qkv, offsets, self._config["num_attention_heads"])
            attention_output = self._apply_linear(context, f"{layer}.attention.output.dense")
            states = self._apply_layer_norm(f"{layer}.attention.output", attention_output, states)
            intermediate = self._apply_linear(states, f"{layer}.intermediate.dense")
            _apply_gelu(intermediate.ravel())
            states = self._apply_layer_norm(
                f"{layer}.output", self._apply_linear(intermediate, f"{layer}.output.dense"), states
            )
        return states

    def _apply_linear(self, inputs: Array, *layer_names: str) -> Array:
        """Applies the named layers as one fused product, and returns their concatenated outputs."""
        if layer_names not in self._linear_layers:
            weights, bias = (
                np.concatenate([self._weights[f"{name}.{parameter}"] for name in layer_names])
                for parameter in ("weight", "bias")
            )
            self._linear_layers[layer_names] = QuantizedLinear(weights, bias, calibration_inputs=inputs)
        return self._linear_layers[layer_names](inputs)

    def _apply_layer_norm(self, prefix: str, values: Array, residual: Array) -> Array:
        """Overwrites `values` with `LayerNorm(values + residual)`, and returns it."""
        if prefix not in self._layer_norms:
            self._layer_norms[prefix] = (
                self._weights[f"{prefix}.LayerNorm.weight"],
                self._weights[f"{prefix}.LayerNorm.bias"],
            )
        _add_and_normalize(
            values, residual, *self._layer_norms[prefix], np.float32(self._config["layer_norm_eps"])
        )
        return values


def _iter_batch_offsets(offsets: Array) -> Iterator[Array]:
    """Yields slices of the window `offsets` that each cover about `_BATCH_TOKEN_COUNT` tokens."""
    first_windows = np.searchsorted(offsets, np.arange(0, offsets[-1], _BATCH_TOKEN_COUNT))
    for start, stop in pairwise(sorted({*first_windows.tolist(), len(offsets) - 1})):
        yield offsets[start : stop + 1]


@jit_vectorize
def _scatter_add_rows(sums: Array, indices: Array, values: Array) -> None:
    """Adds `values[i]` to `sums[indices[i]]` for each row `i`."""
    for row in range(len(values)):
        target, source = sums[indices[row]], values[row]
        for channel in range(len(source)):
            target[channel] += source[channel]


@jit_vectorize
def _add_and_normalize(values: Array, residual: Array, gain: Array, bias: Array, epsilon: float) -> None:
    """Adds `residual` to `values` and applies layer normalization to each row, in place."""
    size = np.float32(len(gain))
    for row in range(len(values)):
        vector, residual_row, total, square_sum = values[row], residual[row], np.float32(0), np.float32(0)
        for channel in range(len(vector)):
            vector[channel] += residual_row[channel]
            total += vector[channel]
        mean = total / size
        for channel in range(len(vector)):
            square_sum += (vector[channel] - mean) * (vector[channel] - mean)
        inverse_std = np.float32(1) / np.sqrt(square_sum / size + epsilon)
        for channel in range(len(vector)):
            vector[channel] = (vector[channel] - mean) * inverse_std * gain[channel] + bias[channel]


@jit_vectorize
def _apply_gelu(values: Array) -> None:
    """Applies a polynomial approximation of GELU to the one-dimensional `values`, in place."""
    for index in range(len(values)):
        value, polynomial = values[index], np.float32(0)
        clamped = min(max(value * np.float32(0.25), np.float32(-1)), np.float32(1))
        for coefficient in _NORMAL_CDF_COEFFICIENTS:
            polynomial = polynomial * (clamped * clamped) + coefficient
        values[index] = value * (np.float32(0.5) + clamped * polynomial)


@jit_vectorize
def _compute_attention(qkv: Array, offsets: Array, head_count: int) -> Array:
    """Maps `[token_count, 3 * size]` to `[token_count, size]` by self-attention within each window."""
    size = qkv.shape[1] // 3
    head_size = size // head_count
    context, scale = np.zeros((len(qkv), size), np.float32), np.float32(head_size**-0.5)
    for window in range(len(offsets) - 1):
        start, length = offsets[window], offsets[window + 1] - offsets[window]
        scores, head_qkv = np.empty(length, np.float32), np.empty((3, length, head_size), np.float32)
        queries, keys, values = head_qkv[0], head_qkv[1], head_qkv[2]
        for head in range(head_count):
            for projection in range(3):
                for token in range(length):
                    source = qkv[start + token, projection * size + head * head_size :]
                    for channel in range(head_size):
                        head_qkv[projection, token, channel] = source[channel]
            for token in range(length):
                max_score = np.float32(-np.inf)
                for key_index in range(length):
                    score = np.float32(0)
                    for channel in range(head_size):
                        score += queries[token, channel] * keys[key_index, channel]
                    scores[key_index], max_score = score, max(max_score, score)
                total = np.float32(0)
                for key_index in range(length):
                    scores[key_index] = np.exp((scores[key_index] - max_score) * scale)
                    total += scores[key_index]
                head_context = context[start + token, head * head_size :]
                for key_index in range(length):
                    probability = scores[key_index] / total
                    for channel in range(head_size):
                        head_context[channel] += probability * values[key_index, channel]
    return context
