"""Low-rank adaptation (LoRA) of a transformer's linear layers.

The stored weight names `adapter_down` and `adapter_up` are LoRA's matrices A (`[rank, input_size]`) and B
(`[output_size, rank]`).
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from combo_beam.corpus.arrays import Array
from combo_beam.model.embeddings.transformer_weights import LORA_A


def stack_lora_adapters(
    base_adapters: Mapping[str, Array], new_adapters: Mapping[str, Tensor]
) -> dict[str, Tensor]:
    """Concatenates two sets of LoRA adapters along the rank axis.

    Args:
        base_adapters: The base model's A and B matrices, by weight name.
        new_adapters: The newly trained A and B matrices, by weight name.

    Returns:
        Adapters whose weight update is the sum of both updates, and whose rank is the sum of both ranks.
    """
    stacked = {name: torch.tensor(values) for name, values in base_adapters.items()}
    for name, values in new_adapters.items():
        matrices = [stacked[name].to(values), values] if name in stacked else [values]
        stacked[name] = torch.cat(matrices, 0 if name.endswith(LORA_A) else 1)
    return stacked


def get_weight_matrix(layer: Any) -> Tensor:
    """Returns the weight of `layer`, an `nn.Linear` or `Conv1D`, as `[output_size, input_size]`."""
    return layer.weight if isinstance(layer, nn.Linear) else layer.weight.T


def apply_lora_adapter(layer: Any, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
    """Returns `output` plus the LoRA update of `layer` applied to `inputs[0]`. This is a forward hook."""
    return output + inputs[0] @ layer.adapter_down.T @ layer.adapter_up.T
