"""Checks the serialized graphs by parsing them with `onnx`."""

import numpy as np
import onnx
import pytest

from combo_beam.model.backends.int8.onnx_builder import OnnxGraphBuilder


@pytest.mark.parametrize(
    "dtype", ["float32", "float16", "float64", "uint8", "int8", "int32", "int64", "bool"]
)
def test_serialized_graph_matches_onnx_helper(dtype):
    builder = OnnxGraphBuilder()
    constant = np.arange(600).reshape(2, 300).T.astype(dtype)
    attributes = {"axis": -1, "epsilon": 0.5, "mode": "réflect", "perm": [0, 300, -2]}
    builder.add_input("values", constant)
    output = builder.add_node("Used", "values", constant, "", domain="custom", **attributes)
    builder.add_node("Unused", output, 1)

    parsed = onnx.load_from_string(builder.serialize_model([output])).graph
    element_type = onnx.helper.np_dtype_to_tensor_dtype(constant.dtype)
    assert list(parsed.input) == [onnx.helper.make_tensor_value_info("values", element_type, [None, None])]
    assert list(parsed.initializer) == [onnx.numpy_helper.from_array(constant, "constant0")]
    assert list(parsed.node) == [
        onnx.helper.make_node("Used", ["values", "constant0", ""], [output], domain="custom", **attributes)
    ]
    assert [value.name for value in parsed.output] == [output]
