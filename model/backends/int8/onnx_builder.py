"""Assembles an ONNX model from nodes and constants.

It writes the protobuf messages of `onnx.proto` directly, since importing `onnx` would slow a short run.
"""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from combo_beam.corpus.arrays import Array

CONTRIB_OPERATOR_DOMAIN = "com.microsoft"

_ELEMENT_TYPES = {
    "float32": 1,
    "uint8": 2,
    "int8": 3,
    "int32": 6,
    "int64": 7,
    "bool": 9,
    "float16": 10,
    "float64": 11,
}
_ATTRIBUTE_FIELDS = {float: (2, 1), int: (3, 2), str: (4, 3), list: (8, 7)}
"""Maps each Python type to its field number in `AttributeProto` and its `AttributeType`."""


def get_element_type(dtype: Any) -> int:
    """Returns the ONNX `TensorProto.DataType` of the numpy `dtype`."""
    return _ELEMENT_TYPES[np.dtype(dtype).name]


class OnnxGraphBuilder:
    """Accumulates the inputs, constants and nodes of a graph. Values are identified by name."""

    def __init__(self) -> None:
        self._inputs: list[bytes] = []
        self._constants: dict[str, Array] = {}
        self._nodes: dict[str, tuple[list[str], bytes]] = {}
        """The input names and the `NodeProto` of each output name."""

    def add_input(self, name: str, example: Array) -> None:
        """Declares the input `name`, with the dtype and rank of `example` and dynamic dimensions."""
        tensor_type = {1: get_element_type(example.dtype), 2: {1: [{}] * example.ndim}}
        self._inputs.append(_encode_message({1: name, 2: {1: tensor_type}}))

    def add_constant(self, value: Any) -> str:
        """Adds `value`, converted to an array, as an initializer, and returns its name."""
        name = f"constant{len(self._constants)}"
        self._constants[name] = np.asarray(value)
        return name

    def add_node(
        self, operator: str, *inputs: Any, domain: str = "", **attributes: float | str | list[int]
    ) -> str:
        """Adds a node that has one output.

        Args:
            operator: The ONNX operator type.
            *inputs: The names of values, with "" for an omitted input. Any other object becomes a constant.
            domain: The operator's domain. The default is the standard one.
            **attributes: The operator's attributes.

        Returns:
            The name of the node's output.
        """
        input_names = [value if isinstance(value, str) else self.add_constant(value) for value in inputs]
        output = f"node{len(self._nodes)}"
        attribute_messages = []
        for name, value in attributes.items():
            field_number, attribute_type = _ATTRIBUTE_FIELDS[type(value)]
            attribute_messages.append({1: name, field_number: value, 20: attribute_type})
        self._nodes[output] = (
            input_names,
            _encode_message({1: input_names, 2: output, 4: operator, 5: attribute_messages, 7: domain}),
        )
        return output

    def serialize_model(self, outputs: Sequence[str]) -> bytes:
        """Returns the serialized `ModelProto` that computes the values named in `outputs`.

        Nodes that no output depends on are removed, because ONNX Runtime would still run them.
        """
        live_names = set(outputs)
        for output, (inputs, _) in reversed(self._nodes.items()):
            if output in live_names:
                live_names.update(inputs)
        nodes = [node for output, (_, node) in self._nodes.items() if output in live_names]
        tensors = [
            {1: list(array.shape), 2: get_element_type(array.dtype), 8: name, 9: array.tobytes()}
            for name, array in self._constants.items()
            if name in live_names
        ]
        graph = {1: nodes, 2: "stage", 5: tensors, 11: self._inputs, 12: [{1: name} for name in outputs]}
        ir_version = 9
        opsets = [{1: "", 2: 19}, {1: CONTRIB_OPERATOR_DOMAIN, 2: 1}]
        return _encode_message({1: ir_version, 7: graph, 8: opsets})


def _encode_message(fields: dict[int, Any]) -> bytes:
    """Encodes `fields`, keyed by field number. A list is a repeated field, and a dict a nested message."""
    chunks = []
    for field_number, values in fields.items():
        for value in values if isinstance(values, list) else [values]:
            if isinstance(value, int):
                chunks += [_encode_varint(field_number << 3), _encode_varint(value % 2**64)]
            elif isinstance(value, float):
                chunks += [_encode_varint(field_number << 3 | 5), struct.pack("<f", value)]
            else:
                data = _encode_message(value) if isinstance(value, dict) else value
                data = data.encode() if isinstance(data, str) else data
                chunks += [_encode_varint(field_number << 3 | 2), _encode_varint(len(data)), data]
    return b"".join(chunks)


def _encode_varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _encode_varint(value >> 7)
