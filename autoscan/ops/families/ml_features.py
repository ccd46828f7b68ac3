"""ai.onnx.ml: the operators that scale and clean features."""

import math

from autoscan.ops import NodeBuilder, spec
from autoscan.ops.families.ml_predictors import numbers_for, weights
from autoscan.values import is_float

_NO_DEFAULT = "The text gives it no default."


@spec("ai.onnx.ml.Scaler", omits={"offset left out": _NO_DEFAULT, "scale left out": _NO_DEFAULT})
def scaler(node: NodeBuilder) -> None:
    x, rng = node.input("X", rank=(1, 3)), numbers_for(node)
    is_per_feature = x.rank == 2 and 1 < x.shape[1] <= 513 and node.draw.chance(0.7)
    node.note("per feature", is_per_feature)
    for name in ("offset", "scale"):
        node.set(name, weights(rng, x.shape[1] if is_per_feature else 1, "NONE", 1))


@spec("ai.onnx.ml.Normalizer")
def normalizer(node: NodeBuilder) -> None:
    node.input("X", rank=(1, 2))
    node.maybe("norm", ("MAX", "L1", "L2"), "MAX")


@spec("ai.onnx.ml.Binarizer")
def binarizer(node: NodeBuilder) -> None:
    node.input("X")
    node.maybe("threshold", (0.0, 1.0, 0.5, -1.5), 0.0)


@spec("ai.onnx.ml.Imputer")
def imputer(node: NodeBuilder) -> None:
    x = node.input("X", rank=(1, 3))
    count = x.shape[-1] if 1 < x.shape[-1] <= 513 and node.draw.chance() else 1
    node.note("per feature", count > 1)
    kind = "float" if is_float(x.dtype) else "int64"
    node.set(f"imputed_value_{kind}s", list(range(10, 10 + count)))
    node.maybe(f"replaced_value_{kind}", (0, 1, -1, *[math.nan] * 2 * is_float(x.dtype)), 0)
