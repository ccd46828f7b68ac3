"""Making ONNX models, and reading their parts."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import helper

from autoscan.errors import UsageError
from autoscan.programs.custom import custom_imports, may_have_custom
from autoscan.programs.custom_types import declare_custom_results
from autoscan.programs.domain_types import declare_contrib_results
from autoscan.programs.domains import domain_imports, operator_of
from autoscan.values import Feeds, Value, tensors_in

_OLDEST_IR = 7  # before 4, every weight had to be an input too
# Types are numbered as they came. These are the first that each IR version added.
_FIRST_TYPES = ((17, 9), (21, 10), (23, 11), (24, 12), (25, 13), (27, 14))
# ONNX Runtime defines these in ONNX's own domain, in every opset.
_RUNTIME_OPERATORS = frozenset(
    {"SimplifiedLayerNormalization", "LayerNormalization", "MeanVarianceNormalization"}
    | {"ThresholdedRelu", "Affine", "Crop", "DynamicSlice", "ImageScaler", "ParametricSoftplus"}
    | {"Scale", "ScaledTanh", "MemcpyFromHost", "MemcpyToHost"}
)


class InvalidProgram(UsageError):
    """ONNX's checker or its shape inference rejects the program."""


def tensor_info(name: str, dtype: np.dtype[Any], shape: Sequence[Any]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)


def make_model(
    nodes: Sequence[onnx.NodeProto],
    inputs: Sequence[onnx.ValueInfoProto],
    outputs: Iterable[str],
    weights: Sequence[onnx.TensorProto],
    opset: int,
) -> onnx.ModelProto:
    """The outputs have no types yet: see `with_inferred_outputs`."""
    untyped = [onnx.ValueInfoProto(name=name) for name in outputs]
    imports = [helper.make_opsetid("", opset)]
    others = {each.domain: each for each in (*domain_imports(nodes, opset), *custom_imports(nodes))}
    types = [*(x.type.tensor_type.elem_type for x in inputs), *(w.data_type for w in weights)]
    return helper.make_model(
        helper.make_graph(nodes, "program", inputs, untyped, weights),
        opset_imports=[*imports, *others.values()],
        ir_version=max(_OLDEST_IR, helper.find_min_ir_version_for(imports), *map(_first_ir, types)),
    )


def _first_ir(element_type: int) -> int:
    """An operator of another domain may take a type that is newer than the model's opset."""
    return max((ir for first, ir in _FIRST_TYPES if element_type >= first), default=0)


def with_inferred_outputs(model: onnx.ModelProto) -> onnx.ModelProto:
    context = onnx.checker.C.CheckerContext()
    context.ir_version = model.ir_version
    context.opset_imports = {entry.domain: entry.version for entry in model.opset_import}
    try:
        for node in model.graph.node:
            # Alone, a subgraph would not find the outer names.
            if not any(subgraphs(node)) and not is_runtime_operator(node, opset_in(model)):
                onnx.checker.check_node(node, context)
        custom = declare_contrib_results(model)
        custom += declare_custom_results(model) if may_have_custom(model) else []
        inferred = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError) as error:
        cause = " ".join(str(error).split())
        raise InvalidProgram(f"ONNX rejects this program: {cause}\n{to_text(model)}") from None
    graph = inferred.graph
    given = {info.name: info for info in graph.input}
    given |= {
        w.name: helper.make_tensor_value_info(w.name, w.data_type, w.dims)
        for w in graph.initializer
    }
    for output in graph.output:
        if output.name in given:
            output.CopyFrom(given[output.name])
    del graph.value_info[:]
    graph.value_info.extend(custom)
    return inferred


def is_runtime_operator(node: onnx.NodeProto, opset: int) -> bool:
    is_listed = not node.domain and node.op_type in _RUNTIME_OPERATORS
    return is_listed and not onnx.defs.has(node.op_type, opset)


def lacks_rank(info: onnx.ValueInfoProto) -> bool:
    may_be_tensor = info.type.WhichOneof("value") in (None, "tensor_type")
    return may_be_tensor and not info.type.tensor_type.HasField("shape")


def with_output_ranks(
    model: onnx.ModelProto, results: Iterable[Sequence[Value]]
) -> onnx.ModelProto:
    """ONNX wants a rank for each output, which inference does not always find.

    `results` are the outputs of some runs. A rank on which they differ stays open.
    """
    ranked = onnx.ModelProto()
    ranked.CopyFrom(model)
    for output, *values in zip(ranked.graph.output, *filter(len, results), strict=False):
        forms = {(v.dtype, v.ndim) if isinstance(v, np.ndarray) else None for v in values}
        if lacks_rank(output) and len(forms) == 1 and (form := forms.pop()):
            output.type.CopyFrom(tensor_info(output.name, form[0], [None] * form[1]).type)
    return ranked


