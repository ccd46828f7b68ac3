"""Which of its features a failure needs: each is taken away in turn, and the program runs again.

The canonical form only tells causes apart. It is never filed, since no spec vouches for it.
"""

import itertools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import onnx

from autoscan.engine.core import Engine
from autoscan.errors import InternalError
from autoscan.findings.checks import Check
from autoscan.programs.domains import operator_of
from autoscan.programs.models import (
    InvalidProgram,
    digest_of,
    make_model,
    opset_in,
    subgraphs,
    with_inferred_outputs,
)
from autoscan.programs.schemas import schema_of
from autoscan.programs.surgery import value_info
from autoscan.triage.features import LARGE, PLAIN_OPSET, is_setting, leaves_of
from autoscan.triage.reduce_nodes import case_like
from autoscan.triage.signature import fails_alike
from autoscan.values import Array, Feeds, is_float

_MAX_NODES, _MAX_BYTES = 20, 1 << 22
# Where float32 cures a failure, those of many types still end at the same one.
_PLAINER_TYPES = tuple(map(np.dtype, ("float32", "float64", "int64")))
_PLAINER_VALUES: tuple[Callable[[Array], Array], ...] = (
    lambda x: np.where(np.isnan(x), 1, x),
    lambda x: np.where(np.isinf(x), 1, x),
    lambda x: np.where(x == 0, 0, x),
    lambda x: np.where(np.isfinite(x), np.clip(x, -LARGE, LARGE), x),
    lambda x: np.where(np.isinf(x), np.nan, x),
)


@dataclass(frozen=True)
class Program:
    nodes: tuple[onnx.NodeProto, ...]
    leaves: Feeds
    constants: frozenset[str]
    outputs: tuple[str, ...]
    opset: int
    # Of each input with symbolic dimensions. Edits keep them, as far as its rank stays.
    declared: tuple[onnx.ValueInfoProto, ...] = ()

    @classmethod
    def of(cls, check: Check) -> "Program | None":
        """None if it is not safe, or not cheap, to edit."""
        model, nodes = check.case.model, check.case.model.graph.node
        if len(nodes) > _MAX_NODES or model.ByteSize() > _MAX_BYTES:
            return None
        if any(node.domain and not _fits_its_schema(node, opset_in(model)) for node in nodes):
            return None
        if any(any(subgraphs(node)) for node in nodes):
            return None  # a Loop that lacks an operand may never end, in the reference too
        return cls(
            tuple(nodes),
            leaves_of(model, check.inputs),
            frozenset(weight.name for weight in model.graph.initializer),
            tuple(output.name for output in model.graph.output),
            opset_in(model),
            tuple(info for info in model.graph.input if _open_dimensions(info)),
        )

    def model_and_inputs(self) -> tuple[onnx.ModelProto, Feeds]:
        read = {name for node in self.nodes for name in node.input}
        leaves = {name: value for name, value in self.leaves.items() if name in read}
        inputs = {name: value for name, value in leaves.items() if name not in self.constants}
        weights = [
            onnx.numpy_helper.from_array(np.asarray(value), name)
            for name, value in leaves.items()
            if name in self.constants
        ]
        infos = [value_info(name, value) for name, value in inputs.items()]
        for info, declared in itertools.product(infos, self.declared):
            dims, old = (each.type.tensor_type.shape.dim for each in (info, declared))
            if (info.name, len(dims)) == (declared.name, len(old)):
                for axis in _open_dimensions(declared):
                    dims[axis].CopyFrom(old[axis])
        model = make_model(self.nodes, infos, self.outputs, weights, self.opset)
        return with_inferred_outputs(model), inputs


def _fits_its_schema(node: onnx.NodeProto, opset: int) -> bool:
    op = operator_of(node)
    schema = schema_of(op, opset) if op != node.op_type else None
    return schema is not None and all(each.name in schema.attributes for each in node.attribute)


def _open_dimensions(info: onnx.ValueInfoProto) -> list[int]:
    dims = info.type.tensor_type.shape.dim
    return [axis for axis, dim in enumerate(dims) if not dim.HasField("dim_value")]


Edit = Callable[[Program], Program]


