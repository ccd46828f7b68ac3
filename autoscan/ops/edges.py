"""Data aimed at a node's own edges: its thresholds, from both sides, and exact ties."""

from collections.abc import Callable, Mapping
from typing import Any

import ml_dtypes
import numpy as np

from autoscan.programs.config import OpConfig
from autoscan.programs.data import Values
from autoscan.values import Array, is_float

Operands = list[Array | None]
# Where functions turn, whatever the attributes: ties, ends of domains, Relu6, HardSwish.
_COMMON = (0.0, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 3.5, 6.0, 20.0)
_FEW_ELEMENTS = 4  # an operand this small is a parameter, such as Clip's bounds


def _hard_sigmoid(attrs: Mapping[str, Any], _: Operands, rng: np.random.Generator) -> Array:
    alpha, beta = attrs.get("alpha", 0.2) or 1.0, attrs.get("beta", 0.5)
    return np.array([-beta / alpha, (1 - beta) / alpha])


def _quantize_linear(_: Mapping[str, Any], operands: Operands, rng: np.random.Generator) -> Array:
    """Half-way between two steps: near zero, and where 8 bits saturate."""
    steps = np.r_[-4:4, -4:4, -130:-126, 125:129, 253:257] + 0.5
    scales = np.asarray(operands[1], np.float64).ravel()
    return np.outer(rng.choice(scales, min(scales.size, 2)), steps).ravel()


_OWN_EDGES: dict[str, Callable[[Mapping[str, Any], Operands, np.random.Generator], Array]] = {
    "HardSigmoid": _hard_sigmoid,
    "QuantizeLinear": _quantize_linear,
}


def edges_of(op: OpConfig, operands: Operands, rng: np.random.Generator) -> Array:
    """The values of its data at which the node's rule changes."""
    if (own := _OWN_EDGES.get(op.type)) and all(each is not None for each in operands[:2]):
        return own(op.attrs, operands, rng)
    given = [value for value in op.attrs.values() if isinstance(value, float)]
    for operand in operands[1:]:
        if operand is not None and operand.size <= _FEW_ELEMENTS and operand.dtype.kind not in "OU":
            given += operand.astype(np.float64).ravel().tolist()
    given = [value for value in given if np.isfinite(value)]
    sizes = np.array([*_COMMON, *given * (len(_COMMON) // max(len(given), 1))])
    return np.concatenate([sizes, -sizes]) + 0.0  # no -0


def around(edges: Array, like: Array, values: Values, rng: np.random.Generator) -> Array:
    """As `like`, with each element on an edge or just beside one, as far as `values` allow."""
    on_edge = rng.permutation(np.resize(rng.permutation(edges), like.size)).reshape(like.shape)
    side = rng.choice([0, 0, -1, 1], like.shape)
    if is_float(like.dtype):
        info: Any = ml_dtypes.finfo(like.dtype)
        # Some steps away, and not subnormal, so that no rounding decides the side.
        step = 16 * float(info.eps) * np.maximum(np.abs(on_edge), 1 / 16)
        data = on_edge + side * step
    else:
        info = ml_dtypes.iinfo(like.dtype)
        data = np.rint(on_edge) + side
    # Clear of the type's limits, which float64 cannot hold exactly.
    low, high = (
        max(values.low, float(info.min), -(2.0**30)),
        min(values.high, float(info.max), 2.0**30),
    )
    fits = (low <= data) & (data <= high) & ((data != 0) | (not values.nonzero))
    return np.where(fits, np.where(fits, data, 0).astype(like.dtype), like)
