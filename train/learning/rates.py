"""The learning rate over a run."""

_DECAY_SHARE = 0.7


def rate_factor(progress: float, step_share: float, warm_up_share: float = 0.05) -> float:
    """Of the peak rate: a short rise, a level stretch, and a straight fall to 0."""
    return max(min((progress + step_share) / warm_up_share, 1, (1 - progress) / _DECAY_SHARE), 0)
