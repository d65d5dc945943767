"""Int8 forward and backward passes through a frozen transformer, for training LoRA adapters on a CPU."""

from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from combo_beam.model.backends.int8.linear import QuantizedLinear
from combo_beam.model.network.transformer import TransformerEncoder


def enable_int8_matmul(encoder: TransformerEncoder) -> None:
    """Makes the frozen linear layers of `encoder` multiply in int8, and calibrates them on a fixed input."""
    executor = ThreadPoolExecutor(torch.get_num_threads())
    for layer in encoder.model.modules():
        if isinstance(layer, nn.Linear):
            layer.forward = _FrozenLinear(layer, executor)  # type: ignore[method-assign, assignment]
    with torch.no_grad():
        encoder.model.eval()(input_ids=torch.as_tensor(encoder.transformer.build_calibration_input()))


class _FrozenLinear:
    """An int8 replacement for `nn.Linear.forward`. Its first input is the calibration sample."""

    def __init__(self, layer: nn.Linear, executor: ThreadPoolExecutor) -> None:
        self._weights = layer.weight.numpy()
        self._bias = None if layer.bias is None else layer.bias.numpy()
        self._executor = executor
        self._forward_linear: QuantizedLinear | None = None

    def __call__(self, inputs: Tensor) -> Tensor:
        if self._forward_linear is None:
            self._forward_linear = QuantizedLinear(self._weights, self._bias, inputs.flatten(0, -2).numpy())
        return _FrozenLinearFunction.apply(inputs, self)

    def compute_output(self, inputs: Tensor) -> Tensor:
        """Maps float `[..., in_features]` to float32 `[..., out_features]`."""
        assert self._forward_linear
        return self._apply_linear(self._forward_linear, inputs)

    def compute_input_gradient(self, output_gradient: Tensor) -> Tensor:
        """Maps float `[..., out_features]` to float32 `[..., in_features]`."""
        return self._apply_linear(self._backward_linear, output_gradient)

    @cached_property
    def _backward_linear(self) -> QuantizedLinear:
        return QuantizedLinear(self._weights.T)

    def _apply_linear(self, linear: QuantizedLinear, inputs: Tensor) -> Tensor:
        rows = inputs.detach().flatten(0, -2).float()
        chunks = [chunk.numpy() for chunk in rows.chunk(torch.get_num_threads())]
        if len(chunks) == 1:
            outputs = linear(chunks[0])
        else:
            outputs = np.concatenate(list(self._executor.map(linear, chunks)))
        return torch.from_numpy(outputs.reshape(*inputs.shape[:-1], -1))


class _FrozenLinearFunction(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, layer: _FrozenLinear) -> Tensor:
        context.layer = layer
        return layer.compute_output(inputs)

    @staticmethod
    def backward(context: Any, output_gradient: Tensor) -> tuple[Tensor, None]:
        return context.layer.compute_input_gradient(output_gradient), None
