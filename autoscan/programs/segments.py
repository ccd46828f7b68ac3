"""Where to cut a model, so that no bound grows wide and no mask spreads.

A segment holds at most one long sum, with the nodes before and after it that backends fuse in.
"""

from collections.abc import Callable, Iterator

import onnx

from autoscan.programs.dataflow import Dataflow, is_random
from autoscan.programs.models import subgraphs
from autoscan.programs.weights import size_of

_LAYER_WORDS = ("MatMul", "Gemm", "Conv", "Einsum", "Attention", "RNN", "GRU", "LSTM", "FT")
_LEADING_IN = frozenset(
    {"Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Pad"}
    | {"DequantizeLinear", "DynamicQuantizeLinear"}
)
# The least error in an operand may change their result by any amount.
_JUMPS = frozenset(
    {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Floor", "Ceil", "Round", "Sign"}
    | {"ArgMax", "ArgMin", "TopK", "Hardmax", "NonZero", "Unique", "NonMaxSuppression", "Range"}
)
_TO_FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)
_PART_BYTES = 256 << 20


def is_layer(node: onnx.NodeProto) -> bool:
    return any(word in node.op_type for word in _LAYER_WORDS) or any(subgraphs(node))


def is_jump(node: onnx.NodeProto) -> bool:
    if node.op_type == "Cast":
        return all(a.i not in (*_TO_FLOATS, onnx.TensorProto.DOUBLE) for a in node.attribute)
    return node.op_type in _JUMPS


def quantises(node: onnx.NodeProto) -> bool:
    return node.op_type in ("QuantizeLinear", "QGemm") or node.op_type.startswith("QLinear")


def unquantised(flow: Dataflow, name: str) -> str:
    """The tensor that an inner QuantizeLinear's result stands for; any other, itself."""
    node = flow.nodes[flow.producers[name]]
    return node.input[0] if node.op_type == "QuantizeLinear" and name not in flow.outputs else name


def choose_cuts(flow: Dataflow, has_reference: Callable[[onnx.NodeProto], bool]) -> set[str]:
    """The tensors to compare besides the outputs."""
    cuts: set[str] = set()
    for position in flow.order:
        node, results = flow.nodes[position], flow.writes[position]
        operands = [name for name in flow.values_read(position) if name not in flow.fixed]
        if not has_reference(node):
            cuts.update(operands, results)
        if is_random(node) or (quantises(node) and operands):
            cuts.update(results)
        if is_layer(node) or is_jump(node):
            cuts.update(_before_leading_in(flow, name) for name in operands)
        for name in results if node.op_type != "Constant" else ():
            readers = flow.readers[name]
            if readers and not any(name in flow.values_read(reader) for reader in readers):
                cuts.add(name)  # no other tensor would show its values
    _part_joining_layers(flow, cuts)
    return {name for name in cuts if name in flow.producers} - set(flow.outputs)


def _part_joining_layers(flow: Dataflow, cuts: set[str]) -> None:
    """Where the results of two layers meet, as in a residual sum, the earlier is cut off."""
    layer_of: dict[str, int] = {}  # the layer that a tensor has come through since the last cut
    for position in flow.order:
        operands = (name for name in flow.values_read(position) if name not in cuts)
        joining = {name: layer_of[name] for name in operands if name in layer_of}
        if is_layer(flow.nodes[position]) and not flow.fixed.issuperset(flow.writes[position]):
            layer_of |= dict.fromkeys(flow.writes[position], position)
        elif joining:
            latest = max(joining.values())
            cuts.update(name for name, layer in joining.items() if layer != latest)
            layer_of |= dict.fromkeys(flow.writes[position], latest)


def _before_leading_in(flow: Dataflow, name: str) -> str:
    while name in flow.producers:
        node = flow.nodes[flow.producers[name]]
        if node.op_type not in _LEADING_IN or node.input[0] in flow.fixed:
            break
        name = node.input[0]
    return name


def parts_by_weight(flow: Dataflow) -> Iterator[list[int]]:
    """Runs of nodes whose weights fit one build."""
    part: list[int] = []
    total = 0
    for position in flow.order:
        size = sum(size_of(flow.weights[n]) for n in flow.reads[position] if n in flow.weights)
        if part and size > _PART_BYTES >> 8 and total + size > _PART_BYTES:
            yield part
            part, total = [], 0
        part.append(position)
        total += size
    yield part
