"""Lowers a traced graph to an ONNX model with int8 matrix products."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from combo_beam.corpus.arrays import Array
from combo_beam.corpus.errors import UsageError
from combo_beam.corpus.sentence_batch import INT8_SCALE
from combo_beam.model.backends.int8.onnx_builder import (
    CONTRIB_OPERATOR_DOMAIN,
    OnnxGraphBuilder,
    get_element_type,
)
from combo_beam.model.backends.int8.runtime import ZERO_POINT, quantize_weights
from combo_beam.model.backends.traced_graph import TracedGraph

_ACTIVATION_SCALE = np.float32(1 / INT8_SCALE)


class OnnxLowering:
    """Builds the ONNX model of one stage. `_LOWERING_METHODS` has the method for each traced operation.

    Args:
        weights: The network's weights by name.
    """

    def __init__(self, weights: Mapping[str, Array]) -> None:
        self._weights = weights
        self._builder = OnnxGraphBuilder()
        self._add_node = self._builder.add_node
        self._quantized_names: set[str] = set()
        """The ONNX values that are already quantized to uint8."""

    def build_model(self, graph: TracedGraph, example_inputs: Sequence[Array]) -> bytes:
        """Lowers a stage.

        Args:
            graph: The traced stage.
            example_inputs: One array for each of `graph.inputs`, which determines its dtype and rank. An
                int8 input is dequantized. A uint8 input is quantized with `ZERO_POINT`, and is used as it is.

        Returns:
            The serialized `ModelProto`.

        Raises:
            UsageError: `graph` has an unknown operation.
        """
        onnx_names = {}
        for name, example in zip(graph.inputs, example_inputs, strict=True):
            self._builder.add_input(name, example)
            if example.dtype == np.int8:
                float_name = self._add_node("Cast", name, to=get_element_type(np.float32))
                onnx_names[name] = self._add_node("Mul", float_name, _ACTIVATION_SCALE)
            elif example.dtype == np.uint8:
                self._quantized_names.add(name)

        def resolve_names(argument: Any) -> Any:
            if isinstance(argument, list):
                return list(map(resolve_names, argument))
            return onnx_names.get(argument, argument)

        for node in graph.nodes:
            if node.operation not in _LOWERING_METHODS:
                raise UsageError(f"network.json has the unknown operation {node.operation!r}")
            onnx_names[node.output_name] = _LOWERING_METHODS[node.operation](
                self, *resolve_names(node.arguments)
            )
        return self._builder.serialize_model(resolve_names(graph.outputs))

    def _ensure_quantized(self, values: str) -> str:
        if values in self._quantized_names:
            return values
        return self._add_node("QuantizeLinear", values, _ACTIVATION_SCALE, ZERO_POINT)

    def _get_float32_weight(self, name: str) -> Array:
        return self._weights[name].astype(np.float32)

    def _add_int8_linear(self, layer: str, quantized: str) -> str:
        weights, scales = quantize_weights(self._get_float32_weight(f"{layer}.weight").T)
        bias = self._get_float32_weight(f"{layer}.bias")
        return self._add_node(
            "MatMulIntegerToFloat",
            quantized,
            weights,
            _ACTIVATION_SCALE,
            scales,
            ZERO_POINT,
            "",  # The weights have no zero point.
            bias,
            domain=CONTRIB_OPERATOR_DOMAIN,
        )

    def _lower_dense(self, layer: str, values: str) -> str:
        return self._add_int8_linear(layer, self._ensure_quantized(values))

    def _lower_dilated_conv(self, layer: str, inputs: str, windows: str) -> str:
        padded = self._add_node("Pad", self._ensure_quantized(inputs), [0, 0, 1, 0], ZERO_POINT)
        return self._add_int8_linear(
            layer, self._add_node("Flatten", self._add_node("Gather", padded, windows))
        )

    def _lower_linear(self, layer: str, values: str) -> str:
        product = self._add_node("MatMul", values, self._get_float32_weight(f"{layer}.weight").T)
        return self._add_node("Add", product, self._get_float32_weight(f"{layer}.bias"))

    def _lower_embedding(self, layer: str, indices: str) -> str:
        return self._add_node("Gather", self._get_float32_weight(f"{layer}.weight"), indices)

    def _lower_weights(self, name: str) -> str:
        return self._builder.add_constant(self._get_float32_weight(name))

    def _lower_gather_vectors(self, vectors: str, indices: str) -> str:
        gathered = self._add_node("Gather", self._add_node("Flatten", vectors, axis=-1), indices)
        if vectors in self._quantized_names:
            self._quantized_names.add(gathered)
        return gathered

    def _lower_quantize_activations(self, vectors: str) -> str:
        return self._add_node("QuantizeLinear", vectors, _ACTIVATION_SCALE, np.int8(0))

    def _lower_pair_scores(self, left: str, right: str) -> str:
        return self._add_node("MatMul", left, self._add_node("Transpose", right, perm=[0, 2, 1]))

    def _lower_matmul(self, left: str, right: str) -> str:
        return self._add_node("MatMul", left, right)

    def _lower_unflatten_groups(self, scores: str, group_count: int) -> str:
        return self._add_node("Reshape", scores, [0, 0, group_count, -1])

    def _lower_identity(self, values: str) -> str:
        return values

    def _lower_getitem(self, values: str, index: str | int) -> str:
        return self._add_node("Gather", values, index)

    def _lower_cat(self, tensors: list[str], axis: int) -> str:
        return self._add_node("Concat", *tensors, axis=axis)

    def _lower_add(self, left: str, right: str) -> str:
        return self._add_node("Add", left, right)

    def _lower_mul(self, left: str, right: str) -> str:
        return self._add_node("Mul", left, right)

    def _lower_tanh(self, values: str) -> str:
        return self._add_node("Tanh", values)

    def _lower_sigmoid(self, values: str) -> str:
        return self._add_node("Sigmoid", values)

    def _lower_relu(self, values: str) -> str:
        return self._add_node("Relu", values)

    def _lower_softmax(self, values: str, axis: int) -> str:
        return self._add_node("Softmax", values, axis=axis)

    def _lower_amax(self, values: str, axis: int) -> str:
        return self._add_node("ReduceMax", values, [axis], keepdims=0)

    def _lower_argmax(self, values: str, axis: int) -> str:
        return self._add_node("ArgMax", values, axis=axis, keepdims=0)


_LOWERING_METHODS: dict[str, Callable[..., str]] = {
    "dense": OnnxLowering._lower_dense,
    "dilated_conv": OnnxLowering._lower_dilated_conv,
    "linear": OnnxLowering._lower_linear,
    "embedding": OnnxLowering._lower_embedding,
    "weights": OnnxLowering._lower_weights,
    "take_words": OnnxLowering._lower_gather_vectors,
    "to_steps": OnnxLowering._lower_quantize_activations,
    "pair_scores": OnnxLowering._lower_pair_scores,
    "matmul": OnnxLowering._lower_matmul,
    "in_groups": OnnxLowering._lower_unflatten_groups,
    "identity": OnnxLowering._lower_identity,
    "getitem": OnnxLowering._lower_getitem,
    "cat": OnnxLowering._lower_cat,
    "add": OnnxLowering._lower_add,
    "mul": OnnxLowering._lower_mul,
    "tanh": OnnxLowering._lower_tanh,
    "sigmoid": OnnxLowering._lower_sigmoid,
    "relu": OnnxLowering._lower_relu,
    "softmax": OnnxLowering._lower_softmax,
    "amax": OnnxLowering._lower_amax,
    "argmax": OnnxLowering._lower_argmax,
}
"""The keys are the operation names that network.json stores."""
