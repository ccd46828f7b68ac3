"""What is out of the ordinary in a program and its data, and so may be why it fails.

A feature says what a program covers, so the plain case is one too. A trait is never the plain case.
"""

import functools
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import onnx

from autoscan.findings.checks import Check
from autoscan.findings.predicates import GraphView, NodeView, TensorView
from autoscan.generate.features import LONG_AXIS
from autoscan.ops.node import ORDINARY_DTYPES
from autoscan.ops.patterns.near_misses import NEAR_MISS
from autoscan.programs.schemas import Parameter, schema_of, versions_of
from autoscan.values import Feeds, Value

Traits = frozenset[str]
EMPTY, RARE_TYPE = "an empty tensor", "a rare type"
_HAZARDS = (EMPTY, RARE_TYPE, "not float32", " constant", " at run time", " = []")
_NOTED = "noted "
_RAISED_IN = f"{_NOTED}raised in: "
_ORDERED = ("Sub", "Div")
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype")
LARGE, PLAIN_OPSET = 60, 21
_MAX_WORDS = 40
_QUOTED = r"""'[^']*'|"[^"]*"|`[^`]*`"""
_INNERMOST_BRACKETS = r"\[[^][]*\]|\([^()]*\)|\{[^{}]*\}"
_TVM_ASIDE = r"\n# Metadata omitted\..*? show it\."  # in mid-sentence, if an operand is constant
_DETAIL = re.compile(r"( > 1| < 0|: (a long axis|unsigned|(u?int|b?float)\d+))$")
_PATH_OR_SYMBOL = r"\S*(/|::)\S*"


def leaves_of(check: Check) -> dict[str, Value]:
    return _weights_of(check.case.model) | check.inputs


def _weights_of(model: onnx.ModelProto) -> dict[str, Value]:
    return {weight.name: onnx.numpy_helper.to_array(weight) for weight in model.graph.initializer}


def hazards_of(model: onnx.ModelProto, inputs: Feeds) -> Traits:
    """The traits that are likeliest to bring bugs of their own into a program."""
    traits = traits_of(GraphView(model, _weights_of(model) | inputs))
    return frozenset(trait for trait in traits if trait.endswith(_HAZARDS))


def traits_of_check(check: Check, values: Mapping[str, Value] | None = None) -> Traits:
    """Of the graph's inputs and weights, unless `values` has its intermediates too."""
    return traits_of(GraphView(check.case.model, values or leaves_of(check)))


def traits_of(view: GraphView) -> Traits:
    """Each operator's name, and its traits as `Op: trait`."""
    counts = Counter(node.op for node in view.nodes)
    found = {*counts, *(f"{op}: more than once" for op, count in counts.items() if count > 1)}
    for node in view.nodes:
        found.update(f"{node.op}: {trait}" for trait in _of_node(node, view))
    return frozenset(found)


def traits_of_tags(tags: Iterable[str], ops: Sequence[str]) -> Traits:
    """What specs noted about these operators, and how a pattern was varied: no node shows that."""
    about = {*ops, *([NEAR_MISS] if len(ops) > 1 else [])}
    return frozenset(f"{_NOTED}{t}" for t in tags if ": " in t and t.partition(": ")[0] in about)


def traits_of_traceback(text: str) -> Traits:
    """The innermost Python function, if there is one, and the way there."""
    frames = re.findall(r'File "[^"]*?([\w.]+\.py)", line (\d+), in (\S+)', text)
    way = f"{zlib.crc32(repr(frames).encode()):08x}"
    return frozenset(f"{_RAISED_IN}{file} {function} {way}" for file, _, function in frames[-1:])


def origins_among(traits: Traits) -> Traits:
    return frozenset(trait for trait in traits if trait.startswith(_RAISED_IN))


def without_tags(traits: Traits) -> Traits:
    return frozenset(trait for trait in traits if not trait.startswith(_NOTED))


def without_details(traits: Traits) -> Traits:
    """Those that a plainest form is known to need. It was not tried with other sizes or tags."""
    return frozenset(trait for trait in without_tags(traits) if not _DETAIL.search(trait))


def operators_among(traits: Traits) -> Traits:
    return frozenset(trait for trait in traits if ":" not in trait)


