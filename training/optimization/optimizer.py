"""Updates the weights, with a learning rate schedule, regularization and an exponential moving average."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from combo_beam.model.network.layers import DilatedConv
from combo_beam.training.checkpoint import TrainingProgress
from combo_beam.training.optimization.batch_norm_folding import FoldableBatchNorms
from combo_beam.training.optimization.schedule import compute_linear_schedule_factor
from combo_beam.training.optimization.soap import Soap
from combo_beam.training.recipe import Recipe

_WARMUP_FRACTION = 0.03
_INITIAL_LEARNING_RATE_FACTOR = 0.1
# The weights of a new class start far smaller than trained ones, and must converge in a short fine-tuning.
_RESIZED_LAYER_LEARNING_RATE_FACTOR = 15
LEARNING_RATE_HALVING_FRACTIONS = (0.6, 0.8)
"""The fractions of a run at which the plateau schedule halves the learning rate, if no plateau has yet."""


class TrainingOptimizer:
    """Performs the training steps of a network with AdamW or SOAP.

    Args:
        network: The network. Unless it is fine-tuned, batch normalization hooks are added to it.
        pretrained_parameters: The trainable parameters of the pretrained encoder or embedding table, by name.
        recipe: The hyperparameters.
        fine_tuning: Whether the network starts from a trained model.
        resized_layers: The output layers that have new classes, which get a higher learning rate.

    Attributes:
        torch_optimizer: The underlying optimizer, whose state belongs in a checkpoint.
    """

    def __init__(
        self,
        network: nn.Module,
        pretrained_parameters: Mapping[str, nn.Parameter],
        recipe: Recipe,
        fine_tuning: bool,
        resized_layers: Sequence[nn.Module],
    ) -> None:
        self._network = network
        self._recipe = recipe
        # New batch normalization would change the function that trained layers compute.
        self._batch_norms = FoldableBatchNorms(network, () if fine_tuning else recipe.normalised)
        # These keys are the prefixes of the tensor names in a checkpoint.
        modules = nn.ModuleDict({"network": network, "normalisers": self._batch_norms})
        modules.to(next(network.parameters()).device)
        self._parameters = dict(modules.named_parameters()) | dict(pretrained_parameters)
        groups = _build_parameter_groups(modules, pretrained_parameters, recipe, fine_tuning, resized_layers)
        self.torch_optimizer: torch.optim.Optimizer = (
            Soap(groups, recipe.betas)
            if recipe.optimiser == "soap"
            else torch.optim.AdamW(groups, betas=recipe.betas, fused=True)
        )
        l2_by_layer_type = {nn.LSTM: recipe.l2, DilatedConv: recipe.l2, nn.Embedding: recipe.embedding_l2}
        self._l2_penalties = [
            (parameter, l2_by_layer_type[type(layer)])
            for layer in network.modules()
            if l2_by_layer_type.get(type(layer))
            for parameter in layer.parameters()
        ]
        self._averages: dict[str, Tensor] = {}
        if recipe.averaging:
            self._averages = {
                name: parameter.detach().clone() for name, parameter in self._parameters.items()
            }

    def get_checkpoint_tensors(self) -> dict[str, Tensor]:
        """Returns the parameters, their moving averages and the batch statistics by name, without copying."""
        averages = {f"average/{name}": average for name, average in self._averages.items()}
        return {**self._parameters, **averages, **dict(self._batch_norms.named_buffers())}

    def get_network_weights(self) -> dict[str, Tensor]:
        """Returns the network's state dictionary with the batch normalization folded in."""
        return self._batch_norms.fold_into_weights(self._network.state_dict())

    def step(
        self, compute_loss: Callable[[], Tensor], progress: TrainingProgress, completed_fraction: float
    ) -> None:
        """Performs one training step.

        Args:
            compute_loss: Runs the forward pass and returns the scalar loss.
            progress: The counts of the steps and plateaus so far.
            completed_fraction: The fraction of the run that is complete.
        """
        learning_rate_factor = self._compute_learning_rate_factor(progress, completed_fraction)
        # Batch statistics vary with sentence length, so a run ends with the frozen inference statistics.
        self._batch_norms.train(completed_fraction < _WARMUP_FRACTION or learning_rate_factor > 0.5)
        self.torch_optimizer.zero_grad()
        compute_loss().backward()
        with torch.no_grad():
            for parameter, coefficient in self._l2_penalties:
                if parameter.grad is not None:
                    parameter.grad.add_(parameter, alpha=2 * coefficient)
            nn.utils.clip_grad_norm_(self._parameters.values(), self._recipe.gradient_clip, foreach=True)
            for group in self.torch_optimizer.param_groups:
                group["lr"] = group["peak"] * learning_rate_factor
            self.torch_optimizer.step()
            # The average decays faster in the first steps, so that the initial weights do not dominate it.
            update_weight = max(1 - self._recipe.averaging, 9 / (progress.step_count + 10))
            for name, average in self._averages.items():
                average.lerp_(self._parameters[name], update_weight)

    def _compute_learning_rate_factor(self, progress: TrainingProgress, completed_fraction: float) -> float:
        if self._recipe.schedule == "plateau":
            min_halvings = sum(completed_fraction >= fraction for fraction in LEARNING_RATE_HALVING_FRACTIONS)
            return 0.5 ** max(progress.plateau_count, min_halvings)
        return compute_linear_schedule_factor(
            completed_fraction, _WARMUP_FRACTION, initial_factor=_INITIAL_LEARNING_RATE_FACTOR
        )

    @contextmanager
    def use_averaged_weights(self) -> Iterator[None]:
        """Replaces the parameters with their moving averages, if there are any, inside the context."""
        self._swap_parameters_and_averages()
        try:
            yield
        finally:
            self._swap_parameters_and_averages()

    def _swap_parameters_and_averages(self) -> None:
        for name, average in self._averages.items():
            parameter = self._parameters[name].detach()
            parameter_copy = parameter.clone()
            parameter.copy_(average)
            average.copy_(parameter_copy)