def canonical_form(
    engine: Engine,
    check: Check,
    deadline: float,
    alike: Callable[[Check, Check], bool] = fails_alike,
) -> Check:
    """The plainest variant for which `alike(variant, check)` holds. Its data is never used."""
    model, place = check.case.model, check.place
    if check.case.stored or check.symptom == "ops" or time.monotonic() >= deadline:
        return check
    if (program := Program.of(check)) is None:
        return check
    is_early = engine.fails_screening(check.case, place)
    best, tried = check, {digest_of(model, check.inputs)}
    for edit in plainer_edits(program):
        if time.monotonic() > deadline:
            break
        try:
            edited, inputs = (plainer := edit(program)).model_and_inputs()
        except InvalidProgram:
            continue
        if plainer is not program and (digest := digest_of(edited, inputs)) not in tried:
            tried.add(digest)
            case = case_like(check.case, edited)
            if is_early and not engine.fails_screening(case, place):
                continue
            try:
                variant = engine.check(case, place, inputs)
            except InternalError:  # an edit may make it invalid, which the reference cannot know
                continue
            if alike(variant, check):
                best, program = variant, plainer
    return best


def plainer_edits(program: Program) -> Iterator[Edit]:
    if program.declared:
        yield partial(replace, declared=())
    settings: set[str] = set()
    for index, node in enumerate(program.nodes):
        if (schema := schema_of(operator_of(node), program.opset)) is None:
            continue
        for position, name in reversed(list(enumerate(node.input))):
            formal = schema.input_at(position)
            settings |= {name} if is_setting(formal, position) else set()
            if name and formal.optional:
                yield partial(_without_operand, index, "input", position)
        for position, formal in enumerate(schema.outputs[: len(node.output)]):
            if position and formal.optional:
                yield partial(_without_operand, index, "output", position)
        for attribute in node.attribute:
            if not schema.attributes[attribute.name].required:
                yield partial(_without_attribute, index, attribute.name)
    arrays = {n: value for n, value in program.leaves.items() if isinstance(value, np.ndarray)}
    for name in arrays:
        if (name in settings) != (name in program.constants):
            yield partial(with_other_constness, name)
    yield _with_plain_opset
    data = [name for name in arrays if name not in settings and arrays[name].dtype.kind not in "OU"]
    for dtype in dict.fromkeys(arrays[name].dtype for name in data):
        alike = [name for name in data if arrays[name].dtype == dtype]
        yield from (partial(_with_type, alike, plainer) for plainer in _PLAINER_TYPES)
    yield from (partial(_with_values, data, change) for change in _PLAINER_VALUES)


def with_node(program: Program, index: int, change: Callable[[onnx.NodeProto], None]) -> Program:
    nodes = list(program.nodes)
    nodes[index] = onnx.NodeProto.FromString(nodes[index].SerializeToString())
    change(nodes[index])
    written = {name for node in nodes for name in node.output}
    outputs = tuple(name for name in program.outputs if name in written)
    return replace(program, nodes=tuple(nodes), outputs=outputs) if outputs else program


def _without_operand(index: int, side: str, position: int, program: Program) -> Program:
    def drop(node: onnx.NodeProto) -> None:
        names = getattr(node, side)
        names[position : position + 1] = [""] * len(names[position : position + 1])
        while names and not names[-1]:
            names.pop()

    return with_node(program, index, drop)


def _without_attribute(index: int, name: str, program: Program) -> Program:
    def drop(node: onnx.NodeProto) -> None:
        del node.attribute[[attribute.name for attribute in node.attribute].index(name)]

    return with_node(program, index, drop)


def with_other_constness(name: str, program: Program) -> Program:
    return replace(program, constants=program.constants ^ {name})


def _with_plain_opset(program: Program) -> Program:
    exists = all(schema_of(operator_of(node), PLAIN_OPSET) for node in program.nodes)
    return (
        replace(program, opset=PLAIN_OPSET) if exists and program.opset < PLAIN_OPSET else program
    )


def _with_type(names: list[str], dtype: np.dtype, program: Program) -> Program:
    old = [np.asarray(program.leaves[name]) for name in names]
    if old[0].dtype in _PLAINER_TYPES[: _PLAINER_TYPES.index(dtype) + 1]:
        return program
    if is_float(old[0].dtype) and not is_float(dtype):
        return program
    with np.errstate(over="ignore"):
        new = {name: array.astype(dtype) for name, array in zip(names, old, strict=True)}
    return replace(program, leaves=program.leaves | new)


def _with_values(names: list[str], change: Callable[[Array], Array], program: Program) -> Program:
    changed = {}
    for name in names:
        array = np.asarray(program.leaves[name])
        wide = array.astype(np.float64)
        if (new := change(wide)).tobytes() != wide.tobytes():
            changed[name] = np.asarray(new).astype(array.dtype)
    return replace(program, leaves=program.leaves | changed) if changed else program
