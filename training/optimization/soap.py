"""One-sided SOAP (Vyas et al. 2024): Adam in the eigenbasis of each matrix's input-side gradient covariance.

The layers of a small network have strongly correlated inputs. Decorrelating them saves more time, through
fewer steps, than it costs.
"""

from typing import Any

import torch
from torch import Tensor

_COVARIANCE_DECAY = 0.95
_EPSILON = 1e-8
_WARMUP_STEPS = 20
_COVARIANCE_UPDATE_INTERVAL = 3
_BASIS_UPDATE_INTERVAL = 30


class Soap(torch.optim.Optimizer):
    """The one-sided SOAP optimizer with decoupled weight decay.

    Args:
        groups: The parameter groups. Each must have `weight_decay`, and its `lr` must be set before a step.
            A group with `rotate=True` may contain only matrices. The other groups get AdamW's update, except
            that epsilon is added before the bias correction.
        betas: The decay rates of the first and second moments.
    """

    def __init__(self, groups: list[dict[str, Any]], betas: tuple[float, float]) -> None:
        super().__init__(groups, {"lr": 0.0, "betas": betas, "rotate": False})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """Updates every parameter that has a gradient."""
        for group in self.param_groups:
            beta1, beta2 = group["betas"]
            for parameter in group["params"]:
                gradient = parameter.grad
                if gradient is None:
                    continue
                state = self.state[parameter]
                if not state:
                    state["step"] = torch.zeros(())
                    state["mean"] = torch.zeros_like(parameter)
                    state["square"] = torch.zeros_like(parameter)
                step_count = int(state["step"].add_(1))
                if group["rotate"]:
                    _update_basis(gradient, state, step_count)
                    gradient = gradient @ state["basis"]
                state["mean"].lerp_(gradient, 1 - beta1)
                state["square"].lerp_(gradient.square(), 1 - beta2)
                direction = state["mean"] / state["square"].sqrt().add_(_EPSILON)
                if group["rotate"]:
                    direction = direction @ state["basis"].T
                step_size = group["lr"] * (1 - beta2**step_count) ** 0.5 / (1 - beta1**step_count)
                parameter.mul_(1 - group["lr"] * group["weight_decay"])
                parameter.sub_(direction, alpha=step_size)


def _update_basis(gradient: Tensor, state: dict[str, Tensor], step_count: int) -> None:
    """Periodically recomputes the eigenbasis in `state`, and projects Adam's moments onto it."""
    if step_count == 1:
        state["basis"] = torch.eye(gradient.shape[1], device=gradient.device)
        state["covariance"] = torch.zeros_like(state["basis"])
    is_warmup = step_count < _WARMUP_STEPS
    if is_warmup or step_count % _COVARIANCE_UPDATE_INTERVAL == 0:
        state["covariance"].addmm_(gradient.T, gradient, beta=_COVARIANCE_DECAY)
    is_power_of_two = step_count.bit_count() == 1
    if step_count % _BASIS_UPDATE_INTERVAL == 0 or (is_warmup and is_power_of_two):
        covariance = state["covariance"] / (state["covariance"].trace() + 1e-30)
        covariance.diagonal().add_(1e-9)
        basis = torch.linalg.eigh(covariance).eigenvectors.contiguous()
        rotation = state["basis"].T @ basis
        state["basis"] = basis
        state["mean"] = state["mean"] @ rotation
        state["square"] = state["square"] @ rotation.square()
