"""The features of a failing program that are out of the ordinary, and so may be why it fails.

Coverage counts the plain case as a feature too. A cause is never the plain case.
"""

import functools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import onnx

from autoscan.generate.features import AT_RUN_TIME, CONSTANT, GIVEN, LONG_AXIS, Feature, Features
from autoscan.ops.node import ORDINARY_DTYPES
from autoscan.ops.patterns.near_misses import NEAR_MISS
from autoscan.programs.edits import leaves_of
from autoscan.programs.schemas import Parameter, versions_of
from autoscan.programs.views import GraphView, NodeView, TensorView
from autoscan.values import Feeds

EMPTY, RARE_TYPE, SYMBOLIC = "an empty tensor", "a rare type", "a symbolic size"
SPECIAL_VALUES = NAN, INFINITY, NEGATIVE_ZERO = "NaN", "infinity", "-0"
LARGE, PLAIN_OPSET = 60, 21
# Backends have separate code for these.
_RARE_KINDS = {"an 8-bit float": "float8", "under 8 bits": "u?int[24]$|float[46]_"}
_RISKY = (EMPTY, RARE_TYPE, SYMBOLIC, "not float32", CONSTANT, AT_RUN_TIME, "= []")
_SIZED_TYPES = {dtype.name for dtype in ORDINARY_DTYPES} - {"bool", "object"}
_DETAILS = {"> 1", "< 0", "a long axis", "unsigned", *_SIZED_TYPES}
_ORDERED = ("Sub", "Div")
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype")


def unusual_features(view: GraphView) -> Features:
    """Each operator is one too. Those of the data have no aspect."""
    counts = Counter(node.op for node in view.nodes)
    found = {Feature(op, "") for op in counts}
    found.update(Feature(op, "", "more than once") for op, count in counts.items() if count > 1)
    for node in view.nodes:
        found.update(Feature(node.op, *feature) for feature in _of_node(node, view))
    return frozenset(found)


def risky_features(model: onnx.ModelProto, inputs: Feeds) -> Features:
    """Those that are likeliest to bring bugs of their own into a program."""
    features = unusual_features(GraphView(model, leaves_of(model, inputs)))
    return frozenset(feature for feature in features if feature.value in _RISKY)


def setting_features(model: onnx.ModelProto, inputs: Feeds) -> Features:
    """Those of attributes, operands and versions, and none of the data."""
    features = unusual_features(GraphView(model, leaves_of(model, inputs)))
    return frozenset(feature for feature in features if feature.aspect)


def tag_features(tags: Iterable[str], ops: Sequence[str]) -> Features:
    """What specs noted about these operators, and how a pattern was varied: no node shows that."""
    about = tuple(f"{name}: " for name in (*ops, *([NEAR_MISS] if len(ops) > 1 else [])))
    return frozenset(Feature.of_tag(tag) for tag in tags if tag.startswith(about))


def without_tags(features: Features) -> Features:
    return frozenset(feature for feature in features if feature.operator)


def without_details(features: Features) -> Features:
    """Those that a canonical form is known to need. It was not tried with other sizes or tags."""
    return frozenset(each for each in without_tags(features) if each.value not in _DETAILS)


def is_setting(formal: Parameter, position: int) -> bool:
    """Such as axes or a shape, which are plain when they are constant."""
    return position > 0 and set(formal.dtypes) <= {np.dtype("int64"), np.dtype("int32")}


def _of_node(node: NodeView, view: GraphView) -> Iterator[tuple[str, str | int]]:
    if (schema := node.packaged_schema) is None:
        return
    for version in versions_of(node.op):
        if node.opset < version <= PLAIN_OPSET:
            yield "before version", version
    for attribute in node.proto.attribute:
        value = onnx.helper.get_attribute_value(attribute)
        default = getattr(schema.attributes.get(attribute.name), "default_value", None)
        if not (default and default.type) or value != onnx.helper.get_attribute_value(default):
            yield from ((attribute.name, kind) for kind in _of_setting(value))
        if attribute.name in _TYPE_ATTRIBUTES and value in _rare_types():
            yield attribute.name, f"= {_rare_types()[value]}"  # each has its own conversion
    for formal in (*schema.inputs, *schema.outputs):
        if formal.optional and formal.name in node.operands:
            yield formal.name, GIVEN
    # Of a fusion that ignores the order of operands, it matters at which node.
    if node.op in _ORDERED and (first := node.inputs[0].producer):
        yield "first operand from", first.op
    for position, name in enumerate(node.proto.input):
        if name in view.trace:
            tensor, formal = TensorView(name, view), schema.input_at(position)
            if tensor.constant != is_setting(formal, position):
                yield formal.name, CONSTANT if tensor.constant else AT_RUN_TIME
            if not is_setting(formal, position):
                yield from (("", kind) for kind in _of_data(tensor))
                yield from [("", SYMBOLIC)] * (name in view.symbolic_inputs)
            elif tensor.size == 0 or tensor.data.min() < 0:
                yield formal.name, "< 0" if tensor.size else "= []"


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
        yield from (kind for kind, pattern in _RARE_KINDS.items() if re.match(pattern, dtype.name))
    elif dtype != np.float32:
        yield "not float32"
        yield tensor.dtype
        yield from ["integers"] * (dtype.kind in "iu") + ["unsigned"] * (dtype.kind == "u")
    if tensor.size == 0:
        yield EMPTY
    elif dtype.kind not in "OU":
        sizes = np.abs(tensor.data.astype(np.float64))
        notable = {
            NAN: np.isnan(sizes).any(),
            INFINITY: np.isinf(sizes).any(),
            NEGATIVE_ZERO: tensor.has_negative_zero,
            "large values": ((sizes > LARGE) & np.isfinite(sizes)).any(),
            "a long axis": max(tensor.shape, default=0) >= LONG_AXIS,
        }
        yield from (name for name, holds in notable.items() if holds)
