"""Random operators give one fixed sample. `autoscan.oracle.bounds.chance` judges any other."""

import numpy as np

from autoscan.oracle.corrections import Undefined, correction, left_open, undefined
from autoscan.values import Array


def _random() -> np.random.Generator:
    return np.random.default_rng(0)


@correction("RandomUniform", "RandomUniformLike")
def uniform(like: Array | None = None, *, low: float, high: float, shape: list[int]) -> Array:
    return low + (high - low) * _random().random(shape if like is None else like.shape)


@correction("RandomNormal", "RandomNormalLike")
def normal(like: Array | None = None, *, mean: float, scale: float, shape: list[int]) -> Array:
    return mean + scale * _random().standard_normal(shape if like is None else like.shape)


@correction("Bernoulli")
def bernoulli(chances: Array) -> Array:
    return _random().random(chances.shape) < chances


@undefined("Bernoulli")
def probability_out_of_range(chances: Array) -> bool:
    return not ((chances >= 0) & (chances <= 1)).all()


@correction("Multinomial")
def multinomial(logits: Array, *, sample_size: int) -> Array:
    ends = np.exp(logits - logits.max(1, keepdims=True)).cumsum(1)
    points = _random().random((len(logits), sample_size, 1)) * ends[:, None, -1:]
    return (ends[:, None, :] <= points).sum(2)


@undefined("Multinomial")
def logits_give_no_distribution(logits: Array) -> bool:
    return not np.isfinite(logits.max(1, initial=-np.inf)).all()


@correction("Dropout", since=7)
def dropout(
    x: Array, ratio: Array | None = None, training: Array | None = None
) -> tuple[Array, Array]:
    if training is None or not training.item():
        return x, np.ones(x.shape, bool)
    dropped = 0.5 if ratio is None else float(ratio.item())
    if not 0 <= dropped < 1:
        raise Undefined("the ratio is not in [0, 1)")
    mask = _random().random(x.shape) >= dropped
    return np.where(mask, x / (1 - dropped), 0.0), np.asarray(mask)


@left_open("Dropout", until=11)
def mask_outside_training() -> tuple[None, bool]:
    return None, True
