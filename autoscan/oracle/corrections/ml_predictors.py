"""The regressors and classifiers of ai.onnx.ml: scores, and then their `post_transform`.

`onnx.reference` ignores that attribute in TreeEnsemble and refuses it in the regressors. It also
gives NaN without intercepts, and loses the members of a set from the first 0 on.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from autoscan.oracle.corrections import convention, correction
from autoscan.oracle.corrections.ml_trees import (
    Forest,
    forest_of_ensemble,
    forest_of_lists,
    numbers,
)
from autoscan.oracle.errors import ReferenceFailure
from autoscan.oracle.precision import magnitude, real
from autoscan.values import Array

_TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
_KERNELS = ("LINEAR", "POLY", "RBF", "SIGMOID")
ONE_SCORE = "what a classifier with one score gives"
Attributes = dict[str, Any]


@dataclass(frozen=True)
class Scores:
    """A row for each sample. Each is a sum of `count` terms, whose sizes add up to `size`."""

    value: Array
    size: Array
    count: int
    carried: Array  # from the input's error; infinite where the score is open

    def plus(self, offsets: Array) -> "Scores":
        if not offsets.size:
            return self
        return replace(self, value=self.value + offsets, size=self.size + np.abs(offsets))

    def for_two_classes(self, total: float) -> "Scores":
        """One score is the second class's. The first class gets the rest of `total`."""
        value, size = np.hstack([total - self.value, self.value]), self.size + total
        return Scores(value, size.repeat(2, 1), self.count, self.carried.repeat(2, 1))


def _choice(attributes: Attributes, name: str, choices: tuple[str, ...], default: str) -> str:
    value = attributes.get(name, default)
    chosen = dict(enumerate(choices)).get(value, value)
    if chosen not in choices:
        raise ReferenceFailure(f"{name} cannot be {value!r}")
    return str(chosen)


def transform_of(attributes: Attributes) -> str:
    return _choice(attributes, "post_transform", _TRANSFORMS, "NONE")


def labels_of(attributes: Attributes) -> Array:
    if "classlabels_strings" in attributes:
        return np.array(attributes["classlabels_strings"], object)
    return np.array(attributes.get("classlabels_ints", attributes.get("classlabels_int64s", [])))


def _of_forest(
    forest: Forest, x: Array, radius: Array, width: int, attributes: Attributes
) -> Scores:
    rows, targets, weights, unsure = forest.votes(x, radius)
    aggregate = _choice(attributes, "aggregate_function", _AGGREGATES, "SUM")

    def gathered(fold: np.ufunc, terms: Any, start: float = 0.0) -> Array:
        total = np.full((len(x), width), start)
        fold.at(total, (rows, targets), terms)
        return total

    counts, trees = gathered(np.add, 1), len(forest.roots)
    if aggregate in ("MIN", "MAX"):
        fold, start = (np.minimum, np.inf) if aggregate == "MIN" else (np.maximum, -np.inf)
        value = np.where(counts > 0, gathered(fold, weights, start), 0.0)
        size, is_open = magnitude(value), counts == 0
    else:
        share = 1 / max(trees, 1) if aggregate == "AVERAGE" else 1
        value, size = (share * gathered(np.add, terms) for terms in (weights, np.abs(weights)))
        # The text does not say whether the trees that vote for other targets count.
        is_open = (aggregate == "AVERAGE") & (counts != trees)
    scores = Scores(value, size, trees, np.where(is_open | unsure[:, None], np.inf, 0.0))
    return scores.plus(numbers(attributes, "base_values"))


def _tree_ensemble(x: Array, radius: Array, attributes: Attributes) -> Scores:
    width = attributes.get("n_targets", 1)
    return _of_forest(forest_of_ensemble(attributes), x, radius, width, attributes)


def _tree_regressor(x: Array, radius: Array, attributes: Attributes) -> Scores:
    width = attributes.get("n_targets", 1)
    return _of_forest(forest_of_lists(attributes, "target"), x, radius, width, attributes)


def _has_one_score(attributes: Attributes) -> bool:
    return len(labels_of(attributes)) <= 2 and len(set(attributes.get("class_ids", ()))) < 2


def _tree_classifier(x: Array, radius: Array, attributes: Attributes) -> Scores | None:
    forest, width = forest_of_lists(attributes, "class"), len(labels_of(attributes))
    if not _has_one_score(attributes):
        return _of_forest(forest, x, radius, width, attributes)
    if width < 2 or numbers(attributes, "base_values").size > 1:
        return None
    forest = replace(forest, targets=np.zeros_like(forest.targets))
    # A random forest's leaves hold probabilities, and a boosted model's hold margins.
    is_probability = transform_of(attributes) in ("NONE", "PROBIT") and (forest.weights >= 0).all()
    return _of_forest(forest, x, radius, 1, attributes).for_two_classes(float(is_probability))


