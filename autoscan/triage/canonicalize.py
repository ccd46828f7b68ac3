"""Which of its features a failure needs: each is taken away in turn, and the program runs again.

The canonical form only tells causes apart. It is never filed, since no spec vouches for it.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import onnx

from autoscan.programs.domains import operator_of
from autoscan.programs.edits import EditableProgram
from autoscan.programs.schemas import schema_of
from autoscan.records.checks import Case, Check
from autoscan.triage.features import LARGE, PLAIN_OPSET, is_setting
from autoscan.triage.reduce import Reducer, case_like
from autoscan.values import Array, Feeds, is_float

Edit = Callable[[EditableProgram], EditableProgram]
# Where float32 cures a failure, those of many types still end at the same one.
_PLAINER_TYPES = tuple(map(np.dtype, ("float32", "float64", "int64")))
_PLAINER_VALUES: tuple[Callable[[Array], Array], ...] = (
    lambda x: np.where(np.isnan(x), 1, x),
    lambda x: np.where(np.isinf(x), 1, x),
    lambda x: np.where(x == 0, 0, x),
    lambda x: np.where(np.isfinite(x), np.clip(x, -LARGE, LARGE), x),
    lambda x: np.where(np.isinf(x), np.nan, x),
)


def editable(check: Check) -> EditableProgram | None:
    """None also if an edit would void what it is held to: stored results, or its operators."""
    is_fixed = check.case.stored or check.symptom == "ops"
    return None if is_fixed else EditableProgram.of(check.case.model, check.inputs)


def canonicalize(reducer: Reducer) -> None:
    """Leads to the plainest variant. Its data is never used."""

    def built(plainer: EditableProgram) -> tuple[Case, Feeds]:
        model, inputs = plainer.model_and_inputs()
        return case_like(reducer.original.case, model), inputs

    if (program := editable(reducer.best)) is None:
        return
    for edit in plainer_edits(program):
        plainer = edit(program)
        if plainer is not program and reducer.attempt_edit(partial(built, plainer), screened=True):
            program = plainer


def plainer_edits(program: EditableProgram) -> Iterator[Edit]:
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
    arrays = program.arrays
    for name in arrays:
        if (name in settings) != (name in program.constants):
            yield partial(EditableProgram.with_other_constness, name=name)
    yield _with_plain_opset
    data = [name for name in arrays if name not in settings and arrays[name].dtype.kind not in "OU"]
    for dtype in dict.fromkeys(arrays[name].dtype for name in data):
        alike = [name for name in data if arrays[name].dtype == dtype]
        yield from (partial(_with_type, alike, plainer) for plainer in _PLAINER_TYPES)
    yield from (partial(_with_values, data, change) for change in _PLAINER_VALUES)


def _without_operand(
    index: int, side: str, position: int, program: EditableProgram
) -> EditableProgram:
    def drop(node: onnx.NodeProto) -> None:
        names = getattr(node, side)
        names[position : position + 1] = [""] * len(names[position : position + 1])
        while names and not names[-1]:
            names.pop()

    return program.with_node(index, drop)


def _without_attribute(index: int, name: str, program: EditableProgram) -> EditableProgram:
    def drop(node: onnx.NodeProto) -> None:
        del node.attribute[[attribute.name for attribute in node.attribute].index(name)]

    return program.with_node(index, drop)


def _with_plain_opset(program: EditableProgram) -> EditableProgram:
    exists = all(schema_of(operator_of(node), PLAIN_OPSET) for node in program.nodes)
    return (
        replace(program, opset=PLAIN_OPSET) if exists and program.opset < PLAIN_OPSET else program
    )


def _with_type(names: list[str], dtype: np.dtype, program: EditableProgram) -> EditableProgram:
    old = [np.asarray(program.leaves[name]) for name in names]
    if old[0].dtype in _PLAINER_TYPES[: _PLAINER_TYPES.index(dtype) + 1]:
        return program
    if is_float(old[0].dtype) and not is_float(dtype):
        return program
    with np.errstate(over="ignore"):
        new = {name: array.astype(dtype) for name, array in zip(names, old, strict=True)}
    return program.with_leaves(new)


def _with_values(
    names: list[str], change: Callable[[Array], Array], program: EditableProgram
) -> EditableProgram:
    changed = {}
    for name in names:
        array = np.asarray(program.leaves[name])
        wide = array.astype(np.float64)
        if (new := change(wide)).tobytes() != wide.tobytes():
            changed[name] = np.asarray(new).astype(array.dtype)
    return program.with_leaves(changed) if changed else program
