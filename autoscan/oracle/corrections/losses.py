"""Loss functions."""

import numpy as np

from autoscan.oracle.corrections import left_open
from autoscan.values import Array


@left_open("SoftmaxCrossEntropyLoss")
def infinite_score(scores: Array, *, reduction: str) -> tuple[Array, Array]:
    """Beside an infinite score, a probability is 0, or NaN if the maximum is subtracted first."""
    samples = np.asarray(np.isposinf(scores).any(axis=1))
    return np.asarray(samples if reduction == "none" else samples.any()), samples[:, None]
