"""The layers that the CPU backend runs in int8. Their inputs lie in [-1, 1], so one static scale suffices."""

import warnings

import torch
from torch import Tensor, nn
from torch.nn import functional

from combo_beam.corpus.sentence_batch import INT8_SCALE


class Dense(nn.Linear):
    """A linear layer whose inputs lie in [-1, 1]."""


class DilatedConv(nn.Linear):
    """A convolution of width 3 over sequences that are concatenated without padding.

    Args:
        input_size: The number of input channels.
        output_size: The number of output channels.
    """

    def __init__(self, input_size: int, output_size: int) -> None:
        super().__init__(3 * input_size, output_size)
        self.weight.detach().mul_(6**0.5)  # This gives He initialization, for the ReLU that follows.

    def forward(self, inputs: Tensor, windows: Tensor) -> Tensor:  # type: ignore[override]
        """Applies the convolution.

        Args:
            inputs: float `[total_length, input_size]`.
            windows: int64 `[total_length, 3]`, one layer of `build_convolution_windows`. The index
                `total_length` selects a zero vector.

        Returns:
            float `[total_length, output_size]`.
        """
        return super().forward(functional.embedding(windows, functional.pad(inputs, (0, 0, 0, 1))).flatten(1))


class BiLstm(nn.Module):
    """One BiLSTM layer. Each sentence is reversed within its length, so padding never affects a word's state.

    Args:
        input_size: The size of an input vector.
        hidden_size: The size of each direction's hidden state.
        recurrent_dropout: The dropout rate of the recurrent matrices.
        variational: Whether to drop whole columns of those matrices instead of single weights.

    Attributes:
        ahead: The forward LSTM.
        back: The backward LSTM.
    """

    def __init__(
        self, input_size: int, hidden_size: int, recurrent_dropout: float, variational: bool
    ) -> None:
        super().__init__()
        self.ahead = nn.LSTM(input_size, hidden_size, batch_first=True)
        self.back = nn.LSTM(input_size, hidden_size, batch_first=True)
        # Dropping a column drops that hidden unit at every time step, and still allows the fused kernel.
        self.drop_recurrent = (
            SharedDropout(recurrent_dropout, axis=0) if variational else nn.Dropout(recurrent_dropout)
        )
        for lstm in (self.ahead, self.back):
            input_weights, recurrent_weights, input_bias, recurrent_bias = lstm.parameters()
            for gate_weights in (*input_weights.chunk(4), *recurrent_weights.chunk(4)):
                nn.init.orthogonal_(gate_weights.detach())
            nn.init.zeros_(input_bias)
            nn.init.zeros_(recurrent_bias)
            # Input and output gates of 0.5 would scale the signal by 0.25 in each layer.
            cell_candidate_weights = input_weights.detach().chunk(4)[2]
            cell_candidate_weights.mul_(2)
            output_gate_bias = input_bias.detach().chunk(4)[3]
            output_gate_bias.fill_(1)

    def forward(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        """Runs both directions.

        Args:
            inputs: float `[batch, max_length, input_size]`.
            lengths: The sentence lengths, int64 `[batch]`.

        Returns:
            float `[batch, max_length, 2 * hidden_size]`, with the forward states first.
        """
        positions = torch.arange(inputs.shape[1], device=inputs.device)
        row_offsets = torch.arange(len(inputs), device=inputs.device)[:, None] * inputs.shape[1]
        reverse_indices = row_offsets + torch.where(
            positions < lengths[:, None], lengths[:, None] - 1 - positions, positions
        )
        reversed_states = self._run_lstm(self.back, gather_vectors(inputs, reverse_indices))
        backward_states = gather_vectors(reversed_states, reverse_indices)
        return torch.cat([self._run_lstm(self.ahead, inputs), backward_states], -1)

    def _run_lstm(self, lstm: nn.LSTM, inputs: Tensor) -> Tensor:
        if not self.training:
            return lstm(inputs)[0]
        input_weights, recurrent_weights, *biases = lstm.parameters()
        parameters = [input_weights, self.drop_recurrent(recurrent_weights), *biases]
        initial_state = inputs.new_zeros(1, len(inputs), lstm.hidden_size)
        with warnings.catch_warnings(action="ignore"):  # cuDNN warns that it must copy the new weights.
            return torch.lstm(
                inputs,
                (initial_state, initial_state),
                parameters,
                has_biases=True,
                num_layers=1,
                dropout=0.0,
                train=True,
                bidirectional=False,
                batch_first=True,
            )[0]


class SharedDropout(nn.Dropout):
    """Dropout whose mask is shared along one axis.

    Args:
        rate: The dropout probability.
        axis: The shared axis. For `[batch, max_length, size]`, 1 drops a channel in a whole sentence, and
            -1 drops whole vectors.
    """

    def __init__(self, rate: float, axis: int) -> None:
        super().__init__(rate)
        self.axis = axis

    def forward(self, values: Tensor) -> Tensor:
        if not self.training:
            return values
        return values * super().forward(torch.ones_like(values.narrow(self.axis, 0, 1)))


def gather_vectors(vectors: Tensor, indices: Tensor) -> Tensor:
    """Selects vectors by flat index.

    Args:
        vectors: float `[..., size]`.
        indices: An integer tensor of any shape, which indexes the flattened leading axes of `vectors`.

    Returns:
        float `[*indices.shape, size]`.
    """
    return functional.embedding(indices, vectors.flatten(0, -2))


def quantize_activations(vectors: Tensor) -> Tensor:
    """Returns int8 `round(vectors * INT8_SCALE)`, for float `vectors` in [-1, 1] of any shape."""
    return (vectors.float() * INT8_SCALE).round().to(torch.int8)


def compute_pair_scores(left: Tensor, right: Tensor) -> Tensor:
    """Computes the dot products of all pairs in each sentence, in float32 because they decide near-ties.

    Args:
        left: float `[batch, left_count, size]`.
        right: float `[batch, right_count, size]`.

    Returns:
        float32 `[batch, left_count, right_count]`.
    """
    return left.float() @ right.float().transpose(1, 2)


def unflatten_groups(logits: Tensor, group_count: int) -> Tensor:
    """Reshapes float `logits`, `[batch, max_length, size]`, to `[batch, max_length, group_count, -1]`."""
    return logits.unflatten(-1, (group_count, -1))


TRACER_LEAF_FUNCTIONS = (gather_vectors, quantize_activations, compute_pair_scores, unflatten_groups)
"""The functions that the tracer records as single nodes."""
