"""The features of a program: what makes it worth compiling, and what a run has covered."""

import functools
import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, get_args

import numpy as np

from autoscan.programs.config import OpConfig, TensorConfig
from autoscan.programs.data import LARGE_ELEMENTS, Fill
from autoscan.programs.instance import Instance
from autoscan.programs.nodes import operand_names, schema_for
from autoscan.programs.schemas import Schema

LONG_AXIS = 64
GIVEN, LEFT_OUT, CONSTANT, AT_RUN_TIME = "given", "left out", "constant", "at run time"
_ALL, _AXIS_OF_ONE, _LONG = "all", "with an axis of 1", "with a long axis"
_FILLED = {fill: f"filled with {fill}" for fill in get_args(Fill)}
_INCIDENTAL_VALUES = frozenset({_AXIS_OF_ONE, _LONG, *_FILLED.values()})
_PLAIN_VALUES = frozenset({LEFT_OUT, AT_RUN_TIME, _AXIS_OF_ONE, "= 0", "= 1", "has 0", "has 1"})
_RANGES = frozenset({"< 1", "> 1"})
_COUNTED = ("inputs", "outputs")


class Rank(int):
    """As the value of a feature."""


class Feature(NamedTuple):
    """Such as ("Conv", "group", "> 1"). Its English form is for display, and is never parsed."""

    operator: str  # empty for a tag, which is about the whole program
    aspect: str  # an attribute, an operand, "version", ...
    value: str | int = ""  # a number for a version, a rank or a count

    @classmethod
    def of_tag(cls, tag: str) -> "Feature":
        return cls("", tag)

    @property
    def is_plain(self) -> bool:
        """Shrinking ends at these whatever the cause, so they say nothing about it."""
        return isinstance(self.value, int) or self.value in _PLAIN_VALUES

    @property
    def is_rank(self) -> bool:
        return isinstance(self.value, Rank)

    @property
    def is_range(self) -> bool:
        return self.value in _RANGES

    @property
    def is_context(self) -> bool:
        """A version, a rank, a count or constant operands: a backend has a path for each."""
        return isinstance(self.value, int) or self.aspect == _ALL

    @property
    def is_incidental(self) -> bool:
        return self.value in _INCIDENTAL_VALUES

    def __str__(self) -> str:
        return _label(self)


Features = frozenset[Feature]


@functools.cache
def _label(feature: Feature) -> str:
    operator, aspect, value = feature
    is_count = aspect in _COUNTED and isinstance(value, int)
    text = f"{value} {aspect}" if is_count else f"{aspect} {value}".strip()
    return f"{operator}: {text}" if operator else text


def labels(features: Iterable[Feature]) -> frozenset[str]:
    """As reports show them and stored files hold them."""
    return frozenset(map(_label, features))


def features_of(instance: Instance) -> Features:
    found = set(map(Feature.of_tag, instance.program.tags))
    for op in instance.program.ops:
        found.update(Feature(op.type, *feature) for feature in _of_node(op, instance))
    return frozenset(found)


def features_in_schema(schema: Schema) -> set[Feature]:
    """The features that the specification alone calls for, types aside."""
    wanted: set[tuple[str, str | int]] = {("version", schema.version)}
    for name, attribute in schema.attributes.items():
        wanted |= {(name, GIVEN)} if attribute.required else {(name, GIVEN), (name, LEFT_OUT)}
    for formal in schema.inputs:
        wanted |= {(formal.name, CONSTANT), (formal.name, AT_RUN_TIME)}
        wanted |= {(formal.name, LEFT_OUT)} if formal.optional else set()
    for formal in schema.outputs:
        if formal.optional:
            wanted |= {(f"output {formal.name}", GIVEN), (f"output {formal.name}", LEFT_OUT)}
    return {Feature(schema.op, *feature) for feature in wanted}


def _of_node(op: OpConfig, instance: Instance) -> Iterator[tuple[str, str | int]]:
    schema = schema_for(op, instance.opset)
    program = instance.program
    yield "version", schema.version
    for name in schema.attributes:
        if (value := op.attrs.get(name)) is None:
            yield name, LEFT_OUT
        else:
            yield name, GIVEN
            yield from ((name, kind) for kind in kinds_of(value))
    outputs = operand_names(op.outputs, schema.outputs, op.type)
    for formal, name in zip(schema.outputs, outputs + [""] * len(schema.outputs), strict=False):
        if formal.optional:
            yield f"output {formal.name}", GIVEN if name else LEFT_OUT
        elif formal.variadic:
            yield "outputs", min(len(outputs), 4)
    names = operand_names(op.inputs, schema.inputs, op.type)
    tensors = program.tensors
    for position, name in enumerate(names + [""] * (len(schema.inputs) - len(names))):
        label = schema.input_at(position).name if schema.inputs else ""
        if not name:
            yield label, LEFT_OUT
            continue
        yield label, CONSTANT if name in program.weights else AT_RUN_TIME
        if name in tensors:
            yield from _of_tensor(label, tensors[name])
    if schema.inputs and schema.inputs[-1].variadic:
        yield "inputs", min(len(names), 4)
    if names and all(name in program.weights for name in filter(None, names)):
        yield _ALL, CONSTANT


def _of_tensor(label: str, tensor: TensorConfig) -> Iterator[tuple[str, str | int]]:
    yield label, _dtype_name(tensor.dtype)
    if tensor.data is not None and tensor.data.size <= 16:
        yield from ((label, kind) for kind in kinds_of(tensor.data.tolist()))
        return
    sizes = [size for size in tensor.shape if isinstance(size, int)]
    yield f"{label} rank", Rank(len(tensor.shape))
    if 0 in sizes:
        yield label, "empty"
    elif 1 in sizes:
        yield label, _AXIS_OF_ONE
    if max(sizes, default=0) >= LONG_AXIS:
        yield label, _LONG
    if math.prod(sizes) >= LARGE_ELEMENTS:
        yield label, "large"
    if tensor.values.fill:
        yield label, _FILLED[tensor.values.fill]


def kinds_of(value: Any) -> set[str]:
    if isinstance(value, str):
        return {f"= {value}"}
    if isinstance(value, np.dtype):
        return {f"= {_dtype_name(value)}"}
    if isinstance(value, list | tuple):
        kinds = {f"has {kind.removeprefix('= ')}" for item in value for kind in kinds_of(item)}
        return kinds or {"= []"}
    if isinstance(value, int | float | np.number):
        if value in (0, 1) or not math.isfinite(value):
            return {f"= {value:g}"}
        return {"< 0" if value < 0 else "< 1" if value < 1 else "> 1"}
    return set()


def _dtype_name(dtype: np.dtype[Any]) -> str:
    return dtype.type.__name__.removesuffix("_")  # dtype.name is ten times as slow
