"""Conversions between types."""

from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

from autoscan.ops import NodeBuilder, spec
from autoscan.ops.elementwise import (
    ELEMENTWISE_LAYOUTS,
    STRING,
    drawn_dtype,
    drawn_values,
    every_magnitude,
    rare_dtypes,
)
from autoscan.ops.graph import DoesNotFit
from autoscan.ops.node import ORDINARY_DTYPES
from autoscan.programs.data import Shape, Values
from autoscan.values import Array, is_float

_FLOAT = np.dtype(np.float32)
_POWERS_OF_TWO = np.dtype(ml_dtypes.float8_e8m0fnu)
_WHOLE_LITERALS = ("0", "1", "7", "100", "42")
_FLOAT_LITERALS = ("3.14", "-0.5", "1000", "1e-5", "1E8", "-2.5e3", "0")
_RESERVED_LITERALS = ("INF", "+INF", "-INF", "NaN", "inf", "-Inf", "nan")


@spec("Cast", "CastLike", layouts=ELEMENTWISE_LAYOUTS)
def cast(node: NodeBuilder) -> Sequence[str] | None:
    source = drawn_dtype(node)
    target = _target(node, source)
    node.input("input", dtype=source, values=_castable(node, source, target))
    if node.has("to"):
        node.set("to", target)
    else:
        node.input("target_type", rank=(0, 2), max_elements=8, dtype=target)
    # For other types these are allowed, but have no effect.
    if "float8" in target.name or node.draw.chance(0.15):
        node.maybe("saturate", [1, 0], 1)
    if target == _POWERS_OF_TWO or node.draw.chance(0.15):
        node.maybe("round_mode", ["up", "down", "nearest"], "up")
    # The text of a number is open, so only the number that it reads back as can be checked.
    # The way back also reaches types that a backend computes with, but cannot hand over.
    if target == STRING or (target not in ORDINARY_DTYPES and node.draw.chance()):
        node.note("to a rare type and back")
        return [node.graph.op("Cast", node.finish()[0], to=source if target == STRING else _FLOAT)]
    return None


def _target(node: NodeBuilder, source: np.dtype[Any]) -> np.dtype[Any]:
    allowed = node.schema.outputs[0].dtypes
    ordinary = [dtype for dtype in ORDINARY_DTYPES if dtype in allowed]
    if source not in ORDINARY_DTYPES:
        narrow_float = is_float(source)
        return node.draw.one_of(
            [
                dtype
                for dtype in ordinary
                if is_float(dtype) or (not narrow_float and dtype.kind != "b")
            ]
        )
    # The spec gives no number of digits for a float, and no text for a bool.
    rare = [dtype for dtype in rare_dtypes(allowed) if dtype != STRING or source.kind in "iu"]
    if rare and node.is_free and node.draw.chance(0.25):
        return node.draw.one_of(rare)
    return node.draw.one_of(ordinary)


def _castable(node: NodeBuilder, source: np.dtype[Any], target: np.dtype[Any]) -> Values:
    """Values whose conversion is defined."""
    if source == STRING:
        return _among(_FLOAT_LITERALS + _RESERVED_LITERALS if is_float(target) else _WHOLE_LITERALS)
    if source == _POWERS_OF_TWO:
        return _among([2.0**exponent for exponent in range(-20, 21)])
    if source not in ORDINARY_DTYPES:
        return Values()
    if target == _POWERS_OF_TWO:
        return every_magnitude(source, signed=False) if is_float(source) else Values(low=1)
    if is_float(source) and not is_float(target) and target.kind != "b":
        return _within(node, source, target)
    narrows = is_float(source) and is_float(target) and _largest(target) < _largest(source)
    if narrows and node.is_free and node.draw.chance(0.3):
        node.note("values where the type overflows")
        return _around_overflow(source, target)
    return drawn_values(node)


def _largest(dtype: np.dtype[Any]) -> float:
    return float(ml_dtypes.finfo(dtype).max)


def _around_overflow(source: np.dtype[Any], target: np.dtype[Any]) -> Values:
    """Some round down to the largest value of `target`, and some lie beyond it."""
    step = float(ml_dtypes.finfo(target).eps)

    def sample(rng: np.random.Generator, shape: Shape) -> Array:
        sizes = _largest(target) * rng.uniform(1 - step, 1 + 2 * step, shape)
        return np.asarray(np.minimum(sizes, _largest(source)) * rng.choice([1, -1], shape))

    return Values(sampler=sample)


def _within(node: NodeBuilder, source: np.dtype[Any], target: np.dtype[Any]) -> Values:
    """Floats in the range of an integer type, even after they are rounded to `source`."""
    limits = ml_dtypes.iinfo(target)
    if limits.bits < 8:  # ONNX rounds to these in one place, and truncates in another
        return _among(range(limits.min, limits.max + 1))
    whole_range = node.draw.chance(0.4)
    node.note("floats from all of the integer type's range", whole_range)
    high = min(0.99 * limits.max, float(ml_dtypes.finfo(source).max)) if whole_range else 9
    return Values(low=-high if limits.min else 0, high=high, special=False)


def _among(options: Sequence[Any]) -> Values:
    return Values(sampler=lambda rng, shape: rng.choice(options, shape))


@spec("BitCast")
def bit_cast(node: NodeBuilder) -> None:
    source = drawn_dtype(node)
    allowed = node.schema.outputs[0].dtypes
    alike = [dtype for dtype in allowed if dtype.kind != "c" and _bits(dtype) == _bits(source)]
    if not (targets := alike if node.is_free else _ordinary(alike)):
        raise DoesNotFit(f"no ordinary type has the width of {source}")
    target = node.set("to", node.draw.one_of(targets))
    if target.kind == "b" and source.kind != "b":
        values = Values(low=0, high=1) if source.kind in "iu" else Values(fill="zeros")
    else:
        values = drawn_values(node) if source == node.dtype else Values()
    node.input("input", dtype=source, values=values)


def _ordinary(dtypes: Sequence[np.dtype[Any]]) -> list[np.dtype[Any]]:
    """Without bool, since only two of a byte's patterns are one."""
    return [dtype for dtype in dtypes if dtype in ORDINARY_DTYPES and dtype.kind != "b"]


def _bits(dtype: np.dtype[Any]) -> int:
    if dtype.kind == "b":
        return 8
    return int((ml_dtypes.finfo if is_float(dtype) else ml_dtypes.iinfo)(dtype).bits)
