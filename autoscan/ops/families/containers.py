"""Sequences and optionals. Helper nodes make them out of tensors, and mostly unpack them again."""

import math

import numpy as np
import onnx

from autoscan.ops import NodeBuilder, Tensor, spec
from autoscan.ops.operands import INDEX_DTYPES, joinable, partition, set_axis
from autoscan.ops.registry import NO_KERNEL
from autoscan.values import BFLOAT16

NO_CONSTANT_SEQUENCE = {"input_sequence constant": "an initializer cannot be a sequence"}
_MOST_READ = 5


def members(node: NodeBuilder, *, alike: bool = False) -> list[Tensor]:
    """Tensors for a sequence. They may differ in shape and in rank."""
    first = node.input("x", max_elements=512, loose=True)
    alike = alike or not node.draw.chance(0.4)
    count = node.draw.one_of((0, 1, 1, 2, 2, 3))
    shape = first.shape if alike else None
    others = [node.input("x", shape, max_elements=512, loose=True) for _ in range(count)]
    node.note("shapes differ", any(other.shape != first.shape for other in others))
    return [first, *others]


def unpacked(node: NodeBuilder, sequence: str, length: int) -> list[str]:
    """The outputs that show a sequence: its elements, maybe its length; or at times itself."""
    if node.dtype == BFLOAT16 or node.draw.chance(0.25):  # SequenceAt lacks bfloat16
        node.note("a sequence is an output")
        return [sequence]
    graph = node.graph
    positions = range(length) if length <= _MOST_READ else (0, 1, length - 2, length - 1)
    literals = [graph.literal(at, name="at", dtype=np.int64) for at in positions]
    elements = [graph.op("SequenceAt", sequence, at) for at in literals]
    if not elements or node.draw.chance():
        elements.append(graph.op("SequenceLength", sequence))
    return elements


def _connect_sequence(node: NodeBuilder, *, may_be_empty: bool = False) -> int:
    """Returns its length."""
    tensors = members(node)
    sequence = node.graph.op("SequenceConstruct", *tensors)
    if may_be_empty and len(tensors) == 1 and node.draw.chance():
        sequence, tensors = node.graph.op("SequenceErase", sequence), []
        node.note("an empty sequence")
    node.connect("input_sequence", sequence)
    return len(tensors)


def _set_position(node: NodeBuilder, length: int, last: int) -> None:
    position = node.draw.integer(0, last)
    node.note("position at the end", position == last)
    node.type_of("position", INDEX_DTYPES)
    node.literal("position", node.draw.signed(position, length) if position < length else position)


@spec("SequenceConstruct", stays_small=NO_KERNEL)
def sequence_construct(node: NodeBuilder) -> list[str]:
    tensors = [node.connect("inputs", tensor) for tensor in members(node)]
    return unpacked(node, node.finish()[0], len(tensors))


@spec("SequenceEmpty", stays_small=NO_KERNEL)
def sequence_empty(node: NodeBuilder) -> list[str]:
    node.set_or_default("dtype", node.dtype, np.dtype(np.float32))
    tensors = members(node) if node.draw.chance(0.7) else []
    (sequence,) = node.finish()
    for tensor in tensors:
        sequence = node.graph.op("SequenceInsert", sequence, tensor)
    return unpacked(node, sequence, len(tensors))


@spec("SequenceAt", omits=NO_CONSTANT_SEQUENCE, stays_small=NO_KERNEL)
def sequence_at(node: NodeBuilder) -> None:
    length = _connect_sequence(node)
    _set_position(node, length, length - 1)


@spec("SequenceLength", omits=NO_CONSTANT_SEQUENCE, stays_small=NO_KERNEL)
def sequence_length(node: NodeBuilder) -> None:
    _connect_sequence(node, may_be_empty=True)


@spec("SequenceErase", omits=NO_CONSTANT_SEQUENCE, stays_small=NO_KERNEL)
def sequence_erase(node: NodeBuilder) -> list[str]:
    length = _connect_sequence(node)
    if node.draw.chance(0.75):
        _set_position(node, length, length - 1)
    return unpacked(node, node.finish()[0], length - 1)


@spec("SequenceInsert", omits=NO_CONSTANT_SEQUENCE, stays_small=NO_KERNEL)
def sequence_insert(node: NodeBuilder) -> list[str]:
    length = _connect_sequence(node, may_be_empty=True)
    node.input("tensor", max_elements=512, dtype=node.dtype)
    if node.draw.chance(0.75):
        _set_position(node, length, length)
    return unpacked(node, node.finish()[0], length + 1)


