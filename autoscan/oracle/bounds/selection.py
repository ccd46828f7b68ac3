"""Operators that choose among elements. They round nothing, but errors may change their choice."""

import numpy as np

from autoscan.oracle.bounds.call import Call, rule
from autoscan.oracle.corrections.basics import by_rows
from autoscan.oracle.estimate import Datum, Estimate
from autoscan.oracle.precision import distance, real
from autoscan.values import Array


def _ends(x: Array, error: Array) -> tuple[Array, Array]:
    unknown = np.isinf(error)
    return np.where(unknown, -np.inf, x - error), np.where(unknown, np.inf, x + error)


def _moved(call: Call) -> Array:
    """The first result grows with every element, so the ends of the intervals bound it."""
    low, high = (call.rerun({0: end})[0] for end in _ends(call.args[0], call.error(0)))
    return np.maximum(distance(low, call.results[0]), distance(high, call.results[0]))


@rule("ReduceMax", "ReduceMin", "MaxPool", "GlobalMaxPool", "MaxRoiPool")
def extreme(call: Call) -> list[Datum]:
    quantised = call.operands[0].quantised
    if not call.inexact:
        return call.plain(quantised=quantised)
    if call.inexact != [0] or not (call.is_real or quantised):
        return call.all_open()
    return call.plain([_moved(call), np.inf], quantised=quantised)


def _uncertain_ranks(x: Array, error: Array, axis: int) -> Array:
    """For each place in descending order along `axis`, whether another element may take it."""
    order = np.argsort(-real(x), axis, kind="stable")
    low, high, radius = (
        np.moveaxis(np.take_along_axis(a, order, axis), axis, 0) for a in (*_ends(x, error), error)
    )
    uncertain = np.zeros(low.shape, bool)
    # Equal elements keep their order if both are exact, so only inexact ones reach further.
    low = np.where(radius > 0, np.nextafter(low, -np.inf), low)
    high = np.where(radius > 0, np.nextafter(high, np.inf), high)
    uncertain[1:] |= high[1:] > np.fmin.accumulate(low)[:-1]
    uncertain[:-1] |= low[:-1] < np.fmax.accumulate(high[::-1])[::-1][1:]
    return np.moveaxis(uncertain | np.isinf(radius).any(0), 0, axis)


def _uncertain_winner(x: Array, error: Array, axis: int) -> Array:
    return np.where(_uncertain_ranks(x, error, axis).take([0], axis), np.inf, 0.0)


@rule("ArgMax", "ArgMin")
def arg_extreme(call: Call) -> Estimate:
    if not call.inexact:
        return call.estimate(None)
    x = real(call.args[0]) * (1 if call.op_type == "ArgMax" else -1)
    error = _uncertain_winner(x, call.error(0), call.named["axis"])
    return call.estimate(error.reshape(call.results[0].shape))


@rule("Hardmax")
def hardmax(call: Call) -> Estimate:
    def of_rows(x: Array, error: Array, axis: int) -> Array:
        return np.broadcast_to(_uncertain_winner(x, error, axis), x.shape)

    if not call.inexact:
        return call.estimate(None)
    arrays = call.args[0], call.error(0)
    return call.estimate(by_rows(of_rows, call.named["axis"], call.kernel.opset, *arrays))


@rule("TopK")
def top_k(call: Call) -> list[Datum]:
    if not call.inexact:
        return call.plain()
    if call.inexact != [0]:
        call.doubts.append("rounding or chance decides the shape that TopK gives")
        return call.all_open()
    axis = call.named["axis"]
    x = real(call.args[0]) * (1 if call.named.get("largest", 1) else -1)
    kept = range(call.results[0].shape[axis])
    uncertain = _uncertain_ranks(x, call.error(0), axis).take(kept, axis)
    return call.plain([_moved(call), np.where(uncertain, np.inf, 0.0)])
