"""Random operators give their mean here. `autoscan.oracle.bounds.chance` judges real samples."""

from typing import Any

import numpy as np

from autoscan.oracle.corrections import correction, left_open, undefined
from autoscan.values import Array


@correction("RandomUniform", "RandomNormal", "RandomUniformLike", "RandomNormalLike")
def mean_of_distribution(like: Array | None = None, *, attributes: dict[str, Any]) -> Array:
    mean = (
        attributes["mean"] if "mean" in attributes else (attributes["low"] + attributes["high"]) / 2
    )
    return np.full(attributes["shape"] if like is None else like.shape, mean)


@correction("Bernoulli")
def bernoulli(chances: Array) -> Array:
    return np.rint(chances)


@undefined("Bernoulli")
def probability_out_of_range(chances: Array) -> bool:
    return not ((chances >= 0) & (chances <= 1)).all()


@correction("Multinomial")
def multinomial(logits: Array, *, sample_size: int) -> Array:
    return logits.argmax(1, keepdims=True).repeat(sample_size, 1)


@undefined("Multinomial")
def logits_give_no_distribution(logits: Array) -> bool:
    return not np.isfinite(logits.max(1, initial=-np.inf)).all()


@correction("Dropout", since=7)
def dropout(x: Array) -> tuple[Array, Array]:
    return x, np.ones(x.shape, bool)


@left_open("Dropout", until=11)
def mask_outside_training() -> tuple[None, bool]:
    return None, True
