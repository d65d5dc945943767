"""Runs the network's traced stages on a CPU, in int8, with ONNX Runtime.

All scales are static, so a sentence's result never depends on the other sentences in its batch.
"""

from functools import cached_property
from typing import Any

import numpy as np
import onnxruntime

from combo_beam.corpus.arrays import Array
from combo_beam.model.backends.int8.lowering import OnnxLowering
from combo_beam.model.backends.int8.lstm import Int8BiLstm
from combo_beam.model.backends.int8.runtime import ZERO_POINT, open_session
from combo_beam.model.bundles.bundle import Bundle


class Int8Backend:
    """A `Backend` that lowers each stage to ONNX on first use. The encoder runs as `Int8BiLstm` layers.

    Args:
        bundle: The model.
        use_memory_pool: Whether each stage's session retains its buffers for the next call.
    """

    max_batch_words = 2048  # A batch's activations should fit in the core's cache.
    oom_error_types: tuple[type[BaseException], ...] = ()

    def __init__(self, bundle: Bundle, use_memory_pool: bool) -> None:
        self._bundle = bundle
        self._use_memory_pool = use_memory_pool
        self._sessions: dict[str, onnxruntime.InferenceSession] = {}

    def run_stage(self, stage: str, *inputs: Any) -> tuple[Any, ...]:
        if stage == "encoder":
            return (self._run_encoder(*inputs),)
        graph = self._bundle.traced_graphs[stage]
        if stage not in self._sessions:
            serialized_model = OnnxLowering(self._bundle.weights).build_model(graph, inputs)
            self._sessions[stage] = open_session(serialized_model, self._use_memory_pool)
        return tuple(self._sessions[stage].run(None, dict(zip(graph.inputs, inputs, strict=True))))

    def fetch_output(self, output: Any) -> Array:
        return output

    def _run_encoder(self, features: Array, lengths: Array) -> Array:
        """Maps int8 `[batch, max_length, input_size]` to uint8 `[batch, max_length, state_size]`."""
        # Flipping the sign bit adds the zero point. The LSTM layers are time-major.
        quantized = (features.view(np.uint8) ^ ZERO_POINT).swapaxes(0, 1)
        for layer in self._lstm_layers:
            quantized = layer(quantized, lengths)
        return np.ascontiguousarray(quantized.swapaxes(0, 1))

    @cached_property
    def _lstm_layers(self) -> list[Int8BiLstm]:
        nodes = (node for node in self._bundle.traced_graphs["encoder"].nodes if node.operation == "bilstm")
        return [Int8BiLstm(self._bundle.weights, node.arguments[0]) for node in nodes]
