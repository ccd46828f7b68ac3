"""What a masked element may still be. Its value is open, but seldom to every number."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from autoscan.oracle.bounds import Call, derive
from autoscan.oracle.bounds.movement import data_operands
from autoscan.oracle.corrections import indexing, windows
from autoscan.oracle.estimate import Datum, Estimate, Possible
from autoscan.oracle.precision import (
    FLOAT32,
    any_set,
    is_real,
    is_text,
    magnitude,
    precision_of,
    real,
)
from autoscan.values import Array

# For the output at an index.
Rule = Callable[[Call, int], Possible | None]
_RULES: dict[str, Rule] = {}
_HUGE = 1e30
_CUBIC_REACH = 8.0  # no cubic filter of three axes overshoots that far
_OVERSHOOT = 1e-3  # of an approximated function, past the end of its range

# With no pole, and no operand outside their domain.
_TAME = frozenset(
    """Add Sub Mul Div Sum Mean Neg Abs Relu LeakyRelu PRelu Clip Max Min Floor Ceil Round Sigmoid
    Tanh Erf Sin Cos Gelu Elu HardSigmoid HardSwish Softplus Exp Softmax MatMul Gemm Conv
    ConvTranspose ReduceSum ReduceMean ReduceMax ReduceMin AveragePool GlobalAveragePool MaxPool
    LayerNormalization Cast""".split()  # noqa: SIM905
)
_RANGE_MARGIN = 4.0  # the bounds are made for small errors, and these are whole ranges

_RANGES = {
    op_type: limits
    for limits, op_types in {
        (-1.0, 1.0): "Tanh Erf Sin Cos Sign Softsign LpNormalization",
        (0.0, 1.0): "Sigmoid HardSigmoid Softmax",
        (0.0, np.inf): "Relu Abs Exp Sqrt Softplus ReduceL1 ReduceL2 ReduceSumSquare LpPool",
        (-np.inf, 0.0): "LogSoftmax",
        (-np.pi / 2, np.pi / 2): "Asin Atan",
        (0.0, np.pi): "Acos",
        (1.0, np.inf): "Cosh",
        (-0.4, np.inf): "Gelu Mish HardSwish",
    }.items()
    for op_type in op_types.split()
}


def with_possible_values(call: Call, outputs: list[Datum]) -> list[Datum]:
    rule = _RULES.get(call.op_type, _moved)
    for index, output in enumerate(outputs):
        is_masked = isinstance(output, Estimate) and _has_mask(output)
        if is_masked and isinstance(output, Estimate) and not (output.possible or output.law):
            possible = _finite_if_sure(call, index, rule(call, index))
            outputs[index] = replace(output, possible=possible)
    return outputs


def _finite_if_sure(call: Call, index: int, possible: Possible | None) -> Possible | None:
    """Where a result is open only because an operand is, and cannot overflow, it is a number."""
    if call.op_type not in _TAME or not call.is_real or not _has_masked_operand(call):
        return possible
    if call.op_type == "Div" and 1 in call.inexact:
        return possible
    if not all(is_real(call.operands[each].dtype) for each in call.inexact):
        return possible
    operands = [each and _within_its_range(each) for each in call.operands]
    bounded: Any = derive(replace(call, operands=operands, independent=False, doubts=[]))[index]
    reach = _RANGE_MARGIN * (np.abs(bounded.value) + bounded.radius + 1)
    is_finite = reach < call.precision_of(bounded.dtype).largest
    if not is_finite.any():
        return possible
    known, reach = possible or Possible(), np.where(is_finite, reach, np.inf)
    low, high = np.fmax(known.low, -reach), np.fmin(known.high, reach)
    return replace(known, low=low, high=high, nan=known.nan & ~is_finite)


def _has_masked_operand(call: Call) -> bool:
    operands = (call.operands[index] for index in call.inexact)
    return any(each.possible and not np.all(each.possible.nan) for each in operands)


def _within_its_range(operand: Estimate) -> Estimate:
    if operand.error is None:
        return operand
    x, (low, high) = real(operand.value), operand.ends()
    error = np.where(operand.may_be_nan(), np.inf, np.maximum(x - low, high - x))
    return replace(operand, error=np.where(np.isfinite(x), error, operand.error))


def _has_mask(estimate: Estimate) -> bool:
    if estimate.error is None or is_text(estimate.dtype):
        return False
    is_bounded = is_real(estimate.dtype) or estimate.quantised
    return any_set(np.isinf(estimate.error) if is_bounded else estimate.error > 0)


def _rule(*op_types: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        _RULES.update(dict.fromkeys(op_types, function))
        return function

    return register


def _is_among(values: tuple[Array, ...], actual: Array) -> Array:
    return np.isin(real(actual), np.concatenate([real(each).reshape(-1) for each in values]))


def _one_of(operand: Estimate, *others: Any) -> Callable[[Array], Array] | None:
    if operand.error is not None:
        return None
    more = np.array(others, np.float64).astype(operand.dtype)
    return functools.partial(_is_among, (operand.value, more))


@_rule(*_RANGES)
def _function_range(call: Call, _: int) -> Possible | None:
    if not call.is_real:  # integers wrap around
        return None
    low, high = _RANGES[call.op_type]
    if call.op_type == "Softmax" and not call.inexact:
        high = 0.0  # beside an infinity
    return Possible(low - _OVERSHOOT, high + _OVERSHOOT)


@_rule("Softsign", "Gelu", "Mish", "HardSwish", "Swish", "LeakyRelu", "HardSigmoid")
def _limit_at_infinity(call: Call, index: int) -> Possible | None:
    if call.inexact:
        return _function_range(call, index) if call.op_type in _RANGES else None
    x = call.args[0]
    if call.op_type == "HardSigmoid" and np.isnan(x).any() and call.named["alpha"]:
        ends = functools.partial(_is_among, (np.array([0, 1]),))
        return Possible(0.0, 1.0, test=ends, is_complete=True)
    limit = call.rerun({0: np.clip(x, -_HUGE, _HUGE)})[0]
    is_finite = np.isinf(x) & (np.abs(limit) < _HUGE**0.5)
    low = np.where(is_finite, limit - _OVERSHOOT, -np.inf)
    high = np.where(is_finite, limit + _OVERSHOOT, np.inf)
    if call.named.get("approximate") == "tanh":  # one rounding short of -1, it keeps the infinity

        def fits(actual: Array) -> Array:
            return np.asarray((real(actual) >= low) | (real(actual) == x))

        return Possible(high=high, test=fits)
    return Possible(low, high)


@_rule("Sign")
def _a_sign(call: Call, index: int) -> Possible | None:
    """A NaN may stay, or fail every comparison and so take whichever branch comes last."""
    if call.inexact:
        return _function_range(call, index)
    signs = functools.partial(_is_among, (np.array([-1, 0, 1]),))
    return Possible(-1.0, 1.0, test=signs, is_complete=True)


@_rule("Max", "Min")
def _an_operand(call: Call, _: int) -> Possible | None:
    if call.inexact:
        return None
    return Possible(test=functools.partial(_equals_one_of, call.args), is_complete=True)


def _equals_one_of(operands: list[Array], actual: Array) -> Array:
    return np.asarray(np.any([real(actual) == operand for operand in operands], 0))


@_rule("Clip")
def _clipped(call: Call, _: int) -> Possible | None:
    """Either bound may come first, a NaN may be skipped, and a missing one may be finite."""
    if set(call.inexact) - {0}:
        return None
    ends = [np.inf]
    if call.is_real:
        ends += [call.precision.largest, precision_of(FLOAT32).largest]
    given = [call.named.get(n, call.arg(i)) for i, n in ((1, "min"), (2, "max"))]
    results = []
    for end in ends:
        low, high = (
            default if bound is None or abs(bound) == ends[-1] else real(bound).reshape(())
            for bound, default in zip(given, (-end, end), strict=True)
        )
        for x in call.operands[0].ends():
            results += [np.fmin(np.fmax(x, low), high), np.fmax(np.fmin(x, high), low)]
    has_nan = any(bound is not None and np.isnan(bound) for bound in given)
    nan = has_nan | np.isnan(real(call.args[0])) | np.isinf(call.operands[0].radius)
    return Possible(functools.reduce(np.fmin, results), functools.reduce(np.fmax, results), nan)


@_rule("Cast", "CastLike")
def _converted(call: Call, _: int) -> Possible | None:
    dtype = call.dtypes[0]
    source = call.operands[0]
    if source.dtype.kind in "iub" and is_real(dtype) and dtype.itemsize > 1:
        low, high = source.ends()
        most = 1 if source.dtype.kind == "b" else float(np.iinfo(source.dtype).max)
        return Possible(np.fmax(low, -most - 1), np.fmin(high, most), nan=False)
    if is_text(source.dtype) or dtype.kind not in "iu":
        return None
    low, high = call.operands[0].ends()
    fits = (low > np.iinfo(dtype).min - 1.0) & (high < np.iinfo(dtype).max + 1.0)
    if is_real(source.dtype):
        fits = fits & ~source.may_be_nan()
    return Possible(np.where(fits, np.trunc(low), -np.inf), np.where(fits, np.trunc(high), np.inf))


@_rule("Where")
def _either(call: Call, _: int) -> Possible:
    (a_low, a_high), (b_low, b_high) = (operand.ends() for operand in call.operands[1:])
    nan = call.operands[1].may_be_nan() | call.operands[2].may_be_nan()
    return Possible(np.fmin(a_low, b_low), np.fmax(a_high, b_high), nan)


@_rule("Gather", "GatherElements", "GatherND")
def _any_element(call: Call, index: int) -> Possible | None:
    source = call.operands[0]
    if 1 not in call.inexact or not call.is_real:
        return _moved(call, index)
    # An index that may be anything may be out of range, and then so may the result.
    known = call.operands[1].possible
    if np.isinf(call.error(1)).any() and not (known and known.test):
        return None
    low, high = source.ends()
    return Possible(np.nanmin(low), np.nanmax(high), bool(source.may_be_nan().any()))


@_rule("Hardmax")
def _zero_or_one(call: Call, _: int) -> Possible:
    return Possible(0.0, 1.0, bool(call.operands[0].may_be_nan().any()))


@_rule("MaxPool", "GlobalMaxPool", "MaxRoiPool")
def _of_its_window(call: Call, index: int) -> Possible | None:
    source = call.operands[0]
    if index:
        low, high = source.ends()
        low = np.where(source.may_be_nan(), np.nan, low)
        fits = functools.partial(windows.may_be_maximum, low, high, call.named["attributes"])
        return Possible(test=fits, is_complete=not call.inexact and not np.isnan(low).any())
    if not call.is_real or set(call.inexact) - {0}:
        return None
    # A search begins at the lowest number, and an empty window may give that or 0.
    lowest = (-np.inf, -call.precision.largest, -precision_of(FLOAT32).largest)
    test = _one_of(source, 0, *lowest)
    if call.op_type == "MaxRoiPool":
        return Possible(test=test)
    high = call.rerun({0: np.fmax(source.ends()[1], lowest[1])})[0]
    return Possible(high=np.where(high == -np.inf, 0.0, high), test=test)


@_rule("ArgMax", "ArgMin", "TopK")
def _of_its_rank(call: Call, index: int) -> Possible | None:
    if set(call.inexact) - {0}:
        return None
    source = call.operands[0]
    if call.op_type == "TopK" and index == 0:
        return Possible(test=_one_of(source))
    low, high = source.ends()
    if call.op_type == "ArgMin" or not call.named.get("largest", 1):
        low, high = -high, -low
    if call.op_type != "TopK" and not call.inexact:
        fits = functools.partial(_tops_its_stretch, low, call.named["axis"])
        return Possible(test=fits, is_complete=True)
    return Possible(test=functools.partial(_may_have_rank, low, high, call.named["axis"]))


def _tops_its_stretch(x: Array, axis: int, actual: Array) -> Array:
    """Whether each index names a NaN, or a number that no other exceeds before the next NaN.

    A search by comparisons may stop at a NaN, pass over it, or begin anew behind it.
    """
    indices = actual if actual.ndim == x.ndim else np.expand_dims(actual, axis)
    inside = (indices >= 0) & (indices < x.shape[axis])
    stretches = np.isnan(x).cumsum(axis)
    own, own_stretch = (np.take_along_axis(a, indices * inside, axis) for a in (x, stretches))
    is_beaten = ((x > own) & (stretches == own_stretch)).any(axis, keepdims=True)
    return np.asarray(inside & ~is_beaten).reshape(actual.shape)


def _may_have_rank(low: Array, high: Array, axis: int, actual: Array) -> Array:
    """Whether the element at each index could stand at that place in descending order."""
    indices = actual if actual.ndim == low.ndim else np.expand_dims(actual, axis)
    inside = (indices >= 0) & (indices < low.shape[axis])
    least, most = (-np.sort(-e, axis).take(range(indices.shape[axis]), axis) for e in (low, high))
    own_low, own_high = (np.take_along_axis(e, indices * inside, axis) for e in (low, high))
    fits = ((own_high >= least) & (own_low <= most)) | np.isnan(low).any(axis, keepdims=True)
    return np.asarray(inside & fits).reshape(actual.shape)


def _is_finite(args: list[Any]) -> bool:
    return all(np.isfinite(arg).all() for arg in args if arg is not None)


def _is_within(reach: float, actual: Array) -> Array:
    return np.asarray(magnitude(actual) <= reach)


@_rule("Resize", "Upsample", "GridSample", "RoiAlign")
def _of_its_neighbours(call: Call, _: int) -> Possible | None:
    if call.inexact:
        return None
    fill = call.named.get("extrapolation_value", 0)
    if call.named.get("mode") != "nearest":  # a mixture of the finite ones, or not finite
        reach = _CUBIC_REACH * magnitude(call.args[0]).max(initial=abs(fill))
        if call.is_real and reach < call.precision.largest and _is_finite(call.args):
            return Possible(-reach, reach, nan=not math.isfinite(fill))
        return Possible(test=functools.partial(_is_within, reach)) if call.is_real else None
    test = _one_of(call.operands[0], fill)
    if call.op_type != "Resize" or call.kernel.opset < 11:
        return Possible(nan=bool(np.isnan(real(call.args[0])).any() or np.isnan(fill)), test=test)
    low, high = (call.rerun({0: real(call.args[0])}, pick=pick)[0] for pick in (np.fmin, np.fmax))
    return Possible(low, high, bool(np.isnan(real(call.args[0])).any() or np.isnan(fill)), test)


@_rule("Scatter", "ScatterElements", "ScatterND")
def _an_update(call: Call, index: int) -> Possible | None:
    reduction = call.named.get("reduction", "none")
    if reduction in ("max", "min") and not call.inexact:
        x, indices, updates = call.args
        axis = call.named.get("axis")
        fits = functools.partial(indexing.is_of_its_group, x, indices, updates, axis)
        return Possible(test=fits, is_complete=True)
    if reduction != "none" or call.inexact:
        return None
    updates = real(call.args[2])
    ends = [
        call.rerun(
            {0: np.full(call.args[0].shape, start), 2: np.where(np.isnan(updates), start, updates)},
            reduction=end,
        )[0]
        for start, end in ((np.inf, "min"), (-np.inf, "max"))
    ]
    return Possible(ends[0], ends[1], bool(np.isnan(updates).any()), _one_of(call.operands[2]))


def _moved(call: Call, index: int) -> Possible | None:
    """Data movement takes the ranges along."""
    data = data_operands(call)
    sources = [call.operands[i] for i in data if call.operands[i] is not None]
    if not set(call.inexact) <= set(data) or not all(isinstance(s, Estimate) for s in sources):
        return None
    if not any(source.possible for source in sources):
        return None
    ends = {i: call.operands[i].ends() for i in data if call.operands[i] is not None}
    low, high = (call.rerun({i: pair[side] for i, pair in ends.items()}) for side in (0, 1))
    if not is_real(call.dtypes[index]):
        return Possible(low[index], high[index], False)
    nan = call.rerun({i: np.where(call.operands[i].may_be_nan(), np.nan, 0.0) for i in ends})
    return Possible(low[index], high[index], np.isnan(nan[index]))
