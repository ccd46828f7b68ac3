"""The features of a program: what makes it worth compiling, and what a run has covered."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from autoscan.programs.config import OpConfig, TensorConfig
from autoscan.programs.instance import Instance
from autoscan.programs.nodes import operand_names, required_schema
from autoscan.programs.schemas import Schema

LONG_AXIS = 64


def features_of(instance: Instance) -> frozenset[str]:
    """Each reads `Op: feature`, except the program's own tags."""
    found = set(instance.program.tags)
    for op in instance.program.ops:
        found.update(f"{op.type}: {feature}" for feature in _of_node(op, instance))
    return frozenset(found)


def features_in_schema(schema: Schema) -> set[str]:
    """The features that the specification alone calls for, types aside."""
    wanted = {f"version {schema.version}"}
    for name, attribute in schema.attributes.items():
        wanted |= {f"{name} given"} if attribute.required else {f"{name} given", f"{name} left out"}
    for formal in schema.inputs:
        wanted |= {f"{formal.name} constant", f"{formal.name} at run time"}
        wanted |= {f"{formal.name} left out"} if formal.optional else set()
    for formal in schema.outputs:
        if formal.optional:
            wanted |= {f"output {formal.name} given", f"output {formal.name} left out"}
    return {f"{schema.op}: {feature}" for feature in wanted}


def _of_node(op: OpConfig, instance: Instance) -> Iterator[str]:
    schema = required_schema(op.type, instance.opset)
    program = instance.program
    yield f"version {schema.version}"
    for name in schema.attributes:
        if (value := op.attrs.get(name)) is None:
            yield f"{name} left out"
        else:
            yield f"{name} given"
            yield from (f"{name} {kind}" for kind in _kinds_of(value))
    outputs = operand_names(op.outputs, schema.outputs, op.type)
    for formal, name in zip(schema.outputs, outputs + [""] * len(schema.outputs), strict=False):
        if formal.optional:
            yield f"output {formal.name} {'given' if name else 'left out'}"
        elif formal.variadic:
            yield f"{min(len(outputs), 4)} outputs"
    names = operand_names(op.inputs, schema.inputs, op.type)
    tensors = program.tensors
    for position, name in enumerate(names + [""] * (len(schema.inputs) - len(names))):
        label = schema.input_at(position).name if schema.inputs else ""
        if not name:
            yield f"{label} left out"
            continue
        yield f"{label} {'constant' if name in program.weights else 'at run time'}"
        if name in tensors:
            yield from (f"{label} {kind}" for kind in _of_tensor(tensors[name]))
    if schema.inputs and schema.inputs[-1].variadic:
        yield f"{min(len(names), 4)} inputs"
    if names and all(name in program.weights for name in filter(None, names)):
        yield "all constant"


def _of_tensor(tensor: TensorConfig) -> Iterator[str]:
    yield _dtype_name(tensor.dtype)
    if tensor.data is not None and tensor.data.size <= 16:
        yield from _kinds_of(tensor.data.tolist())
        return
    sizes = [size for size in tensor.shape if isinstance(size, int)]
    yield f"rank {len(tensor.shape)}"
    if 0 in sizes:
        yield "empty"
    elif 1 in sizes:
        yield "with an axis of 1"
    if max(sizes, default=0) >= LONG_AXIS:
        yield "with a long axis"
    if tensor.values.fill:
        yield f"filled with {tensor.values.fill}"


def _kinds_of(value: Any) -> set[str]:
    if isinstance(value, str):
        return {f"= {value}"}
    if isinstance(value, np.dtype):
        return {f"= {_dtype_name(value)}"}
    if isinstance(value, list | tuple):
        kinds = {f"has {kind.removeprefix('= ')}" for item in value for kind in _kinds_of(item)}
        return kinds or {"= []"}
    if isinstance(value, int | float | np.number):
        if value in (0, 1) or not math.isfinite(value):
            return {f"= {value:g}"}
        return {"< 0" if value < 0 else "< 1" if value < 1 else "> 1"}
    return set()


def _dtype_name(dtype: np.dtype[Any]) -> str:
    return dtype.type.__name__.removesuffix("_")  # dtype.name is ten times as slow
