"""The learning rate schedule that the parser and the NLI classifiers share."""


def compute_linear_schedule_factor(
    completed_fraction: float, warmup_fraction: float, initial_factor: float = 0.0
) -> float:
    """Computes the learning rate multiplier of a linear warm-up that is followed by a linear decay to 0.

    Args:
        completed_fraction: The fraction of the run that is complete.
        warmup_fraction: The fraction of the run after which the decay starts, strictly between 0 and 1.
        initial_factor: The multiplier at the start. A higher value reaches the peak sooner.

    Returns:
        The fraction of the peak learning rate, from 0 to 1.
    """
    warmup_factor = initial_factor + completed_fraction / warmup_fraction
    decay_factor = (1 - completed_fraction) / (1 - warmup_fraction)
    return max(min(warmup_factor, decay_factor, 1.0), 0.0)