def _build_parameter_groups(
    modules: nn.Module,
    pretrained_parameters: Mapping[str, nn.Parameter],
    recipe: Recipe,
    fine_tuning: bool,
    resized_layers: Sequence[nn.Module],
) -> list[dict[str, Any]]:
    """Returns groups with a peak learning rate in `peak`. A checkpoint depends on their order."""
    high_lr_parameters = [parameter for layer in resized_layers for parameter in layer.parameters()]
    high_lr_ids = set(map(id, high_lr_parameters))
    parameters = [parameter for parameter in modules.parameters() if id(parameter) not in high_lr_ids]
    table_ids = {id(layer.weight) for layer in modules.modules() if isinstance(layer, nn.Embedding)}
    matrices = [
        parameter for parameter in parameters if parameter.ndim > 1 and id(parameter) not in table_ids
    ]
    tables = [parameter for parameter in parameters if id(parameter) in table_ids]
    vectors = [parameter for parameter in parameters if parameter.ndim == 1]
    learning_rate = recipe.learning_rate * (recipe.fine_tuning_factor if fine_tuning else 1)
    return [
        {"params": matrices, "peak": learning_rate, "weight_decay": recipe.weight_decay, "rotate": True},
        {"params": tables, "peak": learning_rate, "weight_decay": recipe.weight_decay},
        {"params": vectors, "peak": learning_rate, "weight_decay": 0},
        {
            "params": list(pretrained_parameters.values()),
            "peak": recipe.vectors.effective_learning_rate,
            "weight_decay": 0,
        },
        *(
            {
                "params": [parameter],
                "peak": learning_rate * _RESIZED_LAYER_LEARNING_RATE_FACTOR,
                "weight_decay": 0,
                "rotate": parameter.ndim > 1,
            }
            for parameter in high_lr_parameters
        ),
    ]
