"""Sums of products, and other linear operators. Run on squares, each gives its terms' norm."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autoscan.oracle.bounds import unfolding
from autoscan.oracle.bounds.call import Call, rule
from autoscan.oracle.bounds.orders import in_usual_orders
from autoscan.oracle.bounds.sampled import sampled
from autoscan.oracle.bounds.summation import from_moments
from autoscan.oracle.estimate import Datum, Estimate
from autoscan.oracle.precision import magnitude, real
from autoscan.values import Array

Linear = Callable[..., Array]  # in each of its arguments, with no negative coefficient

_SCATTER_FROM = 0.01  # unit × terms, from where one element's bound is a few percent


def _has_one_sign(x: Array) -> bool:
    return not (x.min(initial=0.0) < 0 < x.max(initial=0.0))


def norm_of_terms(linear: Linear, factors: Sequence[Array]) -> Array:
    """`√Σ t²`, scaled so that the squares stay in range."""
    scales = [float(factor.max(initial=0.0)) or 1.0 for factor in factors]
    scales = [1.0 if 1e-40 < scale < 1e40 else scale for scale in scales]
    squares = (np.square(f if s == 1 else f / s) for f, s in zip(factors, scales, strict=True))
    return np.sqrt(real(linear(*map(np.asarray, squares)))) * math.prod(scales)


def _carried(call: Call, linear: Linear, sizes: list[Array]) -> Array | None:
    errors = []
    for index in range(len(sizes)):
        error = call.error(index)
        if error is None:
            continue
        factors = [*sizes[:index], magnitude(error), *sizes[index + 1 :]]
        errors.append(norm_of_terms(linear, factors) if call.independent else linear(*factors))
        sizes = [*sizes[:index], np.asarray(sizes[index] + factors[index]), *sizes[index + 1 :]]
        if np.isinf(error.max(initial=0.0)):
            flags = [np.ones(size.shape) for size in sizes]
            flags[index] = real(np.isinf(error))
            errors.append(np.where(linear(*flags) > 0, np.inf, 0.0))
    return call.combine(errors)


def _sum_of_products(
    call: Call,
    linear: Linear,
    factors: int,
    count: Any,
    bias: Any = None,
    bias_error: Any = None,
    unfolded: Callable[[], tuple[Array, Array]] | None = None,
) -> Estimate:
    """`unfolded` gives the terms' factors, for a second look."""
    result, args = call.results[0], call.args[:factors]
    sizes = [magnitude(arg) for arg in args]
    norm = norm_of_terms(linear, sizes)
    total = magnitude(result if bias is None else result - bias)
    one_sign = all(map(_has_one_sign, args))
    start = 0.0 if bias is None else magnitude(bias)
    terms = count if isinstance(count, int) else int(np.max(count, initial=1))
    own = from_moments(
        call.precision, count, total, norm, start=start, one_sign=one_sign, drifts=not unfolded
    )
    drifts = False
    if unfolded and result.size and call.looks_at_terms(terms):
        closer, drifts = _by_own_terms(call, unfolded(), bias)
        own = np.maximum(own, closer)
    elif not call.precision.narrow and call.looks_at_terms(terms):
        own = np.maximum(own, _in_any_order(call, count, linear(*sizes)))
    carried = _carried(call, linear, sizes)
    if carried is not None and factors > 1 and np.isinf(result).any():
        # Infinity times a factor that may be zero, or of either sign.
        carried = np.where(np.isinf(result) & (carried > 0), np.inf, carried)
    if carried is not None and call.precision.narrow:  # as in `elementwise`, for a sum of zeros
        own = own + np.minimum(carried, terms * call.precision.underflow) * (norm == 0)
    terms = max(terms, 1)
    scattered = (
        factors == 2
        and not call.inexact
        and not (one_sign or drifts)
        and call.precision.unit * terms > _SCATTER_FROM
        and all(map(varies, (norm, *sizes)))
    )
    return call.estimate(call.combine([own, carried, bias_error]), terms=terms, scattered=scattered)


def _by_own_terms(call: Call, factors: tuple[Array, Array], bias: Any) -> tuple[Array, bool]:
    shape = call.results[0].shape
    elements = np.broadcast_shapes(*(factor.shape[:-1] for factor in factors))
    start = 0.0 if bias is None else np.broadcast_to(bias, shape).reshape(elements)
    taps = math.prod(call.args[1].shape[2:]) if call.op_type.startswith("Conv") else 1
    error, drifts = in_usual_orders(call.precision, factors, start, taps)
    return error.reshape(shape), drifts


def _in_any_order(call: Call, count: Any, sum_of_sizes: Array) -> Array:
    """For terms that are not at hand. In a narrow type this would admit anything."""
    return call.rounding(sum_of_sizes, count / 2)


