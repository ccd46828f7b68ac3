"""Scatters that add, multiply or compare the updates that meet in one element."""

import numpy as np

from autoscan.oracle.bounds.call import Call
from autoscan.oracle.bounds.reductions import product_error
from autoscan.oracle.bounds.summation import from_moments
from autoscan.oracle.estimate import Datum
from autoscan.oracle.precision import magnitude
from autoscan.values import Array


def scattered_with_reduction(call: Call) -> list[Datum]:
    def scatter(data: Array, updates: Array) -> Array:
        return call.rerun({0: np.asarray(data), 2: np.asarray(updates)})[0]

    if call.error(1) is not None or (call.inexact and not call.is_real):
        return call.all_open()
    if not call.is_real:
        return call.plain()
    reduction, data, updates = call.named["reduction"], call.operands[0], call.operands[2]
    if reduction == "mul":
        return call.plain([product_error(call, (0, 2), scatter)])
    sign = -1 if reduction == "min" else 1
    carried = sign * scatter(sign * data.radius, sign * updates.radius)
    if reduction != "add":
        return call.plain([carried])
    count = scatter(np.zeros(data.value.shape), np.ones(updates.value.shape))
    total = scatter(magnitude(data.value), magnitude(updates.value))
    own = from_moments(call.precision, count, total, 0.5 * total, one_sign=True)
    return call.plain([carried + np.where(count > 0, own, 0.0)])