def is_setting(formal: Parameter, position: int) -> bool:
    """Such as axes or a shape, which are plain when they are constant."""
    return position > 0 and set(formal.dtypes) <= {np.dtype("int64"), np.dtype("int32")}


def _of_node(node: NodeView, view: GraphView) -> Iterator[str]:
    if (schema := schema_of(node.op, node.opset)) is None:
        return
    for version in versions_of(node.op):
        if node.opset < version <= PLAIN_OPSET:
            yield f"before version {version}"
    for attribute in node.proto.attribute:
        value = onnx.helper.get_attribute_value(attribute)
        default = schema.attributes[attribute.name].default_value
        if not default.type or value != onnx.helper.get_attribute_value(default):
            yield from (f"{attribute.name} {kind}" for kind in _of_setting(value))
        if attribute.name in _TYPE_ATTRIBUTES and value in _rare_types():
            yield f"{attribute.name} = {_rare_types()[value]}"  # each has its own conversion
    for formal in (*schema.inputs, *schema.outputs):
        if formal.optional and formal.name in node.operands:
            yield f"{formal.name} given"
    # Of a fusion that ignores the order of operands, it matters at which node.
    if node.op in _ORDERED and (first := node.inputs[0].producer):
        yield f"first operand from {first.op}"
    for position, name in enumerate(node.proto.input):
        if name in view.trace:
            tensor, formal = TensorView(name, view), schema.input_at(position)
            if tensor.constant != is_setting(formal, position):
                yield f"{formal.name} {'constant' if tensor.constant else 'at run time'}"
            if not is_setting(formal, position):
                yield from _of_data(tensor)
            elif tensor.size == 0 or tensor.data.min() < 0:
                yield f"{formal.name} {'< 0' if tensor.size else '= []'}"


@functools.cache
def _rare_types() -> dict[int, str]:
    numbers = onnx.helper.get_all_tensor_dtypes()
    dtypes = {number: onnx.helper.tensor_dtype_to_np_dtype(number) for number in numbers}
    return {number: dtype.name for number, dtype in dtypes.items() if dtype not in ORDINARY_DTYPES}


def _of_setting(value: object) -> Iterator[str]:
    yield "set"
    for item in value if isinstance(value, list) else [value]:
        if isinstance(item, bytes) and re.fullmatch(rb"\w+", item):  # a name, not a formula
            yield f"= {item.decode(errors='replace')}"
        elif isinstance(item, int | float) and (item < 0 or item > 1):
            yield "< 0" if item < 0 else "> 1"


def _of_data(tensor: TensorView) -> Iterator[str]:
    dtype = tensor.data.dtype
    if dtype not in ORDINARY_DTYPES:
        yield RARE_TYPE
    elif dtype != np.float32:
        yield "not float32"
        yield tensor.dtype
        yield from ["integers"] * (dtype.kind in "iu") + ["unsigned"] * (dtype.kind == "u")
    if tensor.size == 0:
        yield EMPTY
    elif dtype.kind not in "OU":
        sizes = np.abs(tensor.data.astype(np.float64))
        notable = {
            "NaN": np.isnan(sizes).any(),
            "infinity": np.isinf(sizes).any(),
            "-0": tensor.has_negative_zero,
            "large values": ((sizes > LARGE) & np.isfinite(sizes)).any(),
            "a long axis": max(tensor.shape, default=0) >= LONG_AXIS,
        }
        yield from (name for name, holds in notable.items() if holds)


def wording_of(message: str, graph: onnx.GraphProto) -> str:
    """What stays of a message without the names, types and numbers of this very program."""
    names = {name for node in graph.node for name in (node.op_type, *node.input, *node.output)}
    line = re.sub(_TVM_ASIDE, "", message).partition("\n")[0]
    line, removed = re.sub(_QUOTED, " ", line), 1
    while removed:
        line, removed = re.subn(_INNERMOST_BRACKETS, " ", line)
    line = re.sub(_PATH_OR_SYMBOL, " ", line)
    words = [
        word
        for word in re.findall(r"\w+", line)
        if len(word) > 2 and word not in names and word not in ("float", "double", "bool")
        if not any(map(str.isdigit, word))
    ]
    return " ".join(words[:_MAX_WORDS])
