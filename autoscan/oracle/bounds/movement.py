"""Operators that only move elements: each keeps the error that it came with."""

from typing import Any

import numpy as np

from autoscan.oracle.bounds.call import Call, rule
from autoscan.oracle.bounds.scatters import scattered_with_reduction
from autoscan.oracle.estimate import Datum, each, estimates_in

_ALL = range(1 << 30)
# The operands that hold data. The others say where it goes.
_DATA: dict[str, range | tuple[int, ...]] = {
    **dict.fromkeys(
        """CenterCropPad Compress ConcatFromSequence DepthToSpace Expand Flatten Gather
        GatherElements GatherND Identity Optional OptionalGetElement Reshape ReverseSequence
        SequenceAt SequenceErase Slice SpaceToDepth Split SplitToSequence Squeeze Tile Transpose
        Trilu Unsqueeze MaxUnpool""".split(),  # noqa: SIM905
        (0,),
    ),
    **dict.fromkeys(("Scatter", "ScatterElements", "ScatterND", "Pad"), (0, 2)),
    **dict.fromkeys(("SequenceInsert", "TensorScatter"), (0, 1)),
    **dict.fromkeys(("Concat", "SequenceConstruct"), _ALL),
    **dict.fromkeys(("Constant", "ConstantOfShape", "SequenceEmpty"), ()),
    "OneHot": (2,),
}
# Their other operands choose elements, and have no say in the shape.
_INDEXED = frozenset({"Gather", "GatherElements", "GatherND", "ReverseSequence", "Trilu"})
# These are as rightly computed by arithmetic, which may lose the sign of a zero.
_BY_ARITHMETIC = frozenset({"OneHot", "MaxUnpool", "Trilu"})


def data_operands(call: Call) -> list[int]:
    """Empty for an operator that does more than move elements."""
    return [index for index in range(len(call.operands)) if index in _DATA.get(call.op_type, ())]


@rule(*_DATA)
def moved(call: Call) -> list[Datum]:
    if call.op_type == "Identity":
        return [call.operands[0]]
    if call.named.get("reduction", "none") != "none":
        return scattered_with_reduction(call)
    data = data_operands(call)
    sources = [item for index in data for item in estimates_in(call.operands[index])]
    traits: dict[str, Any] = {
        "signed_zeros": call.op_type not in _BY_ARITHMETIC and all(s.signed_zeros for s in sources),
        "quantised": any(source.quantised for source in sources),
    }
    inexact = call.inexact
    if not inexact:
        return call.plain(**traits)
    if not set(inexact) <= set(data):
        if call.op_type not in _INDEXED and not call.op_type.startswith("Scatter"):
            call.doubts.append(f"rounding or chance decides the shape that {call.op_type} gives")
        return call.all_open()
    radii = {index: each(lambda item: item.radius, call.operands[index]) for index in data}
    errors = call.rerun(radii)
    if call.op_type == "Pad" and call.named.get("value"):  # an attribute, which is exact
        zeros = call.rerun({0: np.zeros(call.args[0].shape)})[0]
        errors = [errors[0] - zeros]
    return call.plain(errors, **traits)


@rule("Shape", "Size", "SequenceLength", "OptionalHasElement", "EyeLike")
def shape_only(call: Call) -> list[Datum]:
    return call.plain()
