"""OpConfig to ONNX nodes, with a clear error for each way of getting one wrong."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from autoscan.errors import UsageError, suggest
from autoscan.places import PrecisionType
from autoscan.programs.config import OpConfig, Operands, ProgramConfig, as_dtype
from autoscan.programs.custom import custom_named, find_custom, require_custom
from autoscan.programs.domains import domain_schemas, split_name
from autoscan.programs.schemas import (
    NEWEST_OPSET,
    Parameter,
    Schema,
    custom_schema,
    schema_of,
    versions_of,
    why_onnx_is_too_old,
)

DEFAULT_OPSET = 21
_BFLOAT16_OPSET = 22  # where most operators gained the type
_Kind = onnx.AttributeProto


def opset_of(program: ProgramConfig, precision: PrecisionType) -> int:
    """The program's own opset, else the nearest to the default that has all that it uses."""
    standard = [op for op in program.ops if not op.domain]
    for op in standard:
        if not versions_of(op.type) and (custom := custom_named(op.type)):
            raise UsageError(f"{op.type} is not ONNX's: give OpConfig domain={custom.domain!r}.")
    if program.opset is not None:
        if not isinstance(program.opset, int) or not 1 <= program.opset <= NEWEST_OPSET:
            raise UsageError(f"opset must be from 1 to {NEWEST_OPSET}, not {program.opset!r}.")
        return program.opset
    default = _BFLOAT16_OPSET if precision is PrecisionType.BF16 else DEFAULT_OPSET
    for opset in (*range(default, NEWEST_OPSET + 1), *range(default - 1, 8, -1)):
        if all(_fits(op, schema_of(op.type, opset)) for op in standard):
            return opset
    return default


def _fits(op: OpConfig, schema: Schema | None) -> bool:
    return schema is not None and op.attrs.keys() <= schema.attributes.keys()


def schema_for(op: OpConfig, opset: int) -> Schema:
    if op.domain:
        name = f"{op.domain}.{op.type}"
        if not find_custom(op.domain, op.type) and name in domain_schemas():
            raise UsageError(
                f"This operator is packaged: write OpConfig({name!r}), with no domain."
            )
        return custom_schema(require_custom(op.domain, op.type), op.attrs)
    return required_schema(op.type, opset)


def required_schema(op: str, opset: int) -> Schema:
    if schema := schema_of(op, opset):
        return schema
    valid = [version for version in versions_of(op) if schema_of(op, version)]
    missing = f"Opset {opset} has no {op}. It is defined in opsets {valid}."
    raise UsageError(why_onnx_is_too_old(op) or missing)


def operand_names(given: Operands, formals: Sequence[Parameter], op: str) -> list[str]:
    if isinstance(given, Mapping):
        by_formal: dict[str, list[str]] = {formal.name: [""] for formal in formals}
        for formal, value in given.items():
            if formal not in by_formal:
                raise UsageError(f"{op} has no operand {formal!r}. {suggest(formal, by_formal)}")
            by_formal[formal] = [value] if isinstance(value, str) else list(value) or [""]
        names = [name for group in by_formal.values() for name in group]
    else:
        names = [name or "" for name in given]
    if not all(isinstance(name, str) for name in names):
        raise UsageError(f"The operands of {op} must be tensor names, not {names}.")
    while names and not names[-1]:
        names.pop()
    return names


def to_nodes(program: ProgramConfig, opset: int, given: Iterable[str]) -> list[onnx.NodeProto]:
    defined = set(given)
    nodes = []
    for op in program.ops:
        node = to_node(op, opset)
        for name in node.input:
            if name and name not in defined:
                raise UsageError(
                    f"{op.type} reads {name!r}, which is no input, weight or earlier result. "
                    + suggest(name, sorted(defined))
                )
        for name in filter(None, node.output):
            if name in defined:
                raise UsageError(f"{op.type} writes {name!r}, which is already defined.")
            defined.add(name)
        nodes.append(node)
    for name in program.outputs:
        if name not in defined:
            raise UsageError(
                f"Nothing writes the output {name!r}. {suggest(name, sorted(defined))}"
            )
    return nodes


def to_node(op: OpConfig, opset: int) -> onnx.NodeProto:
    schema = schema_for(op, opset)
    inputs = operand_names(op.inputs, schema.inputs, op.type)
    outputs = operand_names(op.outputs, schema.outputs, op.type)
    attributes = [
        attribute_of(schema, name, value) for name, value in op.attrs.items() if value is not None
    ]
    domain, op_type = (op.domain, op.type) if op.domain else split_name(op.type)
    return onnx.NodeProto(
        op_type=op_type,
        input=inputs,
        output=outputs,
        attribute=attributes,
        domain=domain or None,
    )


def attribute_of(schema: Schema, name: str, value: Any) -> onnx.AttributeProto:
    if name not in schema.attributes:
        is_input = any(formal.name == name for formal in schema.inputs)
        hint = "In this opset it is an input." if is_input else suggest(name, schema.attributes)
        raise UsageError(f"{schema.op}-{schema.version} has no attribute {name!r}. {hint}")
    declared: Any = schema.attributes[name].type
    kind: Any = int(declared) or _kind_of(value)
    try:
        return onnx.helper.make_attribute(name, _coerced(value, kind), attr_type=kind or None)
    except (TypeError, ValueError, AssertionError):
        wanted = _Kind.AttributeType.Name(kind).lower() if kind else "numbers, text or an array"
        raise UsageError(f"{schema.op}'s {name} takes {wanted}, not {value!r}.") from None


def _kind_of(value: Any) -> int:
    """For an attribute of a custom operator, where ONNX would not guess it."""
    if isinstance(value, np.dtype | type | PrecisionType | bool | np.bool_):
        return _Kind.INT
    if isinstance(value, list | tuple) and not value:
        return _Kind.INTS
    return _Kind.TENSOR if isinstance(value, np.ndarray) else _Kind.UNDEFINED


def _coerced(value: Any, kind: int) -> Any:
    if kind == _Kind.FLOAT:
        return float(value)
    if kind == _Kind.FLOATS:
        return [float(item) for item in value]
    if kind == _Kind.INT and isinstance(value, np.dtype | type | PrecisionType):
        return int(onnx.helper.np_dtype_to_tensor_dtype(as_dtype(value)))
    if kind == _Kind.INT and isinstance(value, bool | np.bool_):
        return int(value)
    if kind == _Kind.INTS:
        return [item.__index__() if hasattr(item, "__index__") else item for item in value]
    if kind == _Kind.TENSOR and not isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.from_array(np.asarray(value))
    return value
