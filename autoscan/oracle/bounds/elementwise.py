"""Elementwise operators: what their operands' errors become, and what they add themselves."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from autoscan.oracle.bounds.call import Call, rule
from autoscan.oracle.estimate import Estimate
from autoscan.oracle.precision import FLOAT32, distance, is_real, magnitude, real
from autoscan.values import Array


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# The result is one of the operands or a whole number, so nothing is rounded.
_EXACT = _names(
    """Abs Neg Sign Ceil Floor Round Relu Max Min Where Clip ThresholdedRelu IsNaN IsInf Not And Or
    Xor Equal Less LessOrEqual Greater GreaterOrEqual BitShift BitwiseAnd BitwiseOr BitwiseXor
    BitwiseNot"""
)
# IEEE 754 rounds these once, and not at all where the result fits.
_ROUNDED_ONCE = _names("Add Sub Mul PRelu")
_KEEP_SIGNED_ZEROS = _names("Abs Neg Ceil Floor Mul Div Reciprocal Sqrt Where")
_COMPARISONS = _names("Equal Less LessOrEqual Greater GreaterOrEqual")
_POLE_AT_ZERO = {"Div": 1, "Reciprocal": 0, "Pow": 0}
_ATTRIBUTE_THRESHOLDS = {"ThresholdedRelu": "alpha", "Shrink": "lambd"}


def _result(call: Call, x: Array, y: Array) -> Any:
    return y


def _one(call: Call, x: Array, y: Array) -> Any:
    return y + 0.25


def _exponent(call: Call, x: Array, y: Array) -> Any:
    return y * (1 + magnitude(np.log(y)) / 4)


def _gate(call: Call, x: Array, y: Array) -> Any:
    return y + x / 4


def _exp_minus_one(call: Call, x: Array, y: Array) -> Any:
    factor = abs(call.named["alpha"] * call.named.get("gamma", 1.0))
    return y + factor / 4 * (call.args[0] < 0)


def _operands(call: Call, x: Array, y: Array) -> Any:
    return functools.reduce(np.add, map(magnitude, call.args)) * max(1, len(call.args) / 8)


# For operators of several steps: the size of what they round, from the sizes of the first operand
# and of the result. It exceeds the result's where the usual formula cancels or amplifies.
_SIZES: dict[str, Callable[[Call, Array, Array], Any]] = {
    **dict.fromkeys(_names("Div Reciprocal Sqrt Log Log1p Expm1 Softsign LeakyRelu Atan"), _result),
    **dict.fromkeys(
        _names("Sigmoid Tanh Erf Softplus Sin Cos Tan Asin Acos Sinh Asinh Acosh Atanh"), _one
    ),
    **dict.fromkeys(_names("Exp Pow Cosh"), _exponent),
    **dict.fromkeys(_names("Gelu Mish Swish HardSwish Mod"), _gate),
    **dict.fromkeys(_names("Elu Selu Celu"), _exp_minus_one),
    **dict.fromkeys(_names("Sum Mean"), _operands),
    **dict.fromkeys(_names("GeGLU SwiGLU"), lambda call, x, y: y + x * magnitude(call.args[1]) / 4),
    "HardSigmoid": lambda call, x, y: (y > 0) * abs(call.named["beta"]) + _one(call, x, y),
    "Shrink": lambda call, x, y: y + (y > 0) * abs(call.named["bias"]),
}


ELEMENTWISE = frozenset({*_EXACT, *_ROUNDED_ONCE, *_SIZES})


@rule(*ELEMENTWISE)
def elementwise(call: Call) -> Estimate:
    carried = carry(call)
    if not call.is_real:
        quantised = call.op_type in _EXACT and any(o and o.quantised for o in call.operands)
        return call.estimate(carried, quantised=quantised and call.dtypes[0].kind != "b")
    signed = call.op_type in _KEEP_SIGNED_ZEROS and all(
        operand.signed_zeros for operand in call.operands if is_real(operand.dtype)
    )
    # An attention mask adds the most negative number, and the sum must not count as overflowing.
    reach = (0.0 if carried is None else carried) if call.op_type in _ROUNDED_ONCE else None
    error = call.combine([carried, _own(call, carried)])
    summands = None
    if call.op_type in ("Add", "Sub"):
        error = call.combine([error, _regrouped(call)])
        summands = sum(map(magnitude, call.args)) if call.look.is_on else 0.0
    estimate = call.estimate(error, reach=reach, signed_zeros=signed, summands=summands)
    pole = _POLE_AT_ZERO.get(call.op_type)
    if pole is not None and not call.operands[pole].signed_zeros:
        estimate = estimate.opened((call.args[pole] == 0) & np.isinf(call.results[0]))
    if call.op_type in _ATTRIBUTE_THRESHOLDS:
        # A backend may round the threshold to the tensor's type.
        limit = abs(call.named[_ATTRIBUTE_THRESHOLDS[call.op_type]])
        rounded = float(np.asarray(limit).astype(call.dtypes[0]))
        estimate = estimate.opened((np.abs(call.args[0]) == rounded) & (rounded != limit))
    return estimate


def _regrouped(call: Call) -> Array | None:
    """A fusion may compute (a + b) + c as (a + c) + b, and so round a, although b cancels it."""
    earlier = [each.summands for each in call.operands if each.summands is not None]
    if not earlier or not call.look.at(math.inf):
        return None
    return call.rounding(np.asarray(sum(earlier)))


def _own(call: Call, carried: Array | None) -> Array | None:
    result = call.results[0]
    if call.op_type in _EXACT:
        if call.op_type == "Clip" and call.kernel.opset < 11:  # its limits are float32 attributes
            return magnitude(result - real(result.astype(call.dtypes[0])))
        if call.op_type in ("Floor", "Ceil", "Round") and carried is not None:
            # From an operand that was kept in a wider type, a large whole number may not fit.
            size = magnitude(result)
            return call.rounding(size * (carried > 0) * (size * call.precision.unit >= 1))
        return None
    # What is rounded is the backend's result: it may be a subnormal number where ours is 0.
    size = magnitude(result) if carried is None else magnitude(result) + magnitude(carried)
    if call.op_type not in _ROUNDED_ONCE:
        if call.op_type == "Mod" and call.named["fmod"]:  # the spec calls it exact
            return None
        size = _SIZES[call.op_type](call, magnitude(call.args[0]), size)
        constants = size * 2.0**-22 if _has_float32_constants(call) else 0.0
        return call.rounding(size, call.function_roundings) + constants
    terms = max(operand.terms for operand in call.operands)
    if terms > 1 and call.op_type in ("Add", "Sub"):
        # Fused into the sum before it, the other operand is rounded with every term.
        bias = min(zip(call.operands, call.args, strict=True), key=lambda pair: pair[0].terms)[1]
        return call.rounding(size, 2.0) + call.rounding(magnitude(bias), 3 * terms**0.5)
    error = call.rounding(size, 2.0)
    if carried is None and call.dtypes[0] != np.float64:
        fits = (result.astype(call.dtypes[0]) == result) & (size > call.precision.underflow)
        return np.where(fits, 0.0, error)
    return error


def _has_float32_constants(call: Call) -> bool:
    """The text has a number such as 0.01, where the schema or function body has its float32."""
    if call.dtypes[0] != np.float64:
        return False
    if call.op_type in ("LeakyRelu", "HardSigmoid"):
        return all(given.name != "alpha" for given in call.kernel.node.attribute)
    return call.op_type == "HardSwish" or call.named.get("approximate") == "tanh"


def carry(call: Call) -> Array | None:
    """How far the result moves as each inexact operand crosses its interval."""
    return call.combine([_carry_operand(call, index) for index in call.inexact])


def _carry_operand(call: Call, index: int) -> Array:
    operand, x, result = call.operands[index], call.args[index], call.results[0]
    error = operand.error
    if call.op_type == "Where" and index:
        return np.where(call.args[0] == (index == 1), error, 0.0)
    if not is_real(operand.dtype):
        if operand.quantised and call.op_type in ("Relu", "Clip", "Max", "Min"):
            return error
        return np.where(error > 0, np.inf, 0.0)
    if call.op_type in ("Add", "Sub", "Sum", "Neg", "Abs", "Sin", "Cos"):
        return error
    if call.op_type == "Mul" and len(call.inexact) == 1 and np.isfinite(result).all():
        return error * np.abs(call.args[1 - index])
    unknown = np.isinf(error)
    radius = np.where(unknown, 0.0, error)
    low, high = x - radius, x + radius
    probes = [low, high]
    # Between the ends, a function may turn or jump at zero.
    if call.op_type in ("Div", "Reciprocal", "Pow", "Mod", "Cast", "CastLike"):
        probes.append(np.clip(0.0, low, high))
    moved = functools.reduce(
        np.maximum, (distance(call.rerun({index: probe})[0], result) for probe in probes)
    )
    if call.op_type == "Tan":
        unknown = unknown | (np.cos(low) * np.cos(high) < 0) | (radius > 1)
    elif call.op_type == "Mod":
        a, b = (real(arg) for arg in call.args)
        reach = radius * (np.abs(a / b) if index else 1.0)
        unknown = unknown | ((np.abs(a - np.rint(a / b) * b) <= reach) & (radius > 0))
    elif call.op_type in _COMPARISONS:
        reach = error + call.operands[1 - index].radius
        unknown = unknown | ((distance(*call.args) <= reach) & (reach > 0))
    elif len(call.inexact) > 1 and call.op_type in ("Max", "Min", "Clip"):
        moved = np.maximum(moved, radius * (distance(x, result) <= 2 * _total_radius(call)))
    elif len(call.inexact) > 1 and call.op_type == "Mul" and index:
        moved = moved + radius * call.error(0)
    return np.where(unknown, np.inf, moved)


def _total_radius(call: Call) -> Array:
    return functools.reduce(np.add, (call.error(index) for index in call.inexact))


@rule("Cast", "CastLike")
def cast(call: Call) -> Estimate:
    source, x, result = call.operands[0], call.args[0], call.results[0]
    if not is_real(source.dtype) and source.quantised and call.dtypes[0].kind != "b":
        return call.estimate(source.error, quantised=True)
    carried = None if source.error is None else _carry_operand(call, 0)
    if not call.is_real or x.dtype.kind in "OUS":
        return call.estimate(carried)
    signed = source.signed_zeros and call.dtypes[0].itemsize > 1
    if call.dtypes[0].itemsize == 1:
        return call.estimate(carried, stored_error=None)
    # A backend may convert by way of float32, or, between fused nodes, not at all.
    twice = distance(x.astype(FLOAT32).astype(call.dtypes[0]), result)
    stored = call.combine([carried, twice if call.precision.narrow else np.zeros(x.shape)])
    kept = distance(x, result) + source.radius if call.precision.narrow else carried
    error = stored if kept is None else np.maximum(stored, kept)
    return call.estimate(error, stored_error=np.asarray(stored), signed_zeros=signed)
