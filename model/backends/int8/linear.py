"""An int8 linear layer for unbounded inputs, as in a transformer, with dynamic per-row quantization."""

import numpy as np

from combo_beam.corpus.arrays import Array
from combo_beam.model.backends.int8.avx2_gemm import (
    ACCUMULATION_LENGTH,
    MAX_INT16_SUM,
    Avx2Int8Gemm,
    should_use_avx2_kernel,
)
from combo_beam.model.backends.int8.runtime import Int8MatMul, quantize_weights
from combo_beam.model.jit import jit_vectorize

_QUANTIZED_RANGE = 254  # Rounding the zero point uses up one of uint8's 255 intervals.
# These bound the norm of a quantized accumulation group. They apply on every CPU, so results are identical.
_MAX_ROUNDING_NORM = 0.51 * ACCUMULATION_LENGTH**0.5
_MAX_WEIGHT_NORM = 150
_MAX_INPUT_NORM = MAX_INT16_SUM / _MAX_WEIGHT_NORM - _MAX_ROUNDING_NORM


class QuantizedLinear:
    """A linear layer with 7-bit weights and 8-bit activations.

    Args:
        weights: float32 `[output_size, input_size]`.
        bias: float32 `[output_size]`, or None for no bias.
        calibration_inputs: float32 `[row_count, input_size]`. If given, activation outliers are handled by
            SmoothQuant (Xiao et al. 2023) with alpha 0.5, after centering each input channel.
    """

    def __init__(
        self, weights: Array, bias: Array | None = None, calibration_inputs: Array | None = None
    ) -> None:
        self._input_means: Array = np.zeros(weights.shape[1], np.float32)
        self._smoothing_factors = np.ones_like(self._input_means)
        if calibration_inputs is not None:
            self._input_means = calibration_inputs.mean(0)
            input_stds = calibration_inputs.std(0)
            max_weights = np.abs(weights).max(0)
            self._smoothing_factors = np.sqrt(
                (max_weights + 1e-6) / np.maximum(input_stds, np.median(input_stds) + 1e-6)
            )
        smoothed = np.divide(weights, self._smoothing_factors, order="C")
        min_scales = _compute_max_group_norms(smoothed) / (_MAX_WEIGHT_NORM - _MAX_ROUNDING_NORM)
        quantized, self._weight_scales = quantize_weights(smoothed.T, min_scales)
        self._bias = weights @ self._input_means + (0 if bias is None else bias)
        self._gemm = (Avx2Int8Gemm if should_use_avx2_kernel() else OnnxInt8Gemm)(quantized)

    def __call__(self, inputs: Array) -> Array:
        """Maps float32 `inputs` of shape `[row_count, input_size]` to float32 `[row_count, output_size]`."""
        quantized, zero_points, row_scales = _quantize_rows(
            np.ascontiguousarray(inputs), self._input_means, self._smoothing_factors
        )
        products = np.ascontiguousarray(self._gemm(quantized, zero_points))
        _dequantize_in_place(products, row_scales, self._weight_scales, self._bias)
        return products.view(np.float32)


class OnnxInt8Gemm:
    """The equivalent of `Avx2Int8Gemm` for any CPU, with the same arguments and results."""

    def __init__(self, weights: Array) -> None:
        self._matmul = Int8MatMul(weights)

    def __call__(self, quantized: Array, zero_points: Array) -> Array:
        """Returns int32 `(quantized - zero_points[:, None]) @ weights`, for uint8 arguments."""
        products = self._matmul(quantized)
        _subtract_outer_product(products, zero_points, self._matmul.column_sums)
        return products


@jit_vectorize
def _subtract_outer_product(products: Array, zero_points: Array, column_sums: Array) -> None:
    for row in range(len(products)):
        product_row, zero_point = products[row], np.int32(zero_points[row])
        for channel in range(len(column_sums)):
            product_row[channel] -= zero_point * column_sums[channel]


@jit_vectorize
def _compute_max_group_norm(values: Array) -> float:
    """Returns the largest L2 norm among the groups of `ACCUMULATION_LENGTH` consecutive `values`."""
    max_square_sum = np.float32(0)
    for start in range(0, len(values), ACCUMULATION_LENGTH):
        group, square_sum = values[start : start + ACCUMULATION_LENGTH], np.float32(0)
        for channel in range(len(group)):
            square_sum += group[channel] * group[channel]
        max_square_sum = max(max_square_sum, square_sum)
    return np.sqrt(max_square_sum)


@jit_vectorize
def _compute_max_group_norms(rows: Array) -> Array:
    return np.array([_compute_max_group_norm(row) for row in rows])


@jit_vectorize
def _quantize_rows(inputs: Array, means: Array, smoothing_factors: Array) -> tuple[Array, Array, Array]:
    """Smooths and quantizes `inputs`. Returns the uint8 values, and each row's zero point and scale."""
    quantized, zero_points = np.empty(inputs.shape, np.uint8), np.empty(len(inputs), np.uint8)
    scales, smoothed = np.empty(len(inputs), np.float32), np.empty(len(means), np.float32)
    bits, extreme_bits = smoothed.view(np.int32), np.empty(2, np.int32)
    for row in range(len(inputs)):
        input_row, quantized_row = inputs[row], quantized[row]
        for channel in range(len(means)):
            smoothed[channel] = (input_row[channel] - means[channel]) * smoothing_factors[channel]
        # The floats are compared as integers, since the compiler does not vectorize float min and max.
        min_bits, max_bits = np.uint32(0x80000000), np.int32(0)
        for channel in range(len(means)):
            min_bits, max_bits = max(min_bits, np.uint32(bits[channel])), max(max_bits, bits[channel])
        extreme_bits[0], extreme_bits[1] = min_bits, max_bits
        low, high = extreme_bits.view(np.float32)
        scales[row] = max(
            (high - low) / _QUANTIZED_RANGE, _compute_max_group_norm(smoothed) / _MAX_INPUT_NORM, 1e-30
        )
        inverse_scale = np.float32(1) / scales[row]
        zero_points[row] = np.ceil(-low * inverse_scale)
        rounding_offset = np.float32(zero_points[row] + 0.5)
        for channel in range(len(means)):
            quantized_row[channel] = np.int32(smoothed[channel] * inverse_scale + rounding_offset)
    return quantized, zero_points, scales


@jit_vectorize
def _dequantize_in_place(products: Array, row_scales: Array, weight_scales: Array, bias: Array) -> None:
    """Overwrites the int32 `products` with the bit patterns of the float32 outputs."""
    outputs = np.empty(len(weight_scales), np.float32)
    bits = outputs.view(np.int32)
    for row in range(len(products)):
        product_row, scale = products[row], row_scales[row]
        for channel in range(len(weight_scales)):
            outputs[channel] = (
                np.float32(product_row[channel]) * scale * weight_scales[channel] + bias[channel]
            )
        for channel in range(len(weight_scales)):
            product_row[channel] = bits[channel]
