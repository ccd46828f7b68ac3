"""What onnx.defs, or a custom operator's signature, says of it, in a form that is quick to ask."""

import enum
import inspect
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import onnx

from autoscan.errors import UsageError, suggest
from autoscan.programs.custom import CustomOperator, custom_named
from autoscan.programs.domains import domain_schemas, first_opset

NEWEST_OPSET = onnx.defs.onnx_opset_version()
# The operators that came after the oldest onnx that we run on, by the release that added them.
_ADDED_IN = {
    "1.21": "BitCast CumProd",
    "1.22": "CausalConvWithState LinearAttention",
    "1.23": "SwiGLU",
    "1.24": "DequantizePacked Expm1 GeGLU GroupedMatMul Log1p LogCumSumExp Pack Unpack",
}
_ANY_TYPE = tuple(map(onnx.helper.tensor_dtype_to_np_dtype, onnx.helper.get_all_tensor_dtypes()))
_Option = onnx.defs.OpSchema.FormalParameterOption


@dataclass(frozen=True)
class Parameter:
    name: str
    type_variable: str  # such as "T"; a fixed type stands for itself
    dtypes: tuple[np.dtype[Any], ...]  # of the tensor, or of a sequence's or optional's elements
    optional: bool
    variadic: bool


class _CustomType(enum.IntEnum):
    OF_ITS_VALUE = onnx.AttributeProto.UNDEFINED
    FLOAT = onnx.AttributeProto.FLOAT


@dataclass(frozen=True)
class CustomAttribute:
    """What we read of ONNX's own class, which cannot leave the type open."""

    type: _CustomType
    required: bool
    default_value: onnx.AttributeProto


@dataclass(frozen=True)
class Schema:
    op: str
    version: int
    inputs: tuple[Parameter, ...]
    outputs: tuple[Parameter, ...]
    attributes: Mapping[str, Any]  # of OpSchema.Attribute or CustomAttribute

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


def why_onnx_is_too_old(op: str) -> str | None:
    """Known issues and suites name such an operator, although no program can hold it here."""
    for release, ops in () if _versions(op) else _ADDED_IN.items():
        if op in ops.split():
            return f"{op} needs onnx {release} or later, and this is onnx {onnx.__version__}."
    return None


def require_operator(op: str) -> None:
    """One of ONNX's, one of another domain by its full name, or a custom one."""
    if not isinstance(op, str) or not (
        _versions(op) or custom_named(op) or why_onnx_is_too_old(op)
    ):
        raise UsageError(f"ONNX has no operator {op!r}. {operator_hint(op, _every_name())}")


def operator_hint(op: str, names: Collection[str]) -> str:
    in_full = [name for name in names if name.endswith(f".{op}")]
    return f"Did you mean {in_full[0]!r}?" if in_full else suggest(op, names)


def _every_name() -> list[str]:
    return [*operator_names(), *domain_schemas()]


@cache
def _versions(op: str) -> dict[int, onnx.defs.OpSchema]:
    """By the first opset that has each."""
    history = _history().get(op) or domain_schemas().get(op, [])
    return {first_opset(raw.domain, raw.since_version): raw for raw in history}


def versions_of(op: str) -> list[int]:
    """The opsets in which the operator changed."""
    require_operator(op)
    return list(_versions(op))


@cache
def schema_of(op: str, opset: int) -> Schema | None:
    """None if that opset lacks the operator, or has deprecated it."""
    first = max((each for each in _versions(op) if each <= opset), default=None)
    if first is None or (raw := _versions(op)[first]).deprecated:
        return None
    if first != opset:
        return schema_of(op, first)
    inputs, outputs = (tuple(map(_parameter, side)) for side in (raw.inputs, raw.outputs))
    return Schema(op, raw.since_version, inputs, outputs, dict(raw.attributes))


def custom_schema(operator: CustomOperator, given: Iterable[str] = ()) -> Schema:
    """A parameter is an attribute if it is keyword-only, has a default but None, or is `given`."""
    try:
        parameters = list(inspect.signature(operator.reference).parameters.values())
    except ValueError:  # written in C
        parameters = list(inspect.signature(lambda *inputs, **attributes: 0).parameters.values())
    inputs, given = [], list(given)
    attributes: dict[str, CustomAttribute] = {}
    for each in parameters:
        has_default = each.default is not each.empty
        if each.kind is each.VAR_KEYWORD:
            attributes = {name: _custom_attribute(None, False) for name in given} | attributes
        elif each.kind is each.VAR_POSITIONAL:
            inputs.append(Parameter(each.name, "T", _ANY_TYPE, optional=False, variadic=True))
        elif each.kind is each.KEYWORD_ONLY or (
            each.kind is not each.POSITIONAL_ONLY
            and ((has_default and each.default is not None) or each.name in given)
        ):
            attributes[each.name] = _custom_attribute(each.default, not has_default)
        else:
            inputs.append(Parameter(each.name, "T", _ANY_TYPE, has_default, variadic=False))
    outputs = (Parameter("outputs", "T", _ANY_TYPE, optional=False, variadic=True),)
    return Schema(operator.name, operator.version, tuple(inputs), outputs, attributes)


def _custom_attribute(default: Any, required: bool) -> CustomAttribute:
    is_plain = isinstance(default, int | float | str)
    value = onnx.helper.make_attribute("", default) if is_plain else onnx.AttributeProto()
    # A default of 1 does not rule out 1.5, but one of 1.0 makes 2 a float.
    kind = _CustomType.FLOAT if isinstance(default, float) else _CustomType.OF_ITS_VALUE
    return CustomAttribute(kind, required, value)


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
