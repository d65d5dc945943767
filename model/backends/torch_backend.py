"""Runs the network's stages in torch: in float16 on CUDA, and in float32 on a CPU."""

from typing import Any

import numpy as np
import torch

from combo_beam.corpus.arrays import Array
from combo_beam.corpus.sentence_batch import INT8_SCALE
from combo_beam.model.bundles.bundle import Bundle
from combo_beam.model.network.combo import ComboNetwork


def build_network(bundle: Bundle) -> ComboNetwork:
    """Returns the network of `bundle` with its weights loaded, in float32 on the CPU."""
    network = ComboNetwork(bundle)
    network.load_state_dict({name: torch.tensor(values) for name, values in bundle.weights.items()})
    return network


class TorchBackend:
    """A `Backend` whose stage outputs are tensors that stay on the device.

    Args:
        bundle: The model.
        device: A torch device name, such as "cpu" or "cuda:0".
    """

    oom_error_types: tuple[type[BaseException], ...] = (torch.OutOfMemoryError,)

    def __init__(self, bundle: Bundle, device: str) -> None:
        self._device = torch.device(device)
        on_gpu = self._device.type == "cuda"
        self.max_batch_words = 49_152 if on_gpu else 2_048
        self._dtype = torch.float16 if on_gpu else torch.float32
        self._network = build_network(bundle).to(self._device, self._dtype).eval()

    @torch.inference_mode()
    def run_stage(self, stage: str, *inputs: Any) -> tuple[Any, ...]:
        return getattr(self._network, stage).predict(*map(self._to_tensor, inputs))

    def fetch_output(self, output: Any) -> Array:
        return (output.float() if output.is_floating_point() else output).cpu().numpy()

    def _to_tensor(self, values: Any) -> torch.Tensor:
        if not isinstance(values, np.ndarray):
            return values
        tensor = torch.from_numpy(values).to(self._device)
        if values.dtype == np.int8:
            return tensor.to(self._dtype) / INT8_SCALE
        return tensor.to(self._dtype) if tensor.is_floating_point() else tensor
