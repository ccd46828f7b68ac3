"""Whether a layout took effect, read from the fused kernels and the tensors between them."""

import re
from typing import Any

import tvm
from tvm import relax, s_tir, tirx

from autoscan.backends.protocol import Evidence
from autoscan.backends.tvm.layouts import operator_of, shape_of
from autoscan.backends.tvm.packing import PACKINGS, Packing
from autoscan.backends.tvm.schedule import find_all


def layout_evidence(mod: tvm.IRModule, layout: str, problems: list[str]) -> Evidence:
    packing = PACKINGS[layout]
    values = {b.var: b.value for b in find_all(mod["main"].body, relax.VarBinding)}
    calls = [value for value in values.values() if operator_of(value) == "call_tir"]
    packed = _packed_calls(calls, values, packing)
    plain = [
        call
        for call in calls
        if not (_is(call, "pack|unpack") or call in packed) and _has_rank(call, packing)
    ]
    if problems:
        fallback = f"autoscan could not pack {problems[0]}"
    elif missed := [call for call in plain if not packed or _is_anchor(mod, call, packing)]:
        fallback = f"{', '.join(call.args[0].name_hint for call in missed)} ran in nchw"
    elif packed:
        shapes = {call.args[0].name_hint: list(map(_extent, _shape(call))) for call in packed}
        return Evidence(facts={"layout": layout, "packed_kernels": shapes})
    else:
        return Evidence(not_applicable=("layout",), facts={"layout": "nchw"})
    return Evidence({"layout": fallback}, facts={"layout": "nchw"})


def _packed_calls(calls: list[Any], values: dict[Any, Any], packing: Packing) -> dict[Any, None]:
    """The kernels whose result has the packed form and leads to an unpack kernel."""
    packed: dict[Any, None] = {}
    pending = [call.args[1] for call in calls if _is(call, "unpack")]
    while pending:
        value = pending.pop()
        if isinstance(value, relax.Var):
            pending += [values[value]] if value in values else []
        elif isinstance(value, relax.Tuple):
            pending.extend(value.fields)
        elif isinstance(value, relax.TupleGetItem):
            pending.append(value.tuple_value)
        elif operator_of(value) != "call_tir" or _is(value, "pack|unpack") or value in packed:
            continue
        elif _fits(_shape(value), packing):
            packed[value] = None
            pending.append(value.args[1])
    return packed


def _is(call: Any, names: str) -> bool:
    return bool(re.fullmatch(rf"({names})\d*", call.args[0].name_hint))


def _shape(call: Any) -> list[Any]:
    if isinstance(call.ty, tvm.ir.TupleType):
        return list(call.ty.fields[0].shape.values)
    return shape_of(call) or []


def _extent(extent: Any) -> int | str:
    return int(extent) if isinstance(extent, tirx.IntImm) else str(extent)


def _fits(shape: list[Any], packing: Packing) -> bool:
    axes = zip(reversed(packing.physical), map(_extent, reversed(shape)), strict=False)
    blocks = all(extent == packing.block for axis, extent in axes if axis.islower())
    return blocks and len(shape) >= len(packing.physical)


def _has_rank(call: Any, packing: Packing) -> bool:
    ranks = [getattr(operand.ty, "ndim", 0) for operand in call.args[1].fields]
    return packing.applies_to(len(_shape(call))) and any(map(packing.applies_to, ranks))


def _is_anchor(mod: tvm.IRModule, call: Any, packing: Packing) -> bool:
    """Does the kernel hold an operator that the layout is made for?"""
    pattern = "matmul" if packing.is_fractal else "conv2d|pool_"
    blocks = find_all(mod[call.args[0]].body, s_tir.SBlock)
    return any(re.search(pattern, block.name_hint) for block in blocks)
