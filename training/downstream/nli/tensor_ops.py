"""Tensor operations that the pair encoders share."""

from collections.abc import Mapping

from torch import Tensor

from combo_beam.model.config import MASKED_LOGIT

PaddedText = Mapping[str, Tensor]
"""One text key of a `Batch`: each column as `[batch, length, ...]`, and `mask` (bool `[batch, length]`).

A pair encoder also gets `vectors`, the standardized vector columns as float32 `[batch, length, input_size]`.
"""


def gather_tokens(vectors: Tensor, indices: Tensor) -> Tensor:
    """Selects word vectors by their index within each example.

    Args:
        vectors: Float `[batch, length, size]`.
        indices: Int64 `[batch, index_count]`.

    Returns:
        Float `[batch, index_count, size]`.
    """
    return vectors.gather(1, indices[..., None].expand(-1, -1, vectors.shape[2]))


def masked_max(vectors: Tensor, mask: Tensor) -> Tensor:
    """Max-pools `vectors` (float `[batch, length, size]`) over `mask` (bool `[batch, length]`)."""
    return vectors.masked_fill(~mask[..., None], MASKED_LOGIT).amax(1)


def masked_sum(vectors: Tensor, mask: Tensor) -> Tensor:
    """Sums `vectors` (float `[batch, length, size]`) over `mask` (bool `[batch, length]`)."""
    return (vectors * mask[..., None]).sum(1)
