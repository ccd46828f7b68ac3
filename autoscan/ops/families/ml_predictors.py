"""ai.onnx.ml: the linear models and SVMRegressor, and what all predictors share."""

import numpy as np

from autoscan.ops import NodeBuilder, Tensor, spec
from autoscan.ops.registry import OWN_SIZES
from autoscan.programs.data import Values
from autoscan.values import Array, is_float

TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
_SHARES = Values(low=0, high=1)


def samples(node: NodeBuilder, values: Values | None = None) -> Tensor:
    """[N, F]. Kernels share out their work in one way for one row, and in others for many."""
    draw = node.draw
    rows = draw.one_of((1, 1, 2, 3, 5, 8, 17, 51, 129))
    node.note("one row", node.is_free and rows == 1)
    shape = (rows, draw.integer(1, 6)) if node.is_free else None
    # Kernels convert an integer to float32, and the text does not forbid it.
    exact = Values() if is_float(node.dtype) else Values(low=-(2**10), high=2**10)
    return node.input("X", shape, rank=2, min_size=1, values=values or exact)


def numbers_for(node: NodeBuilder) -> np.random.Generator:
    """Weights are attributes here. As for tensors, one draw seeds them all."""
    return np.random.default_rng(node.draw.integer(0, 2**16))


def weights(rng: np.random.Generator, count: int, transform: str, terms: int) -> list[float]:
    """For PROBIT, a sum of so many terms must be a probability."""
    drawn: Array = rng.uniform(0.05, 0.95, count) / terms
    drawn = drawn if transform == "PROBIT" else rng.standard_normal(count)
    return list(drawn.astype(np.float32).tolist())


def set_labels(node: NodeBuilder, formal: str, count: int) -> None:
    node.note("two classes", count == 2)
    if node.draw.chance(0.2):
        node.set("classlabels_strings", list("bacde"[:count]))
    elif node.draw.chance():
        node.note("labels other than the positions")
        node.set(formal, [7, -3, 20, 1, 0][:count])
    else:
        node.set(formal, list(range(count)))


def _linear(node: NodeBuilder, scores: int) -> None:
    transform, rng = node.maybe("post_transform", TRANSFORMS, "NONE"), numbers_for(node)
    features = samples(node, _SHARES if transform == "PROBIT" else None).shape[1]
    node.set("coefficients", weights(rng, scores * features, transform, features + 1))
    if node.draw.chance(0.8):
        node.set("intercepts", weights(rng, scores, transform, features + 1))


_COEFFICIENTS = {"coefficients left out": "There is no model without them."}


@spec("ai.onnx.ml.LinearRegressor", stays_small=OWN_SIZES, omits=_COEFFICIENTS)
def linear_regressor(node: NodeBuilder) -> None:
    _linear(node, node.set_or_default("targets", node.draw.integer(1, 4), 1))


@spec("ai.onnx.ml.LinearClassifier", stays_small=OWN_SIZES)
def linear_classifier(node: NodeBuilder) -> None:
    # Each class has a score: the text does not say what one score for two classes means.
    classes = node.draw.integer(2, 5)
    _linear(node, classes)
    set_labels(node, "classlabels_ints", classes)
    node.maybe("multi_class", (0, 1), 0)


@spec(
    "ai.onnx.ml.SVMRegressor",
    stays_small=OWN_SIZES,
    omits=_COEFFICIENTS | {"rho left out": "The text gives it no default."},
)
def svm_regressor(node: NodeBuilder) -> None:
    draw, rng = node.draw, numbers_for(node)
    transform = node.maybe("post_transform", TRANSFORMS[:3], "NONE")
    # On larger data a polynomial's score is so large that a transform hides every error.
    features = samples(node, None if transform == "NONE" else _SHARES).shape[1]
    supports = node.set_or_default("n_supports", draw.integer(0, 6), 0)
    node.set("coefficients", weights(rng, supports or features, transform, 1))
    node.set("rho", weights(rng, 1, transform, 1))
    node.maybe("one_class", (0,), 0)  # the text gives no formula for 1
    if supports:
        node.set("support_vectors", weights(rng, supports * features, transform, 1))
        node.maybe("kernel_type", ("LINEAR", "POLY", "RBF", "SIGMOID"), "LINEAR")
        parameters = [draw.one_of((0.5, 0.1)), draw.one_of((0.0, 1.0, -0.5)), draw.integer(1, 4)]
        node.set("kernel_params", parameters)
