"""The types of the results of ONNX Runtime's own operators, which ONNX cannot infer.

Their shapes stay open, so that a backend's own inference is tested too.
"""

import onnx
from onnx import helper

from autoscan.places.claims import MICROSOFT
from autoscan.programs.domains import domain_of, operator_of
from autoscan.programs.schemas import Parameter, Schema, schema_of

_Types = dict[str, int]


def declare_contrib_results(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    """Returns the entries that it added to `value_info`. Raises if an operand's type is wrong."""
    graph, added = model.graph, []
    for node in graph.node:
        op = operator_of(node)
        if domain_of(op) != MICROSOFT or (schema := schema_of(op, 1)) is None:
            continue
        types = _types_in(graph)
        if not types.keys() >= set(filter(None, node.input)):
            types = _types_in(onnx.shape_inference.infer_shapes(model).graph)
        bound = _bound_variables(schema, node, types)
        for formal, name in zip(schema.outputs, node.output, strict=False):
            if name and (code := _result_type(op, formal, bound)):
                info = helper.make_tensor_value_info(name, code, None)
                outputs = [output for output in graph.output if output.name == name]
                added += [] if outputs else [info]
                for entry in outputs or [graph.value_info.add()]:
                    entry.CopyFrom(info)
    return added


def _types_in(graph: onnx.GraphProto) -> _Types:
    infos = (*graph.input, *graph.value_info, *graph.output)
    found = {info.name: code for info in infos if (code := info.type.tensor_type.elem_type)}
    return found | {weight.name: weight.data_type for weight in graph.initializer}


def _bound_variables(schema: Schema, node: onnx.NodeProto, types: _Types) -> _Types:
    """It checks what ONNX's checker would."""
    bound: _Types = {}
    given = {attribute.name for attribute in node.attribute}
    lacking = [name for name, a in schema.attributes.items() if a.required and name not in given]
    padded = [*node.input, *[""] * len(schema.inputs)]
    lacking += [
        f.name for f, n in zip(schema.inputs, padded, strict=False) if not (f.optional or n)
    ]
    if lacking:
        raise onnx.checker.ValidationError(f"{schema.op} needs {lacking[0]}.")
    for position, name in enumerate(node.input):
        if code := types.get(name):
            formal, dtype = schema.input_at(position), helper.tensor_dtype_to_np_dtype(code)
            is_other = bound.setdefault(formal.type_variable, code) != code and not formal.variadic
            if is_other or dtype not in formal.dtypes:
                raise onnx.checker.ValidationError(f"{schema.op}'s {formal.name} is {dtype}.")
    return bound


def _result_type(op: str, formal: Parameter, bound: _Types) -> int | None:
    if op.endswith(".QGemm"):
        return bound.get("TYZ", onnx.TensorProto.FLOAT)
    if op.endswith(".QuantizeLinear"):
        return bound.get("T2", onnx.TensorProto.UINT8)
    if op.endswith(".GroupQueryAttention"):  # without a past, the cache has the queries' type
        return bound.get(formal.type_variable, bound.get("T"))
    # What no operand decides is a statistic.
    return bound.get(formal.type_variable, onnx.TensorProto.FLOAT if formal.optional else None)
