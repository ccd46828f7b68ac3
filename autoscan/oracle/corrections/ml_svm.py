"""SVMClassifier, as libsvm defines the models that it carries: one decision for each two classes.

`onnx.reference` builds the matrix of the probabilities' iteration wrongly from three classes on.
"""

from typing import Any

import numpy as np

from autoscan.oracle.corrections import convention, correction
from autoscan.oracle.corrections.ml_predictors import (
    ONE_SCORE,
    Attributes,
    Scores,
    labels_of,
    of_support_vectors,
    transform_of,
    transformed,
)
from autoscan.oracle.corrections.ml_trees import numbers
from autoscan.oracle.precision import real
from autoscan.values import Array

# libsvm's: the least probability of a pair, and where its iteration stops.
_LEAST, _TOLERANCE, _ROUNDS = 1e-7, 0.005, 100


def _pairs(attributes: Attributes) -> tuple[Array, ...]:
    return np.triu_indices(len(labels_of(attributes)), 1)


def decisions(x: Array, radius: Array, attributes: Attributes) -> Scores | None:
    """Positive for the first class of a pair. None without support vectors or with one class."""
    counts = attributes.get("vectors_per_class", ())
    if not sum(counts) or len(counts) < 2:
        return None
    owner = np.arange(len(counts)).repeat(counts)[:, None]
    coefficients = numbers(attributes, "coefficients").reshape(-1, len(owner)).T
    first, second = _pairs(attributes)
    weights = coefficients[:, second - 1] * (owner == first)
    weights += coefficients[:, first] * (owner == second)
    scores = of_support_vectors(np.atleast_2d(real(x)), np.atleast_2d(radius), weights, attributes)
    return scores.plus(numbers(attributes, "rho"))


def scores_from(decided: Array, attributes: Attributes, tolerance: float = 1.0) -> Array:
    """The probabilities, if the model has them. `tolerance` is a multiple of libsvm's."""
    if not attributes.get("prob_a"):
        return np.hstack([-decided, decided]) if decided.shape[1] == 1 else decided
    logits = decided * numbers(attributes, "prob_a") + numbers(attributes, "prob_b")
    chances = np.clip(1 / (1 + np.exp(logits)), _LEAST, 1 - _LEAST)
    count, (first, second) = len(labels_of(attributes)), _pairs(attributes)
    wins = np.zeros((len(decided), count, count))
    wins[:, first, second], wins[:, second, first] = chances, 1 - chances
    return _coupled(wins, tolerance * _TOLERANCE / count)


def _coupled(wins: Array, tolerance: float) -> Array:
    """The p of sum 1 that minimises pᵀQp, by coordinates: Wu, Lin and Weng's second method."""
    count = wins.shape[1]
    q = np.square(wins).sum(1)[:, None] * np.eye(count) - wins * wins.swapaxes(1, 2)
    p = np.full(wins.shape[:2], 1 / count)

    def gradient() -> Array:
        slopes = np.einsum("nij,nj->ni", q, p)
        return np.asarray(slopes - (slopes * p).sum(1, keepdims=True))

    for _ in range(max(_ROUNDS, count)):
        is_moving = np.abs(gradient()).max(1) >= tolerance
        if not is_moving.any():
            break
        for index in range(count):
            p[:, index] -= is_moving * gradient()[:, index] / q[:, index, index]
            p /= p.sum(1, keepdims=True)
    return np.where(np.isnan(q).any((1, 2))[:, None], np.nan, p)


@correction("ai.onnx.ml.SVMClassifier")
def classify(x: Array, *, attributes: Attributes) -> Any:
    if (found := decisions(x, np.zeros(x.shape), attributes)) is None:
        return NotImplemented
    labels = labels_of(attributes)
    winners = np.where(found.value > 0, *_pairs(attributes))
    votes = (winners[..., None] == np.arange(len(labels))).sum(1)
    scores = transformed(scores_from(found.value, attributes), transform_of(attributes))
    return labels[votes.argmax(1)], scores


@convention("ai.onnx.ml.SVMClassifier")
def no_formula(*, attributes: Attributes) -> str | None:
    if not sum(attributes.get("vectors_per_class", ())):
        return "what an SVMClassifier without support vectors gives"
    return ONE_SCORE if len(labels_of(attributes)) <= 2 and not attributes.get("prob_a") else None
