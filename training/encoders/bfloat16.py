"""Training in bfloat16 on CPUs with native support, where it is faster than both float32 and int8."""

from functools import partial

import torch
from torch import nn

from combo_beam.model.network.transformer import TransformerEncoder


def supports_bfloat16(device: torch.device) -> bool:
    """Returns whether `device` is a CPU with the AVX-512 BF16 instructions."""
    return device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)


def enable_bfloat16_matmul(encoder: TransformerEncoder) -> None:
    """Makes the frozen linear layers of `encoder` use bfloat16 copies of their weights.

    Autocast alone would convert the weights again for every batch.
    """
    for layer in encoder.model.modules():
        if isinstance(layer, nn.Linear):
            forward = partial(nn.functional.linear, weight=layer.weight.bfloat16(), bias=layer.bias)
            layer.forward = forward  # type: ignore[method-assign]
    # The fused attention kernel is several times slower in bfloat16.
    encoder.model.set_attn_implementation("eager")  # type: ignore[operator]
