"""The rule for any other operator: shake its operands, and see how far its results move."""

import numpy as np

from autoscan.oracle.bounds.call import Call
from autoscan.oracle.estimate import Datum, Estimate
from autoscan.oracle.precision import distance, is_real, is_text, magnitude, precision_of
from autoscan.values import Array

_SAMPLES = 4
_ROUNDINGS = 4.0  # of an operand or a result, on the way through the operator
_MARGIN = 3.0  # over the largest movement seen
_SHAPED_BY_VALUES = frozenset({"NonZero", "Unique", "NonMaxSuppression", "Range"})


def sampled(call: Call) -> list[Datum]:
    inexact = call.inexact
    reals = [index for index, dtype in enumerate(call.dtypes) if is_real(dtype)]
    if not inexact and not reals:
        return call.plain()
    if not all(_can_shake(call.operands[index]) for index in inexact):
        if call.op_type in _SHAPED_BY_VALUES:
            call.doubts.append(f"rounding or chance decides the shape that {call.op_type} gives")
        return call.all_open()
    if not all(isinstance(result, np.ndarray | None) for result in call.results):
        return call.all_open() if inexact else call.plain()
    unit = max((precision_of(call.dtypes[index]).unit for index in reals), default=0.0)
    moves = shake(call, _radii(call, _ROUNDINGS * unit))
    if moves is None and reals:  # its own rounding cannot change a shape, only its operands' can
        moves = shake(call, _radii(call, 0.0))
    if moves is None:
        call.doubts.append(f"rounding decides the shape that {call.op_type} gives")
        return call.all_open()
    errors: list[Array | None] = []
    for index, (result, move) in enumerate(zip(call.results, moves, strict=True)):
        if result is None or (index not in reals and not inexact):
            errors.append(None)
        elif index in reals:
            errors.append(_pooled(magnitude(result), move, unit, call, index))
        else:
            errors.append(np.where(move > 0, np.inf, 0.0))
    return call.plain(errors)


def _can_shake(operand: Datum) -> bool:
    return (
        isinstance(operand, Estimate)
        and is_real(operand.dtype)
        and bool(np.isfinite(operand.radius).all())
    )


def _radii(call: Call, relative: float) -> dict[int, Array]:
    return {
        index: operand.radius + relative * magnitude(operand.value)
        for index, operand in enumerate(call.operands)
        if isinstance(operand, Estimate)
        and call.args[index].dtype == np.float64
        and (relative or operand.error is not None)
    }


def shake(call: Call, radii: dict[int, Array]) -> list[Array] | None:
    """The most that each result moves as operands move by their radii; None if its shape does."""
    moves = [np.zeros(np.shape(result)) for result in call.results]
    random = np.random.default_rng(0)
    for sample in range(_SAMPLES if radii else 0):
        # Samples come in opposite pairs, so that both sides of a jump are seen.
        if sample % 2 == 0:
            shifts = {i: r * random.choice((-1.0, 1.0), r.shape) for i, r in radii.items()}
        else:
            shifts = {i: -shift for i, shift in shifts.items()}
        results = call.rerun({index: call.args[index] + shift for index, shift in shifts.items()})
        for index, (new, old) in enumerate(zip(results, call.results, strict=True)):
            if np.shape(new) != np.shape(old):
                return None
            if old is not None:
                move = new != old if is_text(old.dtype) else distance(new, old)
                moves[index] = np.maximum(moves[index], move)
    return moves


def _pooled(size: Array, move: Array, unit: float, call: Call, index: int) -> Array:
    """A few samples may all miss an element's worst case, so each gets the typical one too."""
    own = move + _ROUNDINGS * unit * size
    finite = own[np.isfinite(own) & (own > 0)]
    typical = float(finite.mean()) if finite.size else 0.0
    return _MARGIN * (own + typical) + precision_of(call.dtypes[index]).underflow * (size > 0)
