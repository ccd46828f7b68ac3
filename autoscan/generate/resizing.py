"""Whether a program is still valid with larger inputs.

Neither ONNX's inference nor the reference notices every misfit between operands, so a node's
shapes may change only in ways that are valid for its kind.
"""

from collections.abc import Mapping

import onnx

from autoscan.errors import InternalError
from autoscan.ops import all_specs
from autoscan.oracle import Reference
from autoscan.programs.instance import Instance
from autoscan.programs.models import InvalidProgram, names_read_by, subgraphs
from autoscan.programs.surgery import looks_like_a_shape
from autoscan.values import Value, tensors_in

Trace = Mapping[str, Value]

# The reference fails on any misfit of their operands, as it does with a single operand.
_CHECKED = frozenset(
    {"MatMul", "Concat", "Gather", "Where", "Clip", "Dropout", "CumSum", "Trilu", "TopK"}
    | {"Reshape", "Expand", "Squeeze", "Unsqueeze", "Slice", "Split", "Tile", "Pad", "Resize"}
)
_WITH_CHANNELS = frozenset({"Conv", "BatchNormalization", "InstanceNormalization"})


def traced(instance: Instance) -> tuple[onnx.ModelProto, Trace] | None:
    """None if the reference has no result for a node, even one that no output needs."""
    try:
        model = instance.model()
        trace = Reference(model).trace(instance.data_set(0))
    except (InvalidProgram, InternalError):  # the reference may raise anything on a misfit
        return None
    written = (name for node in model.graph.node for name in node.output if name)
    return (model, trace) if all(name in trace for name in written) else None


def is_valid_growth(before: Trace, grown: Instance) -> bool:
    """`before` has the values of the program that it has grown from."""
    if (found := traced(grown)) is None:
        return False
    model, after = found
    return all(stays_valid(node, before, after) for node in model.graph.node)


def stays_valid(node: onnx.NodeProto, before: Trace, after: Trace) -> bool:
    names = names_read_by(node)
    old, new = ([t.shape for name in names for t in tensors_in(v[name])] for v in (before, after))
    if old == new:
        return True
    if node.domain or any(subgraphs(node)) or list(map(len, old)) != list(map(len, new)):
        return False  # a body declares its shapes, and other domains tie them to attributes
    if len(old) == 1 or _is_checked(node.op_type):
        return True
    if node.op_type in _WITH_CHANNELS:
        return old[1:] == new[1:] and old[0][1:2] == new[0][1:2]
    # Otherwise the first operand may grow, with those of its shape, in sizes that no other has.
    grown = {size for size, larger in zip(old[0], new[0], strict=True) if size != larger}
    settings = (before[name] for name in names if looks_like_a_shape(before[name]))
    numbers = {int(number) for each in settings for t in tensors_in(each) for number in t.flat}
    return grown.isdisjoint(numbers) and all(
        now == new[0] if was == old[0] else now == was and grown.isdisjoint(was)
        for was, now in zip(old, new, strict=True)
    )


def _is_checked(op: str) -> bool:
    broadcasts = op in all_specs() and all_specs()[op].is_elementwise and op != "PRelu"
    return broadcasts or op in _CHECKED or op.startswith("Reduce")
