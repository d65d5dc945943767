"""ONNX Runtime sessions, weight quantization and integer matrix products for the int8 layers."""

import numpy as np
import onnxruntime

from combo_beam.corpus.arrays import Array
from combo_beam.model.backends.int8.onnx_builder import OnnxGraphBuilder

ZERO_POINT = np.uint8(128)
"""An activation `x` in [-1, 1] is quantized to the uint8 `ZERO_POINT + round(x * INT8_SCALE)`."""
# Without VNNI, x86 adds pairs of products in 16 bits. Seven-bit weights keep those sums from saturating.
_MAX_QUANTIZED_WEIGHT = 63


def open_session(serialized_model: bytes, use_memory_pool: bool) -> onnxruntime.InferenceSession:
    """Creates a single-threaded CPU session.

    Args:
        serialized_model: An ONNX `ModelProto`.
        use_memory_pool: Whether the session retains its buffers in an arena for the next run.

    Returns:
        The session.
    """
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.enable_mem_pattern = False  # It would cache an allocation plan for every input shape.
    options.enable_cpu_mem_arena = use_memory_pool
    return onnxruntime.InferenceSession(serialized_model, options, ["CPUExecutionProvider"])


def quantize_weights(weights: Array, min_scales: Array | float = 0.0) -> tuple[Array, Array]:
    """Quantizes a matrix symmetrically to 7 bits, with one scale per output channel.

    Args:
        weights: float32 `[input_size, output_size]`.
        min_scales: A lower bound on the scales, as a scalar or float32 `[output_size]`.

    Returns:
        The quantized weights (int8, same shape) and the scales (float32 `[output_size]`).
    """
    scales = np.maximum(np.maximum(np.abs(weights).max(0), 1e-8) / _MAX_QUANTIZED_WEIGHT, min_scales)
    return np.rint(weights / scales).astype(np.int8), scales


class Int8MatMul:
    """An exact integer product with a constant matrix, computed by ONNX Runtime.

    Args:
        weights: int8 `[input_size, output_size]`, of at most 7 bits.
    """

    def __init__(self, weights: Array) -> None:
        self.column_sums = weights.sum(0, dtype=np.int32)
        """int32 `[output_size]`. A zero point `z` adds `z * column_sums` to a row of the product."""
        builder = OnnxGraphBuilder()
        builder.add_input("quantized", np.empty((0, 0), np.uint8))
        self._output_names = [builder.add_node("MatMulInteger", "quantized", weights)]
        self._session = open_session(builder.serialize_model(self._output_names), use_memory_pool=False)

    def __call__(self, quantized: Array) -> Array:
        """Returns int32 `quantized @ weights`, for uint8 `quantized` of shape `[row_count, input_size]`."""
        return self._session.run(self._output_names, {"quantized": quantized})[0]
