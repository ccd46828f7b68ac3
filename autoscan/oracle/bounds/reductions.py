"""Reductions and the Softmax family, step by step along their formulas."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autoscan.oracle.bounds.call import Call, rule
from autoscan.oracle.bounds.orders import in_usual_orders
from autoscan.oracle.bounds.sampled import sampled
from autoscan.oracle.bounds.summation import from_moments, from_terms
from autoscan.oracle.corrections.basics import by_rows
from autoscan.oracle.estimate import Datum, Estimate
from autoscan.oracle.precision import Precision, distance, magnitude
from autoscan.values import Array

Axes = tuple[int, ...]


def reduced_axes(call: Call) -> Axes:
    rank = call.args[0].ndim
    if call.op_type.startswith("Global"):
        return tuple(range(2, rank))
    axes = call.named.get("axes") if call.arg(1) is None else call.args[1].reshape(-1).tolist()
    if not axes:
        return () if call.named.get("noop_with_empty_axes") else tuple(range(rank))
    return tuple(sorted({axis % max(rank, 1) for axis in axes})) if rank else ()


def sum_error(
    call: Call,
    terms: Array,
    axes: Axes,
    *,
    own: Any = None,
    carried: Any = None,
    precision: Precision | None = None,
) -> Array:
    """The error of a sum whose terms have errors: their `own`, and those `carried` from before."""
    precision, terms = precision or call.precision, np.asarray(terms)
    error, count = from_terms(precision, terms, axes), math.prod(terms.shape[a] for a in axes)
    if terms.size and call.looks_at_terms(count, precision):
        rows = np.moveaxis(terms, axes, range(-len(axes), 0)).reshape(-1, count)
        closer, _ = in_usual_orders(precision, (rows, np.ones((1, count))))
        error = np.maximum(error, closer.reshape(error.shape))
    if own is not None:
        error = error + np.sum(own, axes, keepdims=True)
    if carried is not None and call.independent:
        return np.hypot(error, np.sqrt(np.square(carried).sum(axes, keepdims=True)))
    return error if carried is None else error + np.sum(carried, axes, keepdims=True)


def through(function: Callable[[Array], Array], x: Array, error: Array) -> Array:
    """How far a monotone function of a non-negative `x` moves."""
    y = function(x)
    moves = (distance(function(end), y) for end in (np.maximum(x - error, 0.0), x + error))
    return np.where(np.isinf(error), np.inf, np.maximum(*moves))


def power_sum(call: Call, p: float, axes: Axes) -> tuple[Array, Array]:
    """`Σ |x|^p` and its error."""
    size, error = np.abs(call.args[0]), call.error(0)
    terms = size**p
    own = None if p == 1 else call.rounding(magnitude(terms), call.function_roundings)
    carried = None if error is None else through(lambda x: x**p, size, error)
    total = np.sum(terms, axes, keepdims=True)
    error = sum_error(call, terms, axes, own=own, carried=carried)
    return total, np.where(magnitude(total) > call.precision.largest, np.inf, error)


def _reduction(*op_types: str) -> Callable[[Callable[[Call, Axes], Any]], object]:
    def register(function: Callable[[Call, Axes], Any]) -> object:
        def bound(call: Call) -> Estimate | list[Datum]:
            if not call.is_real or call.error(1) is not None:
                return sampled(call)
            error = np.reshape(function(call, reduced_axes(call)), call.results[0].shape)
            return call.estimate(error)

        return rule(*op_types)(bound)

    return register


def _last_step(call: Call, error: Array, count: float, floor: float = 0.0) -> Array:
    return error + call.rounding(magnitude(call.results[0]).reshape(error.shape) + floor, count)


@_reduction("ReduceSum", "ReduceMean", "GlobalAveragePool")
def plain_sum(call: Call, axes: Axes) -> Array:
    x = call.args[0]
    error = sum_error(call, x, axes, carried=call.error(0))
    if call.op_type == "ReduceSum":
        return error
    count = math.prod(x.shape[axis] for axis in axes)
    # A backend may divide each term instead, and small ones then underflow.
    small = np.minimum(magnitude(x).sum(axes, keepdims=True), count * call.precision.underflow)
    return _last_step(call, error / count + small, 4)


@_reduction("ReduceL1", "ReduceSumSquare")
def sum_of_powers(call: Call, axes: Axes) -> Array:
    return power_sum(call, 1 if call.op_type == "ReduceL1" else 2, axes)[1]


@_reduction("ReduceL2", "GlobalLpPool")
def norm(call: Call, axes: Axes) -> Array:
    p = call.named.get("p", 2)
    error = through(lambda x: x ** (1 / p), *power_sum(call, p, axes))
    return _last_step(call, error, call.function_roundings)


@rule("LpPool")
def lp_pool(call: Call) -> Estimate:
    p, count = call.named["p"], math.prod(call.named["kernel_shape"])
    size = magnitude(call.results[0])
    total = size**p
    error = from_moments(call.precision, count, total, total, one_sign=True)
    error = through(
        lambda x: x ** (1 / p), total, error + call.rounding(total, call.function_roundings)
    )
    carried = None if call.error(0) is None else call.rerun({0: call.error(0)})[0]
    return call.estimate(call.combine([_last_step(call, error, call.function_roundings), carried]))


@_reduction("ReduceLogSum")
def log_sum(call: Call, axes: Axes) -> Array:
    total = call.args[0].sum(axes, keepdims=True)
    error = sum_error(call, call.args[0], axes, carried=call.error(0))
    return _last_step(call, through(np.log, np.abs(total), error), call.function_roundings, 0.25)


@_reduction("ReduceProd")
def product(call: Call, axes: Axes) -> Array:
    return product_error(call, (0,), functools.partial(np.prod, axis=axes, keepdims=True))


@rule("CumProd")
def running_product(call: Call) -> Estimate | list[Datum]:
    if not call.is_real or call.error(1) is not None:
        return sampled(call)
    return call.estimate(product_error(call, (0,), lambda x: call.rerun({0: x})[0]))


def product_error(call: Call, operands: Sequence[int], multiply: Callable[..., Any]) -> Array:
    """For an operator that multiplies elements of these operands together, in any order."""
    precision = call.precision

    def over(function: Callable[[Array, Array], Any]) -> Array:
        pairs = ((call.args[index], call.operands[index].radius) for index in operands)
        return multiply(*(np.asarray(function(x, radius), np.float64) for x, radius in pairs))

    size = over(lambda x, _: magnitude(x))
    # Multiplied together, factors just over 1 count themselves.
    steps = np.rint(np.log(over(lambda x, _: np.full(x.shape, 1 + 2**-20))) * 2**20) - 1
    steps = np.maximum(steps, 0)
    error = size * precision.unit * np.minimum(2 * steps, 4 * np.sqrt(steps))
    if call.inexact:
        error = error + over(lambda x, radius: magnitude(x) + radius) - size
    # In some order, the small factors underflow before the large ones come, or the reverse.
    large = over(lambda x, _: np.maximum(magnitude(x), 1))
    small = over(lambda x, _: np.where(magnitude(x) > 0, np.minimum(np.abs(x), 1), 1))
    underflows = (small * precision.unit < precision.underflow) & (steps > 0)
    error = error + np.where(
        underflows & (over(lambda x, _: x != 0) > 0), steps * precision.underflow * large, 0.0
    )
    infinite = over(lambda x, _: ~np.isinf(x)) == 0
    return np.where((large > precision.largest) | (underflows & infinite), np.inf, error)


def _exponentials(call: Call, x: Array, radius: Array, axes: Axes) -> tuple[Array, ...]:
    """`exp(x - max)` and its sum, each with its error."""
    shifted = x - x.max(axes, keepdims=True, initial=-np.inf)
    terms = np.nan_to_num(np.exp(shifted), copy=True)
    own = call.rounding(terms * (1 + magnitude(shifted) / 4), call.function_roundings)
    carried = None
    if call.error(0) is not None:
        carried = np.where(np.isinf(radius), np.inf, magnitude(np.exp(shifted + radius) - terms))
    total = np.sum(terms, axes, keepdims=True)
    total_error = sum_error(call, terms, axes, own=own, carried=carried)
    return terms, call.combine([own, carried]), total, total_error


def _radius(call: Call) -> Array:
    error = call.error(0)
    return np.broadcast_to(0.0, call.args[0].shape) if error is None else error


def _log_error(total: Array, error: Array) -> Array:
    return np.where(total > 0, through(np.log, total, error), np.where(np.isinf(error), np.inf, 0))


@_reduction("ReduceLogSumExp")
def log_sum_exp(call: Call, axes: Axes) -> Array:
    _, _, total, error = _exponentials(call, call.args[0], _radius(call), axes)
    return _last_step(call, _log_error(total, error), call.function_roundings, 1.0)


@rule("Softmax", "LogSoftmax")
def softmax(call: Call) -> Estimate:
    def of_rows(x: Array, y: Array, radius: Array, axis: int) -> Array:
        _, errors, total, total_error = _exponentials(call, x, radius, (axis % x.ndim,))
        size = magnitude(y)
        if call.op_type == "LogSoftmax":
            own = call.rounding(size + magnitude(x) / 4 + 1, call.function_roundings)
            return radius + own + _log_error(total, total_error)
        least = np.maximum(total - total_error, 1e-300)
        error = call.combine([errors, size * total_error]) / least + call.rounding(size, 3)
        return np.where(np.isinf(total_error), np.inf, np.minimum(error, 1.0))

    arrays = call.args[0], call.results[0], _radius(call)
    return call.estimate(by_rows(of_rows, call.named["axis"], call.kernel.opset, *arrays))
