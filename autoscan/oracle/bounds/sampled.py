"""The rule for any other operator: shake its operands, and see how far its results move.

An algorithm that is backward stable gives the true result for slightly different operands.
"""

import math

import numpy as np

from autoscan.oracle.bounds.call import Call, rule
from autoscan.oracle.estimate import Datum, Estimate
from autoscan.oracle.precision import (
    FLOAT32,
    distance,
    is_real,
    is_text,
    magnitude,
    precision_of,
)
from autoscan.values import Array

_PAIRS = 2
_ROUNDINGS = 4.0  # of an operand or a result, on the way through the operator
_MARGIN = 3.0  # over the largest movement seen
_TERMS_COVERED = 36  # by those two; longer sums widen the bound
_SHAPED_BY_VALUES = frozenset({"NonZero", "Unique", "NonMaxSuppression", "Range"})
# Operands that are positions. Offsets are added to them, so even a zero is rounded.
_COORDINATES = {"GridSample": 1, "RoiAlign": 1, "DeformConv": 2}
# Their values pass through functions whose error near zero is absolute.
_SATURATING = frozenset({"RNN", "GRU", "LSTM", "SoftmaxCrossEntropyLoss"})


def sampled(call: Call, pairs: int = _PAIRS) -> list[Datum]:
    inexact = call.inexact
    reals = [index for index, dtype in enumerate(call.dtypes) if is_real(dtype)]
    if not inexact and not reals:
        return call.plain()
    if not all(_can_shake(call.operands[index]) for index in inexact):
        return _give_up(call, call.op_type in _SHAPED_BY_VALUES)
    if not all(isinstance(result, np.ndarray | None) for result in call.results):
        return call.all_open() if inexact else call.plain()
    unit = max((precision_of(call.dtypes[index]).unit for index in reals), default=0.0)
    unit *= math.sqrt(max(1, _longest_sum(call) / _TERMS_COVERED))
    moves = _shake(call, _radii(call, _ROUNDINGS * unit), pairs)
    if moves is None:
        return _give_up(call, True)
    errors: list[Array | None] = []
    for index, (result, move) in enumerate(zip(call.results, moves, strict=True)):
        if result is None or (index not in reals and not inexact):
            errors.append(None)
        elif index in reals:
            errors.append(_pooled(call, index, move, unit))
        else:
            errors.append(np.where(move > 0, np.inf, 0.0))
    return call.plain(errors)


def _give_up(call: Call, shape_too: bool) -> list[Datum]:
    if shape_too:
        call.doubts.append(f"rounding or chance decides the shape that {call.op_type} gives")
    return call.all_open()


@rule("Unique", "NonZero", "NonMaxSuppression", "BitCast")
def discrete(call: Call) -> list[Datum]:
    """Exact on exact operands. Otherwise equal elements may part, and zeros be none."""
    if not call.inexact:
        return call.plain()
    if call.op_type == "NonZero":
        x, error = call.args[0], call.error(0)
        unsure = (error > 0) & ~(np.abs(x) > error) if is_real(x.dtype) else error > 0
        return _give_up(call, True) if unsure.any() else call.plain()
    if call.op_type == "NonMaxSuppression":
        return sampled(call)
    return _give_up(call, call.op_type == "Unique")


@rule("AffineGrid")
def affine_grid(call: Call) -> list[Datum]:
    """The base grid runs from -1 to 1, so a position near 0 is rounded like one near 1."""
    estimate = sampled(call)[0]
    if not isinstance(estimate, Estimate):
        return [estimate]
    slopes = magnitude(call.args[0][..., :-1]).sum(-1)
    spatial = tuple(range(1, estimate.value.ndim - 1))
    return [estimate.widened(call.rounding(np.expand_dims(slopes, spatial), _ROUNDINGS))]


@rule("Range")
def arithmetic_progression(call: Call) -> list[Datum]:
    if call.inexact:
        return _give_up(call, True)
    if not call.is_real:
        return call.plain()
    # The spec gives it both as `start + i * delta` and as a loop that adds `delta` each time.
    start, y = call.args[0], call.results[0]
    size = np.maximum.accumulate(magnitude(y)) + magnitude(y - start)
    return call.plain([call.rounding(size, 2 + np.arange(y.size) / 2) * (np.arange(y.size) > 0)])


def _longest_sum(call: Call) -> float:
    """A guess: the longest axis of an operand, or the elements that go into one result."""
    tensors = [arg for arg in call.args if isinstance(arg, np.ndarray)]
    outputs = max(1, np.size(call.results[0]))
    return max((max(*x.shape, x.size / outputs, 1) for x in tensors), default=1)


def _can_shake(operand: Datum) -> bool:
    return (
        isinstance(operand, Estimate)
        and is_real(operand.dtype)
        and bool(np.isfinite(operand.radius).all())
    )


def _radii(call: Call, relative: float) -> dict[int, Array]:
    radii = {}
    for index, operand in enumerate(call.operands):
        if not isinstance(operand, Estimate) or call.args[index].dtype != np.float64:
            continue
        size = magnitude(operand.value)
        if _COORDINATES.get(call.op_type) == index:
            coarsest = max(precision_of(operand.dtype).unit, precision_of(FLOAT32).unit)
            radii[index] = operand.radius + _ROUNDINGS * coarsest * (size + 1)
        elif relative or operand.error is not None:
            radii[index] = operand.radius + relative * size
    return radii


def _shake(call: Call, radii: dict[int, Array], pairs: int) -> list[Array] | None:
    """The most that each result moves as operands move by their radii; None if its shape does."""
    moves = [np.zeros(np.shape(result)) for result in call.results]
    random = np.random.default_rng(0)
    for _ in range(pairs if radii else 0):
        shifts = {i: np.where(random.random(r.shape) < 0.5, r, -r) for i, r in radii.items()}
        up, down = (
            call.rerun({index: call.args[index] + sign * shift for index, shift in shifts.items()})
            for sign in (1, -1)
        )
        for index, old in enumerate(call.results):
            if not np.shape(up[index]) == np.shape(down[index]) == np.shape(old):
                return None
            if old is not None and not is_text(old.dtype):
                move = np.maximum(distance(up[index], old), distance(down[index], old))
                moves[index] = np.maximum(moves[index], move)
    return moves


def _inner_size(call: Call) -> float:
    """Of a gate or a probability, whose rounding stays in a result that is itself near zero."""
    if call.op_type not in _SATURATING:
        return 0.0
    weights = call.arg(2) if call.op_type == "SoftmaxCrossEntropyLoss" else None
    return 0.25 * (1.0 if weights is None else float(magnitude(weights).max(initial=1.0)))


def _pooled(call: Call, index: int, move: Array, unit: float) -> Array:
    """A few samples may all miss an element's worst case, so each gets the typical one too."""
    size = magnitude(call.results[index])
    own = move + _ROUNDINGS * unit * (size + _inner_size(call))
    moved = own[np.isfinite(own) & (own > 0)]
    typical = float(np.median(moved)) if moved.size else 0.0
    if call.op_type in ("DFT", "STFT"):
        # The angles grow to 2πn, and their rounding mixes all results. Narrow types use float32.
        length = max(*size.shape, *call.args[0].shape)
        angles = min(call.precision.unit, precision_of(FLOAT32).unit) * length
        typical = max(typical, (_ROUNDINGS * unit + angles) * size.max(initial=0.0))
    return _MARGIN * (own + typical) + call.precision_of(call.dtypes[index]).underflow * (size > 0)