def varies(x: Array) -> bool:
    """Whether few elements repeat, even up to a power of two: repeats round alike.

    Zeros, as after a Relu, add no term and so no rounding.
    """
    sample = np.frexp(x.reshape(-1)[:: max(1, x.size // 251) | 1][:256])[0]
    terms = sample[sample != 0]
    terms = terms[:: -(-len(terms) // 64) or 1]
    return len(np.unique(terms)) > 0.6 * max(len(terms), len(sample) / 8)


def without_bias(call: Call, *factors: Array) -> Array:
    """The operator on these factors, without its bias."""
    return call.rerun(dict.fromkeys(range(len(call.args))) | dict(enumerate(factors)))[0]


def _for_floats(function: Callable[[Call], Estimate]) -> Callable[[Call], Estimate | list[Datum]]:
    return lambda call: function(call) if call.is_real else sampled(call)


@rule("MatMul")
@_for_floats
def matmul(call: Call) -> Estimate:
    unfolded = functools.partial(unfolding.of_matrices, *call.args)
    return _sum_of_products(call, np.matmul, 2, call.args[0].shape[-1], unfolded=unfolded)


@rule("Gemm")
@_for_floats
def gemm(call: Call) -> Estimate:
    alpha, beta = abs(call.named["alpha"]), call.named["beta"]
    transposed = call.named["transA"] and call.args[0].ndim > 1

    def arranged(a: Array, b: Array) -> tuple[Array, Array]:
        return a.swapaxes(-1, -2) if transposed else a, b.T if call.named["transB"] else b

    def product(a: Array, b: Array) -> Array:
        return np.asarray(np.matmul(*arranged(a, b)))

    def unfolded() -> tuple[Array, Array]:
        return unfolding.of_matrices(*arranged(*call.args[:2]))

    count = call.args[0].shape[-2 if transposed else -1]
    bias = None if call.arg(2) is None or beta == 0 else np.asarray(beta * call.args[2])
    bias_error = None if bias is None or call.error(2) is None else abs(beta) * call.error(2)
    if alpha == 1:
        return _sum_of_products(call, product, 2, count, bias, bias_error, unfolded)
    unscaled = call.with_result(product(*call.args[:2]))
    inner = _sum_of_products(unscaled, product, 2, count, unfolded=unfolded)
    own = alpha * inner.radius + call.rounding(alpha * magnitude(inner.value), 3)
    if bias is not None:
        own = own + call.rounding(magnitude(bias), 3 * math.sqrt(count + 1))
    return call.estimate(call.combine([own, bias_error]), terms=count)


@rule("Conv", "ConvTranspose")
def convolution(call: Call) -> Estimate:
    weights, shape = call.args[1], (-1, *[1] * (call.args[0].ndim - 2))
    channels = weights.shape[1] if call.op_type == "Conv" else len(weights) // call.named["group"]
    bias, error = (None if x is None else x.reshape(shape) for x in (call.arg(2), call.error(2)))
    count = channels * math.prod(weights.shape[2:])
    linear = functools.partial(without_bias, call)
    unfolded = functools.partial(unfolding.of_convolution, call)
    return _sum_of_products(call, linear, 2, count, bias, error, unfolded)


@rule("Einsum")
@_for_floats
def einsum(call: Call) -> Estimate:
    linear = functools.partial(without_bias, call)
    count = linear(*(np.ones(arg.shape) for arg in call.args))
    if len(call.args) == 1 and not call.inexact and np.max(count, initial=0) <= 1:
        return call.estimate(None)
    unfolded = functools.partial(unfolding.of_einsum, call)
    return _sum_of_products(call, linear, len(call.args), count, unfolded=unfolded)


@rule("CumSum", "Col2Im")
@_for_floats
def running_sum(call: Call) -> Estimate:
    def linear(x: Array) -> Array:
        return call.rerun({0: x})[0]

    x = call.args[0]
    estimate = _sum_of_products(call, linear, 1, linear(np.ones(x.shape)))
    if call.op_type == "Col2Im":
        return estimate
    # The results are the partial sums themselves, and these may stray far from the last.
    strayed = call.rounding(norm_of_terms(linear, [magnitude(call.results[0])]), 3)
    return call.estimate(np.maximum(estimate.radius, strayed))


@rule("AveragePool")
def average_pool(call: Call) -> Estimate:
    def average(x: Array) -> Array:
        return call.rerun({0: x})[0]

    x, count = call.args[0], math.prod(call.named["kernel_shape"])
    norm = norm_of_terms(average, [magnitude(x)]) * math.sqrt(count)
    size = magnitude(call.results[0])
    own = from_moments(call.precision, count, size * count, norm, one_sign=_has_one_sign(x))
    if not call.precision.narrow and call.looks_at_terms(count):
        own = np.maximum(own, _in_any_order(call, count, count * average(magnitude(x))))
    carried = None if call.error(0) is None else average(call.error(0))
    return call.estimate(call.combine([own / count + call.rounding(size, 3), carried]))


@rule("MatMulInteger")
def matmul_integer(call: Call) -> Estimate | list[Datum]:
    """After a quantisation that may have flipped, each step of slack weighs as its factor."""
    if not call.inexact or not set(call.inexact) <= {0, 2} or np.size(call.arg(2)) > 1:
        return sampled(call)
    slack = call.operands[0].radius + (0.0 if call.error(2) is None else call.error(2))
    weights = real(call.args[1]) - (0.0 if call.arg(3) is None else real(call.args[3]))
    return call.estimate(slack @ np.abs(weights), quantised=True)
