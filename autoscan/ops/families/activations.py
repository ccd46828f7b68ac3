"""Activations."""

import math

import numpy as np

from autoscan.ops import NodeBuilder, spec
from autoscan.ops.elementwise import ELEMENTWISE_LAYOUTS, drawn_values
from autoscan.programs.data import Values
from autoscan.values import is_float

_SLOPES = (1.0, 0.5, 0.1, 2.0, 0.0, -0.5, 3.0)
# Every float type holds these exactly, and the data has ties with them.
_THRESHOLDS = (1.0, 0.0, 0.5, 2.0, -1.0, 1.5)
_APPROXIMATIONS = ("none", "tanh")
_SETTINGS: dict[str, dict[str, tuple[float | str, ...]]] = {
    "Relu": {},
    "Sigmoid": {},
    "HardSwish": {},
    "Softplus": {},
    "Softsign": {},
    "Mish": {},
    "LeakyRelu": {"alpha": _SLOPES},
    "Elu": {"alpha": _SLOPES},
    "Celu": {"alpha": tuple(filter(None, _SLOPES))},
    "Selu": {"alpha": _SLOPES, "gamma": _SLOPES},
    "HardSigmoid": {"alpha": (*_SLOPES, 1 / 6), "beta": _SLOPES},
    "ThresholdedRelu": {"alpha": _THRESHOLDS},
    "Gelu": {"approximate": _APPROXIMATIONS},
    "Swish": {"alpha": _SLOPES},
    "GeGLU": {"approximate": _APPROXIMATIONS},
    "SwiGLU": {"alpha": _SLOPES},
}


@spec(*_SETTINGS, layouts=ELEMENTWISE_LAYOUTS)
def activation(node: NodeBuilder) -> None:
    first, *gated = node.schema.inputs
    x = node.input(first.name, values=drawn_values(node))
    for formal in gated:
        node.input(formal.name, x.shape)
    for name, options in _SETTINGS[node.schema.op].items():
        node.maybe(name, options, None)


@spec("PRelu", layouts=ELEMENTWISE_LAYOUTS)
def prelu(node: NodeBuilder) -> None:
    x = node.input("X", values=drawn_values(node))
    if x.rank > 1 and node.draw.chance(0.3):
        node.note("one slope per channel")
        shape = (x.shape[1], *[1] * (x.rank - 2))
    else:
        shape = node.draw.broadcastable(x.shape, both_ways=False)
    node.input("slope", shape)


@spec("Shrink", layouts=ELEMENTWISE_LAYOUTS)
def shrink(node: NodeBuilder) -> None:
    node.input("input", values=drawn_values(node))
    if is_float(node.dtype):
        node.maybe("lambd", _THRESHOLDS, 0.5)
        node.maybe("bias", _SLOPES, 0.0)
    else:
        # Only such a bias leaves every result a whole number within the type's range.
        lambd = node.maybe("lambd", [1.0, 0.0, 1.5, 5.0], 0.5)
        node.maybe("bias", range(int(lambd) + 2), 0)


@spec("Clip", layouts=ELEMENTWISE_LAYOUTS)
def clip(node: NodeBuilder) -> None:
    node.input("input", values=drawn_values(node))
    bounds: list[float] = [0, 6, 1, 2] if node.dtype.kind == "u" else [0, 6, 1, 2, -1, -3]
    if is_float(node.dtype):
        bounds += [0.5, -0.1, math.inf, -math.inf]
    else:
        limits = np.iinfo(node.dtype)
        bounds += [limits.min, limits.max - 1]
    low, high = sorted(node.draw.one_of(bounds) for _ in range(2))
    if node.version >= 13 and node.draw.chance(0.15):
        low, high = high, low
    given = [node.maybe("min", [low], None), node.maybe("max", [high], None)]
    if node.version < 11 and low == high and math.isinf(low):
        # It lies beyond the other's finite default, and only version 13 defines a min above max.
        given = [node.set("min", low), node.set("max", high)]
    node.note("min above max", None not in given and low > high)


@spec("Softmax", "LogSoftmax", "Hardmax")
def softmax(node: NodeBuilder) -> None:
    values = drawn_values(node)
    if values.sampler is None and node.draw.chance(0.1):
        node.note("all far from zero")
        values = Values(mean=node.draw.one_of([1000, -1000]), deviation=3)
    x = node.input("input", rank=(1, 5), values=values)
    axis = node.draw.integer(0, x.rank - 1)
    node.note("an axis before the last", axis < x.rank - 1)
    if node.version >= 11:
        axis = node.draw.signed(axis, x.rank)
    node.set_or_default("axis", axis, -1 if node.version >= 13 else 1)