@spec("ConcatFromSequence", omits=NO_CONSTANT_SEQUENCE)
def concat_from_sequence(node: NodeBuilder) -> None:
    stacks = node.maybe("new_axis", (0, 1), 0)
    x = node.input("x", rank=(1 - stacks, 5), max_elements=1024, loose=True)
    axis = set_axis(node, x.rank + stacks, None)
    others = [
        node.input("x", x.shape if stacks else joinable(node, x, axis), loose=True)
        for _ in range(node.draw.integer(0, 3))
    ]
    node.connect("input_sequence", node.graph.op("SequenceConstruct", x, *others))


@spec("SplitToSequence", stays_small=NO_KERNEL)
def split_to_sequence(node: NodeBuilder) -> list[str]:
    x = node.input("input", rank=(1, 4), max_elements=512)
    size = x.shape[set_axis(node, x.rank, 0)]
    node.maybe("keepdims", (1, 0), 1)
    node.type_of("split", INDEX_DTYPES)
    form = node.draw.one_of(("ones", "chunk", "sizes") if size <= 33 else ("chunk", "sizes"))
    length = size
    if form == "chunk":
        chunk = node.draw.integer(size // 8 + 1, size + 1)
        node.literal("split", chunk)
        node.note("a chunk size that does not divide", size % chunk > 0)
        length = math.ceil(size / chunk)
    elif form == "sizes":
        length = node.draw.integer(1, min(max(size, 1), 4))
        node.literal("split", partition(node, size, length))
        node.note("a list of one size", length == 1)
    return unpacked(node, node.finish()[0], length)


def _content(node: NodeBuilder) -> tuple[str, int | None]:
    """What an optional holds: a tensor, or a sequence and its length."""
    if node.dtype == BFLOAT16 or not node.draw.chance(0.3):  # SequenceConstruct lacks bfloat16
        return node.input("x", loose=True).name, None
    node.note("of a sequence")
    tensors = members(node)
    return node.graph.op("SequenceConstruct", *tensors), len(tensors)


def _element_type(node: NodeBuilder, *, of_sequence: bool) -> onnx.TypeProto:
    tensor = onnx.helper.make_tensor_type_proto(
        onnx.helper.np_dtype_to_tensor_dtype(node.dtype), None
    )
    return onnx.helper.make_sequence_type_proto(tensor) if of_sequence else tensor


def _wrapped(node: NodeBuilder, content: str) -> str:
    """Since version 18, the readers of an optional take a plain value too."""
    if node.version >= 18 and node.draw.chance(0.3):
        node.note("of a plain value")
        return content
    return node.graph.op("Optional", content)


@spec("Optional", stays_small=NO_KERNEL)
def optional(node: NodeBuilder) -> list[str]:
    if node.draw.chance(0.25):
        node.set("type", _element_type(node, of_sequence=node.draw.chance(0.3)))
        (empty,) = node.finish()
        return [empty if node.draw.chance(0.25) else node.graph.op("OptionalHasElement", empty)]
    content, length = _content(node)
    node.connect("input", content)
    if node.draw.chance(0.3):
        node.set("type", _element_type(node, of_sequence=length is not None))
    (full,) = node.finish()
    if node.draw.chance(0.2):
        node.note("an optional is an output")
        return [full]
    element = node.graph.op("OptionalGetElement", full)
    return [element] if length is None else unpacked(node, element, length)


@spec("OptionalGetElement", stays_small=NO_KERNEL)
def optional_get_element(node: NodeBuilder) -> list[str]:
    content, length = _content(node)
    node.connect("input", _wrapped(node, content))
    (element,) = node.finish()
    return [element] if length is None else unpacked(node, element, length)


@spec("OptionalHasElement", stays_small=NO_KERNEL)
def optional_has_element(node: NodeBuilder) -> None:
    if not node.draw.chance(0.4):
        node.connect("input", _wrapped(node, _content(node)[0]))
    elif node.version < 18 or node.draw.chance(0.6):
        element = _element_type(node, of_sequence=node.draw.chance(0.3))
        node.connect("input", node.graph.op("Optional", type=element))
        node.note("of an empty optional")