def opset_in(model: onnx.ModelProto) -> int:
    return next((e.version for e in model.opset_import if e.domain in ("", "ai.onnx")), 1)


def runtime_inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    weights = {weight.name for weight in model.graph.initializer}
    return [info for info in model.graph.input if info.name not in weights]


def has_empty_leaf(model: onnx.ModelProto) -> bool:
    """Whether an input or a weight has no elements."""
    dims = (dim for info in model.graph.input for dim in info.type.tensor_type.shape.dim)
    return any(0 in weight.dims for weight in model.graph.initializer) or any(
        dim.HasField("dim_value") and dim.dim_value == 0 for dim in dims
    )


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.type == onnx.AttributeProto.GRAPH:
            yield attribute.g
        yield from attribute.graphs


def names_read_by(node: onnx.NodeProto) -> list[str]:
    """Its inputs, and the outer names that its subgraphs use."""
    names = [name for name in node.input if name]
    for graph in subgraphs(node):
        local = {value.name for value in (*graph.input, *graph.initializer)}
        local.update(name for inner in graph.node for name in inner.output)
        used = [name for inner in graph.node for name in names_read_by(inner)]
        names += [name for name in (*used, *(o.name for o in graph.output)) if name not in local]
    return names


def operators_in(model: onnx.ModelProto) -> list[str]:
    return list(dict.fromkeys(map(operator_of, model.graph.node)))


def types_in(model: onnx.ModelProto) -> set[str]:
    """numpy's names for the types of its inputs, outputs and weights."""
    graph = model.graph
    codes = {weight.data_type for weight in graph.initializer}
    codes.update(info.type.tensor_type.elem_type for info in (*graph.input, *graph.output))
    return {_type_name(code) for code in codes if code}


@cache
def _type_name(code: int) -> str:
    return str(helper.tensor_dtype_to_np_dtype(code).name)


def to_text(model: onnx.ModelProto, *, max_elements: int = 12, max_nodes: int = 24) -> str:
    """ONNX's text form, with long constants and long graphs cut short."""
    graph = model.graph
    shown = onnx.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import)
    shown.graph.CopyFrom(
        helper.make_graph(graph.node[:max_nodes], graph.name, graph.input, graph.output)
    )
    used = {name for node in shown.graph.node for name in names_read_by(node)}
    used.update(output.name for output in graph.output)
    for weight in graph.initializer:
        if weight.name in used and np.prod(weight.dims) <= max_elements:
            shown.graph.initializer.append(weight)
        elif weight.name in used:
            info = helper.make_tensor_value_info(weight.name, weight.data_type, weight.dims)
            shown.graph.value_info.append(info)
    lines = [" ".join(line.split()) for line in onnx.printer.to_text(shown).splitlines()]
    header_end = lines.index(">")
    header = f"<{' '.join(lines[1:header_end])}>"
    body = [line if len(line) < 400 else f"{line[:400]} …" for line in lines[header_end + 1 :]]
    if len(graph.node) > max_nodes:
        body.insert(-1, f"# and {len(graph.node) - max_nodes} more nodes")
    functions = [line for function in model.functions for line in _function_lines(function)]
    graph_lines = [body[0], *(f"  {line}" for line in body[1:-1]), body[-1]]
    return "\n".join([header, *graph_lines, *functions[: 2 * max_nodes]])


def _function_lines(function: onnx.FunctionProto) -> list[str]:
    lines = [" ".join(line.split())[:400] for line in onnx.printer.to_text(function).splitlines()]
    end = lines.index(">")
    signature, _, *nodes, _ = lines[end + 1 :]
    return [f"<{' '.join(lines[1:end])}>", f"{signature} {{", *(f"  {n}" for n in nodes), "}"]


def digest_of(model: onnx.ModelProto, inputs: Feeds | None = None) -> str:
    digest = hashlib.sha1(model.SerializeToString(deterministic=True), usedforsecurity=False)
    for value in (inputs or {}).values():
        digest.update(_fingerprint(value))
    return digest.hexdigest()


def digest_of_data(inputs: Feeds) -> str:
    digest = hashlib.sha1(usedforsecurity=False)
    for name, value in inputs.items():
        digest.update(name.encode() + _fingerprint(value))
    return digest.hexdigest()


def _fingerprint(value: Value) -> bytes:
    return b"".join(
        str(tensor.shape).encode()
        + (str(tensor.tolist()).encode() if tensor.dtype == object else tensor.tobytes())
        for tensor in tensors_in(value)
    )
