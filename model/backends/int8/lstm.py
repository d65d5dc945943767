"""The BiLSTM in int8: one exact matrix product per time step of a batch, and a compiled LSTM cell.

It uses only floating-point operations that IEEE 754 specifies exactly, so every CPU gives the same states.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from combo_beam.corpus.arrays import Array
from combo_beam.corpus.sentence_batch import INT8_SCALE
from combo_beam.model.backends.int8.runtime import ZERO_POINT, Int8MatMul, quantize_weights
from combo_beam.model.jit import LazyJit

_LANE_COUNT = 16
"""Sizes are padded with zero weights to a multiple of this, so that vectorized loops have no remainder."""
_HALF = np.float32(0.5)
_FLOAT32_INT8_SCALE = np.float32(INT8_SCALE)
_ROUNDING_OFFSET = np.float32(ZERO_POINT + 0.5)
# Lambert's continued fraction for tanh, truncated at an error below 0.0001. It reaches 1 at `_TANH_LIMIT`.
_TANH_LIMIT = np.float32(4.97)
# These are the coefficients of its numerator P and denominator Q, by degree. They share the constant term.
_P0, _P2, _P4 = np.array([135_135, 17_325, 378], np.float32)
_Q2, _Q4, _Q6 = np.array([62_370, 3_150, 28], np.float32)


class Int8BiLstm:
    """The int8 equivalent of one `BiLstm` layer.

    Args:
        weights: The network's weights by name.
        prefix: The layer's name, such as "encoder.layers.0".
    """

    def __init__(self, weights: Mapping[str, Array], prefix: str) -> None:
        self._forward = _Int8Lstm(weights, f"{prefix}.ahead")
        self._backward = _Int8Lstm(weights, f"{prefix}.back")

    def __call__(self, inputs: Array, lengths: Array) -> Array:
        """Runs both directions over a time-major batch.

        Args:
            inputs: The quantized inputs, uint8 `[max_length, batch, input_size]`.
            lengths: The sentence lengths, int64 `[batch]`.

        Returns:
            The quantized hidden states, uint8 `[max_length, batch, 2 * hidden_size]`.
        """
        positions = np.arange(len(inputs))[:, None]
        reverse_positions = np.where(positions < lengths, lengths - 1 - positions, positions)
        reverse_indices = reverse_positions, np.arange(len(lengths))
        return np.concatenate(
            [self._forward(inputs), self._backward(inputs[reverse_indices])[reverse_indices]], -1
        )


class _Int8Lstm:
    """One direction. Its input and recurrent matrices are fused into one."""

    def __init__(self, weights: Mapping[str, Array], prefix: str) -> None:
        input_weights, recurrent_weights, input_bias, recurrent_bias = (
            weights[f"{prefix}.{name}_l0"].astype(np.float32)
            for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
        )
        input_size = input_weights.shape[1]
        self._hidden_size = recurrent_weights.shape[1]
        input_padding = -input_size % _LANE_COUNT
        hidden_padding = -self._hidden_size % _LANE_COUNT
        self._hidden_offset = input_size + input_padding

        def pad_gates(values: Array, column_padding: int = 0) -> Array:
            gates = values.reshape(4, self._hidden_size, -1)
            gates = np.pad(gates, [(0, 0), (0, hidden_padding), (0, column_padding)])
            return gates.reshape(-1, gates.shape[2])

        fused = np.hstack(
            [pad_gates(input_weights, input_padding), pad_gates(recurrent_weights, hidden_padding)]
        )
        quantized, scales = quantize_weights(fused.T)
        # The input, forget and output gates are halved here for `_approximate_sigmoid`.
        gate_factors = np.array([0.5, 0.5, 1, 0.5], np.float32).repeat(len(scales) // 4)
        self._matmul = Int8MatMul(quantized)
        self._scales = scales * gate_factors / _FLOAT32_INT8_SCALE
        self._bias = pad_gates(input_bias + recurrent_bias).ravel() * gate_factors
        self._corrections = self._matmul.column_sums * np.int32(ZERO_POINT)

    def __call__(self, inputs: Array) -> Array:
        max_length, batch_size, input_size = inputs.shape
        padded_hidden_size = len(self._bias) // 4
        # Each row holds the input of a time step, followed by the previous hidden state.
        rows = np.empty((max_length + 1, batch_size, self._hidden_offset + padded_hidden_size), np.uint8)
        rows[:-1, :, :input_size] = inputs
        rows[0, :, self._hidden_offset :] = ZERO_POINT
        cell_state = np.zeros((batch_size, padded_hidden_size), np.float32)
        for step in range(max_length):
            products = self._matmul(rows[step])
            _update_states(products, self._corrections, self._scales, self._bias, cell_state, rows[step + 1])
        return rows[1:, :, self._hidden_offset : self._hidden_offset + self._hidden_size]


def _approximate_tanh(value: Any) -> Any:
    value = np.minimum(np.maximum(value, -_TANH_LIMIT), _TANH_LIMIT)
    square = value * value
    numerator = ((square + _P4) * square + _P2) * square + _P0
    return value * numerator / (((_Q6 * square + _Q4) * square + _Q2) * square + _P0)


def _approximate_sigmoid(half_logit: Any) -> Any:
    """Returns `sigmoid(2 * half_logit)`."""
    return _HALF + _HALF * _approximate_tanh(half_logit)


def _apply_cell(
    input_gate: Any, forget_gate: Any, cell_candidate: Any, output_gate: Any, cell_state: Any
) -> tuple[Any, Any]:
    """Returns the next cell state, and the hidden state as a float that truncates to its uint8 value.

    The first four arguments are pre-activations. All may be scalars or arrays.
    """
    retained = _approximate_sigmoid(forget_gate) * cell_state
    cell_state = retained + _approximate_sigmoid(input_gate) * _approximate_tanh(cell_candidate)
    hidden_state = _approximate_sigmoid(output_gate) * _approximate_tanh(cell_state)
    return cell_state, hidden_state * _FLOAT32_INT8_SCALE + _ROUNDING_OFFSET


def _update_states_in_numpy(
    products: Array, corrections: Array, scales: Array, bias: Array, cell_state: Array, next_rows: Array
) -> None:
    gates = (products - corrections).astype(np.float32) * scales + bias
    input_gate, forget_gate, cell_candidate, output_gate = gates.reshape(len(gates), 4, -1).swapaxes(0, 1)
    cell_state[:], next_rows[:, -cell_state.shape[1] :] = _apply_cell(
        input_gate, forget_gate, cell_candidate, output_gate, cell_state
    )


@partial(
    LazyJit,
    max_interpreted_size=4_000_000,
    helpers=(_apply_cell, _approximate_sigmoid, _approximate_tanh),
    python_function=_update_states_in_numpy,
)
def _update_states(
    products: Array, corrections: Array, scales: Array, bias: Array, cell_state: Array, next_rows: Array
) -> None:
    """Updates `cell_state` in place, and writes the hidden states to the last columns of `next_rows`.

    `corrections` is the zero point's contribution to each column of the int32 `products`.
    """
    size, gates = cell_state.shape[1], np.empty(len(bias), np.float32)
    input_gate, forget_gate = gates[:size], gates[size:]
    cell_candidate, output_gate = gates[2 * size :], gates[3 * size :]
    for row in range(len(products)):
        sums, cell_row, hidden_row = (
            products[row],
            cell_state[row],
            next_rows[row, next_rows.shape[1] - size :],
        )
        for index in range(len(gates)):
            gates[index] = (
                np.float32(np.int32(sums[index] - corrections[index])) * scales[index] + bias[index]
            )
        for index in range(size):
            cell_row[index], hidden_value = _apply_cell(
                input_gate[index],
                forget_gate[index],
                cell_candidate[index],
                output_gate[index],
                cell_row[index],
            )
            hidden_row[index] = np.int32(hidden_value)
