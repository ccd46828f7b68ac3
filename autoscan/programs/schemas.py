"""What onnx.defs says of an operator, in a form that is quick to ask."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import onnx

from autoscan.errors import UsageError, suggest

NEWEST_OPSET = onnx.defs.onnx_opset_version()
_Option = onnx.defs.OpSchema.FormalParameterOption


@dataclass(frozen=True)
class Parameter:
    name: str
    type_variable: str  # such as "T"; a fixed type stands for itself
    dtypes: tuple[np.dtype[Any], ...]  # of the tensor, or of a sequence's or optional's elements
    optional: bool
    variadic: bool


@dataclass(frozen=True)
class Schema:
    op: str
    version: int
    inputs: tuple[Parameter, ...]
    outputs: tuple[Parameter, ...]
    attributes: Mapping[str, onnx.defs.OpSchema.Attribute]

    def input_at(self, position: int) -> Parameter:
        return self.inputs[min(position, len(self.inputs) - 1)]


@cache
def _history() -> dict[str, list[onnx.defs.OpSchema]]:
    by_name: dict[str, list[onnx.defs.OpSchema]] = {}
    for raw in sorted(onnx.defs.get_all_schemas_with_history(), key=lambda s: s.since_version):
        if raw.domain == "":
            by_name.setdefault(raw.name, []).append(raw)
    return by_name


def operator_names() -> list[str]:
    return sorted(_history())


def require_operator(op: str) -> None:
    if not isinstance(op, str) or op not in _history():
        raise UsageError(f"ONNX has no operator {op!r}. {suggest(op, operator_names())}")


def versions_of(op: str) -> list[int]:
    """The opsets in which the operator changed."""
    require_operator(op)
    return [raw.since_version for raw in _history()[op]]


@cache
def schema_of(op: str, opset: int) -> Schema | None:
    """None if that opset lacks the operator, or has deprecated it."""
    earlier = [raw for raw in _history().get(op, []) if raw.since_version <= opset]
    if not earlier or earlier[-1].deprecated:
        return None
    raw = earlier[-1]
    if raw.since_version != opset:
        return schema_of(op, raw.since_version)
    inputs, outputs = (tuple(map(_parameter, side)) for side in (raw.inputs, raw.outputs))
    return Schema(op, raw.since_version, inputs, outputs, dict(raw.attributes))


def _parameter(raw: onnx.defs.OpSchema.FormalParameter) -> Parameter:
    elements = {text.rstrip(")").rpartition("(")[2] for text in raw.types if "map(" not in text}
    codes = sorted(onnx.TensorProto.DataType.Value(element.upper()) for element in elements)
    return Parameter(
        raw.name,
        raw.type_str,
        tuple(np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code)) for code in codes),
        optional=raw.option == _Option.Optional,
        variadic=raw.option == _Option.Variadic,
    )
