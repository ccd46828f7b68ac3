"""Splits a large node along its first axis, so that its float64 temporaries stay small."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from autoscan.oracle.bounds.elementwise import ELEMENTWISE
from autoscan.oracle.estimate import Datum, Estimate, Possible
from autoscan.oracle.kernel import Kernel

_PER_SAMPLE = frozenset(
    {"Conv", "ConvTranspose", "AveragePool", "MaxPool", "LpPool", "BatchNormalization", "Cast"}
)
_ALONG_AN_AXIS = frozenset({"Softmax", "LogSoftmax", "LayerNormalization"})


def batched_operands(kernel: Kernel, operands: list[Any]) -> list[int]:
    """The operands whose first axis is the result's. Empty if the node cannot be split."""
    if len(kernel.node.output) != 1 or kernel.attributes.get("training_mode"):
        return []
    if kernel.op_type in _PER_SAMPLE:
        # Each batch would prepare the weights again.
        return [0] if operands[0].value.size == max(o.value.size for o in operands if o) else []
    if kernel.op_type not in ELEMENTWISE and kernel.op_type not in _ALONG_AN_AXIS:
        return []
    shapes = {i: operand.value.shape for i, operand in enumerate(operands) if operand}
    whole = np.broadcast_shapes(*shapes.values())
    if kernel.op_type in _ALONG_AN_AXIS and kernel.attributes["axis"] % len(whole) == 0:
        return []
    return [i for i, shape in shapes.items() if len(shape) == len(whole) and shape[0] == whole[0]]


def in_batches(
    evaluate: Callable[[list[Datum]], Any], operands: list[Any], batched: list[int], elements: int
) -> Estimate:
    length = len(operands[batched[0]].value)
    rows = max(1, elements * length // max(operands[index].value.size for index in batched))
    arrays: dict[str, Any] = {"value": None, "error": None, "stored_error": None}
    signed = scattered = True
    ranges: list[tuple[slice, Possible]] = []
    for start in range(0, length, rows):
        part = slice(start, start + rows)
        (result,) = evaluate(
            [_part(o, part) if i in batched else o for i, o in enumerate(operands)]
        )
        signed &= result.signed_zeros
        scattered &= result.scattered
        if result.possible:
            ranges.append((part, result.possible))
        if result.stored_error is not None and arrays["stored_error"] is None and start:
            arrays["stored_error"] = None if arrays["error"] is None else arrays["error"].copy()
        for name, whole in arrays.items():
            piece = getattr(result, name)
            if piece is None and name == "stored_error" and whole is not None:
                piece = result.error
            if piece is not None:
                if whole is None:
                    whole = arrays[name] = np.zeros((length, *piece.shape[1:]), piece.dtype)
                whole[part] = piece
    possible = _joined(ranges, arrays["value"].shape) if ranges else None
    result = replace(result, summands=None)
    return replace(result, **arrays, signed_zeros=signed, scattered=scattered, possible=possible)


def _joined(ranges: list[tuple[slice, Possible]], shape: tuple[int, ...]) -> Possible:
    low, high, nan = np.full(shape, -np.inf), np.full(shape, np.inf), np.ones(shape, bool)
    for part, possible in ranges:
        low[part], high[part], nan[part] = possible.low, possible.high, possible.nan
    return Possible(low, high, nan)


def _part(whole: Estimate, part: slice) -> Estimate:
    error = None if whole.error is None else whole.error[part]
    value, whole = whole.value[part], replace(whole, summands=None)
    return replace(whole, value=value, error=error, stored_error=None, step=None, possible=None)
