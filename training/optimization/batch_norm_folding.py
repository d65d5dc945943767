"""Batch normalization that exists only in training. It is folded into the layers' weights in a bundle.

Stacked tanh layers converge several times faster with it, and it costs nothing at inference.
"""

from collections.abc import Collection
from functools import partial

import torch
from torch import Tensor, nn

from combo_beam.model.network.layers import BiLstm, Dense, DilatedConv

_MIN_BATCH_ROWS = 32
_MOMENTUM = 0.05
_HIDDEN_LAYER_NAMES = ("hidden", "dependent", "head", "context")


class _BatchNorm(nn.BatchNorm1d):
    """Normalizes the last dimension. A batch with too few rows uses the running statistics."""

    def __init__(self, feature_count: int, initial_scale: float) -> None:
        super().__init__(feature_count, momentum=_MOMENTUM)
        nn.init.constant_(self.weight, initial_scale)

    def forward(self, inputs: Tensor) -> Tensor:
        rows = inputs.flatten(0, -2).float()
        return nn.functional.batch_norm(
            rows,
            self.running_mean,
            self.running_var,
            self.weight,
            self.bias,
            training=self.training and len(rows) >= _MIN_BATCH_ROWS,
            momentum=_MOMENTUM,
        ).view_as(inputs)

    def compute_scale_and_shift(self) -> tuple[Tensor, Tensor]:
        """Returns the affine transform that this layer applies in eval mode, as two float32 `[features]`."""
        assert self.running_mean is not None and self.running_var is not None
        scale = self.weight / (self.running_var + self.eps).sqrt()
        return scale, self.bias - scale * self.running_mean


class FoldableBatchNorms(nn.Module):
    """Adds batch normalization to a network through forward hooks. Eval mode freezes the statistics.

    Args:
        network: The network. The inputs of its LSTMs and the outputs of its other layers are normalized.
        layer_kinds: The layers to normalize: any of "lstm", "convolutions" and "heads".
    """

    def __init__(self, network: nn.Module, layer_kinds: Collection[str]) -> None:
        super().__init__()
        self._layer_names: list[str] = []
        self.each = nn.ModuleList()
        for name, layer in network.named_modules():
            if _get_layer_kind(name, layer) not in layer_kinds:
                continue
            if isinstance(layer, BiLstm):
                batch_norm = _BatchNorm(layer.ahead.input_size, initial_scale=0.5)
                layer.register_forward_pre_hook(partial(_normalize_input, batch_norm))
            else:
                batch_norm = _BatchNorm(layer.out_features, initial_scale=0.7)
                layer.register_forward_hook(partial(_normalize_output, batch_norm))
            self._layer_names.append(name)
            self.each.append(batch_norm)

    @torch.no_grad()
    def fold_into_weights(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """Returns a copy of the network's state dictionary `weights` with the normalization folded in."""
        weights = dict(weights)
        for name, batch_norm in zip(self._layer_names, self.each, strict=True):
            assert isinstance(batch_norm, _BatchNorm)
            scale, shift = batch_norm.compute_scale_and_shift()
            if f"{name}.weight" in weights:
                weights[f"{name}.weight"] = weights[f"{name}.weight"] * scale[:, None]
                weights[f"{name}.bias"] = weights[f"{name}.bias"] * scale + shift
                continue
            for direction in ("ahead", "back"):
                weight_key = f"{name}.{direction}.weight_ih_l0"
                bias_key = f"{name}.{direction}.bias_ih_l0"
                input_weights = weights[weight_key]
                weights[weight_key] = input_weights * scale
                weights[bias_key] = weights[bias_key] + input_weights @ shift
        return weights


def _get_layer_kind(name: str, layer: nn.Module) -> str | None:
    stage_name, _, relative_name = name.partition(".")
    if isinstance(layer, BiLstm):
        return "lstm"
    if isinstance(layer, DilatedConv) or relative_name == "spelling":
        return "convolutions"
    # The enhanced graph head gets too few and too heterogeneous words per batch for stable statistics.
    if isinstance(layer, Dense) and relative_name in _HIDDEN_LAYER_NAMES and stage_name != "deps":
        return "heads"
    return None


def _normalize_input(
    batch_norm: nn.Module, _layer: nn.Module, inputs: tuple[Tensor, Tensor]
) -> tuple[Tensor, Tensor]:
    return batch_norm(inputs[0]), inputs[1]


def _normalize_output(batch_norm: nn.Module, _layer: nn.Module, _inputs: object, output: Tensor) -> Tensor:
    return batch_norm(output)