def _linear(x: Array, radius: Array, weights: Array, offsets: Array) -> Scores:
    sizes = np.abs(weights)
    return Scores(x @ weights, magnitude(x) @ sizes, len(weights), radius @ sizes).plus(offsets)


def _linear_regressor(x: Array, radius: Array, attributes: Attributes) -> Scores:
    weights = numbers(attributes, "coefficients").reshape(-1, x.shape[1]).T
    return _linear(x, radius, weights, numbers(attributes, "intercepts"))


def _linear_classifier(x: Array, radius: Array, attributes: Attributes) -> Scores | None:
    scores = _linear_regressor(x, radius, attributes)
    width, classes = scores.value.shape[1], len(labels_of(attributes))
    if (width, classes) == (1, 2):
        return scores.for_two_classes(0.0)
    return scores if width == classes > 1 else None


def _svm_regressor(x: Array, radius: Array, attributes: Attributes) -> Scores | None:
    if attributes["one_class"]:
        return None
    weights, rho = numbers(attributes, "coefficients")[:, None], numbers(attributes, "rho")[:1]
    if not attributes["n_supports"]:
        return _linear(x, radius, weights, rho)
    return of_support_vectors(x, radius, weights, attributes).plus(rho)


def of_support_vectors(x: Array, radius: Array, weights: Array, attributes: Attributes) -> Scores:
    """`weights` has a row for each support vector, and a column for each score."""
    vectors = numbers(attributes, "support_vectors").reshape(-1, x.shape[1])
    gamma, offset, degree = attributes.get("kernel_params", (0.0, 0.0, 0.0))
    kernel = _choice(attributes, "kernel_type", _KERNELS, "LINEAR")
    inner = _linear(x, radius, vectors.T, np.zeros(0))
    value, size, carried = inner.value, inner.size, inner.carried
    if kernel == "RBF":
        gaps = np.abs(x[:, None] - vectors)
        exponent = gamma * np.square(gaps).sum(-1)
        value = np.exp(-exponent)
        size = value * (1 + np.abs(exponent))
        carried = value * np.expm1(
            abs(gamma) * ((2 * gaps + radius[:, None]) * radius[:, None]).sum(-1)
        )
    elif kernel != "LINEAR":
        value, carried = gamma * value + offset, abs(gamma) * carried
        size = abs(gamma) * size + abs(offset)
        if kernel == "SIGMOID":
            value, size = np.tanh(value), size + 1
        else:
            carried = (np.abs(value) + carried) ** degree - np.abs(value) ** degree
            value, size = value**degree, max(degree, 1) * size**degree
    sizes, count = np.abs(weights), len(weights) + x.shape[1]
    return Scores(value @ weights, magnitude(size) @ sizes, count, carried @ sizes)


# None leaves a rare case, such as a single class, to `onnx.reference`.
SCORERS: dict[str, Callable[[Array, Array, Attributes], Scores | None]] = {
    "ai.onnx.ml.TreeEnsemble": _tree_ensemble,
    "ai.onnx.ml.TreeEnsembleRegressor": _tree_regressor,
    "ai.onnx.ml.TreeEnsembleClassifier": _tree_classifier,
    "ai.onnx.ml.LinearRegressor": _linear_regressor,
    "ai.onnx.ml.LinearClassifier": _linear_classifier,
    "ai.onnx.ml.SVMRegressor": _svm_regressor,
}


def scores_of(op_type: str, x: Array, radius: Array, attributes: Attributes) -> Scores | None:
    return SCORERS[op_type](np.atleast_2d(real(x)), np.atleast_2d(radius), attributes)


def transformed(scores: Array, transform: str) -> Array:
    import scipy.special  # slow to import

    if transform == "LOGISTIC":
        return np.asarray(scipy.special.expit(scores))
    if transform == "PROBIT":
        return np.asarray(scipy.special.ndtri(scores))
    if transform == "SOFTMAX_ZERO":  # a score of 0 takes no part
        scores = np.where(scores == 0, -np.inf, scores)
    return scores if transform == "NONE" else np.asarray(scipy.special.softmax(scores, 1))


@correction(*SCORERS)
def predict(x: Array, *, op_type: str, attributes: Attributes) -> Any:
    scores = scores_of(op_type, x, np.zeros(x.shape), attributes)
    if scores is None:
        return NotImplemented
    result = transformed(scores.value, transform_of(attributes))
    if op_type.endswith("Classifier"):
        return labels_of(attributes)[scores.value.argmax(1)], result
    return result


@convention("ai.onnx.ml.TreeEnsembleClassifier", "ai.onnx.ml.LinearClassifier")
def one_score(x: Array, *, op_type: str, attributes: Attributes) -> str | None:
    if "Tree" in op_type:
        is_one = _has_one_score(attributes)
    else:
        is_one = numbers(attributes, "coefficients").size == x.shape[-1]
    return ONE_SCORE if is_one else None


@convention("ai.onnx.ml.SVMRegressor")
def one_class(*, one_class: int) -> str | None:
    return "what a one-class SVM gives" if one_class else None
