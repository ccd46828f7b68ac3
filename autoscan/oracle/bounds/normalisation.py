"""Normalisations: statistics, then a scale and a bias."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from onnx import helper

from autoscan.oracle.bounds.call import Call, rule
from autoscan.oracle.bounds.reductions import Axes, power_sum, sum_error, through
from autoscan.oracle.corrections.basics import is_training
from autoscan.oracle.estimate import Datum, Estimate
from autoscan.oracle.precision import Precision, is_real, magnitude
from autoscan.values import Array

_STEPS = 6  # roundings from the statistics to the result
_SLIGHT_CANCELLATION = 16  # mean² over variance, up to which the one-pass form loses only four bits
_ATTRIBUTE_UNIT = 2.0**-24  # a default of 1e-5 may be taken as written, or as a float32


@dataclass(frozen=True)
class _Statistics:
    mean: Any
    mean_error: Any
    variance: Array
    variance_error: Any


def _working_precision(call: Call) -> Precision:
    """The coarsest type in play. Its range is that of `stash_type`, where there is one."""
    dtypes = [d for d in call.named["dtypes"] if d is not None and is_real(d)]
    if "stash_type" in call.named:
        dtypes.append(helper.tensor_dtype_to_np_dtype(call.named["stash_type"]))
    types = [call.precision_of(dtype) for dtype in dtypes]
    largest = types[-1 if "stash_type" in call.named else 0].largest
    return Precision(max(t.unit for t in types), max(t.underflow for t in types), largest)


def _statistics(call: Call, x: Array, error: Any, axes: Axes, centred: bool = True) -> _Statistics:
    precision = _working_precision(call)
    count = max(1, math.prod(x.shape[axis] for axis in axes))
    mean, mean_error = np.zeros(()), np.zeros(())
    if centred:
        mean = x.sum(axes, keepdims=True) / count
        mean_error = sum_error(call, x, axes, precision=precision) / count
        mean_error = mean_error + 3 * precision.unit * magnitude(mean)
    deviations = x - mean
    squares = np.square(deviations)
    variance = squares.sum(axes, keepdims=True) / count
    carried = None if error is None else (2 * magnitude(deviations) + error) * error
    summing = sum_error(call, squares, axes, carried=carried, precision=precision) / count
    # An error of the mean adds its square, and in Welford's running form this product too.
    from_mean = (2 * np.sqrt(magnitude(variance)) + mean_error) * mean_error
    variance_error = summing + 8 * precision.unit * magnitude(variance) + from_mean
    too_large = magnitude(squares).max(axes, keepdims=True, initial=0.0) > precision.largest
    if centred:
        raw = sum_error(call, np.square(x), axes, carried=carried, precision=precision) / count
        more = np.fmax(raw - summing, 0.0)
        more += (8 * precision.unit * magnitude(mean) + 2 * mean_error) * magnitude(mean)
        more[np.square(magnitude(x).max(axes, keepdims=True, initial=0.0)) > precision.largest] = (
            np.inf
        )
        variance_error = variance_error + _of_one_pass(call, mean, variance, more)
    if centred and error is not None:
        mean_error = mean_error + sum_error(call, np.zeros(x.shape), axes, carried=error) / count
    variance_error = np.where(too_large, np.inf, variance_error + precision.underflow)
    return _Statistics(mean, mean_error, variance, variance_error)


def _of_one_pass(call: Call, mean: Array, variance: Array, error: Array) -> Array:
    """As much of this error of E[x²] - E[x]² as passes: unasked, that of a slight cancellation."""
    if "one_pass_variance" in call.allow:
        return error
    share = _SLIGHT_CANCELLATION * (variance + call.named.get("epsilon", 0.0)) / np.square(mean)
    return np.where(share < 1, magnitude(error * share), error)


def _inverse_deviation(call: Call, statistics: _Statistics) -> tuple[Array, Array]:
    precision = _working_precision(call)
    epsilon = call.named.get("epsilon", 0.0)
    total = statistics.variance + epsilon
    error = statistics.variance_error + 2 * precision.unit * magnitude(total)
    of_epsilon = min(abs(epsilon), precision.underflow) + _ATTRIBUTE_UNIT * abs(epsilon)
    # A sum of squares is never negative, so epsilon keeps the result finite.
    is_sum = "one_pass_variance" not in call.allow and epsilon > 0
    least = max(epsilon * (1 - 2 * precision.unit) - of_epsilon, 0.0) if is_sum else 0.0
    least = np.where(statistics.variance >= 0, least, 0.0)
    inverse = 1 / np.sqrt(total)
    moved = through(lambda v: 1 / np.sqrt(np.maximum(v, least)), total, error + of_epsilon)
    return inverse, moved + _STEPS * precision.unit * magnitude(inverse)


def _standardised(call: Call, x: Array, error: Any, stats: _Statistics) -> tuple[Array, Array]:
    """The size of `(x - mean) / deviation`, and its error."""
    inverse, inverse_error = _inverse_deviation(call, stats)
    size = magnitude(x - stats.mean)
    # Folded into one multiplication and one addition, x and the mean are rounded apart. Folded into
    # a sum before it, the mean is rounded with every term.
    folded = 2 * math.sqrt(call.operands[0].terms) * magnitude(stats.mean)
    own = _STEPS * _working_precision(call).unit * (size + folded)
    shift = call.combine([own + stats.mean_error, error])
    inverse = magnitude(inverse)
    return size * inverse, call.combine([shift * (inverse + inverse_error), size * inverse_error])


def _scaled(call: Call, size: Array, error: Array, shape: tuple[int, ...] | None) -> Array:
    """The error after the scale and the bias, which broadcast once they have this shape."""

    def operand(index: int) -> tuple[Any, Any]:
        pair = (magnitude(call.args[index]), call.error(index))
        return tuple(a if a is None or shape is None else a.reshape(shape) for a in pair)  # type: ignore[return-value]

    scale, scale_error = operand(1)
    bias, bias_error = (0.0, None) if call.arg(2) is None else operand(2)
    own = call.rounding(size * scale + math.sqrt(call.operands[0].terms) * bias, 4)
    from_scale = None if scale_error is None else (size + error) * scale_error
    total = call.combine([error * scale, own, from_scale, bias_error])
    if (is_infinite := np.isinf(call.args[1])).any():  # it turns a doubtful sign into anything
        is_infinite = is_infinite if shape is None else is_infinite.reshape(shape)
        total = np.where(is_infinite & (error > 0) & (error >= size), np.inf, total)
    return total


def _per_channel(x: Array) -> tuple[int, ...]:
    return (-1, *[1] * (x.ndim - 2))


@rule("LayerNormalization", "RMSNormalization")
def layer_normalisation(call: Call) -> list[Datum]:
    x, error = call.args[0], call.error(0)
    axes = tuple(range(call.named["axis"] % x.ndim, x.ndim))
    stats = _statistics(call, x, error, axes, centred=call.op_type == "LayerNormalization")
    result = _scaled(call, *_standardised(call, x, error, stats), None)
    return call.plain([result, stats.mean_error, _inverse_deviation(call, stats)[1]])


@rule("InstanceNormalization", "GroupNormalization")
def group_normalisation(call: Call) -> Estimate:
    shape = call.args[0].shape
    groups = call.named.get("num_groups", shape[1])
    grouped = (shape[0], groups, shape[1] // max(groups, 1), math.prod(shape[2:]))
    x = call.args[0].reshape(grouped)
    error = None if call.error(0) is None else call.error(0).reshape(grouped)
    size, error = _standardised(call, x, error, _statistics(call, x, error, (2, 3)))
    parameters = (groups, call.args[1].size // max(groups, 1), 1)
    return call.estimate(_scaled(call, size, error, parameters).reshape(shape))


@rule("MeanVarianceNormalization")
def mean_variance_normalisation(call: Call) -> Estimate:
    x, error = call.args[0], call.error(0)
    axes = tuple({axis % x.ndim for axis in call.named["axes"] or range(x.ndim)})
    stats = _statistics(call, x, error, axes)
    # Its epsilon is added after the root, where it only damps errors. Old opsets have one in
    # their function body, and none in their formula.
    bare = replace(call, named=call.named | {"epsilon": 0.0})
    size, error = _standardised(bare, x, error, stats)
    error = error + magnitude(size * 2e-9 / np.sqrt(stats.variance)) * ("epsilon" not in call.named)
    if call.named["opset"] >= 13 and not call.inexact:
        # From here on the formula has the epsilon too, and in these slices nothing is rounded.
        is_alone = all(x.shape[axis] == 1 for axis in axes)
        error = np.where(is_alone | ~x.any(axes, keepdims=True), 0.0, error)
    return call.estimate(error)


@rule("BatchNormalization")
def batch_normalisation(call: Call) -> list[Datum]:
    x, error, named = call.args[0], call.error(0), call.named
    shape, later = _per_channel(x), []
    if is_training(named["opset"], named.get("training_mode"), named["n_outputs"]):
        stats = _statistics(call, x, error, (0, *range(2, x.ndim)))
        seen = [stats.mean_error.reshape(-1), stats.variance_error.reshape(-1)]
        unit, momentum = _working_precision(call).unit, named["momentum"]
        for old, new, new_error in zip(
            call.operands[3:], (stats.mean, stats.variance), seen, strict=True
        ):
            own = (_STEPS * unit + _ATTRIBUTE_UNIT) * (
                magnitude(old.value) + magnitude(new).reshape(-1)
            )
            later.append(own + abs(momentum) * old.radius + abs(1 - momentum) * new_error)
        later += seen
    else:
        mean, variance = (call.args[index].reshape(shape) for index in (3, 4))
        errors = [call.operands[index].radius.reshape(shape) for index in (3, 4)]
        stats = _Statistics(mean, errors[0], variance, errors[1])
    result = _scaled(call, *_standardised(call, x, error, stats), shape)
    return call.plain([np.where(_may_overflow(call, stats, shape), np.inf, result), *later])


def _may_overflow(call: Call, stats: _Statistics, shape: tuple[int, ...]) -> Array:
    """Whether a step before the result may, in whichever order the factors are applied."""
    inverse = magnitude(1 / np.sqrt(stats.variance + call.named["epsilon"]))
    scale, size = magnitude(call.args[1]).reshape(shape), magnitude(call.args[0])
    factor = np.maximum(inverse, 1) * np.maximum(scale, 1)
    reach = np.maximum(
        np.maximum(size, magnitude(stats.mean)), magnitude(call.args[0] - stats.mean)
    )
    precision = _working_precision(call)
    return np.asarray(
        np.maximum(reach, 1) * factor * (1 + _STEPS * precision.unit) > precision.largest
    )


@rule("LpNormalization")
def lp_normalisation(call: Call) -> Estimate:
    x, p = call.args[0], call.named["p"]
    total, total_error = power_sum(call, p, (call.named["axis"] % x.ndim,))
    moved = through(lambda t: t ** (-1 / p), total, total_error)
    error = np.where(np.isinf(moved), np.inf, magnitude(x) * moved)
    if call.error(0) is not None:
        error = error + call.error(0) * (total ** (-1 / p) + moved)
    return call.estimate(error + call.rounding(magnitude(call.results[0]), _STEPS))
