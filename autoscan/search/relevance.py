"""Whether a feature mattered: would the reference give another result had it been got wrong?"""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

import numpy as np
import onnx

from autoscan.generate.cache import remembered
from autoscan.generate.drawing import draw_random
from autoscan.generate.features import (
    AT_RUN_TIME,
    CONSTANT,
    GIVEN,
    LEFT_OUT,
    Feature,
    kinds_of,
)
from autoscan.ops import Spec, find_spec
from autoscan.oracle import Reference, compare
from autoscan.oracle.budget import Limits
from autoscan.oracle.functions import inlined
from autoscan.programs.config import OpConfig, ProgramConfig
from autoscan.programs.domains import operator_of
from autoscan.programs.instance import Instance
from autoscan.programs.nodes import attribute_of, operand_names, required_schema, schema_for
from autoscan.programs.schemas import Schema
from autoscan.records.checks import Check
from autoscan.values import Feeds, is_float

MAX_NODES = 4  # in a larger graph, each question would cost more than the check
_MOST_DATA_SETS = 4  # a build with dynamic shapes has a hundred
_DRAWS_FOR_OPTIONS, _FEW_ENTRIES = 100, 16
_OF_VARIANTS = Limits(memory_mb=128)  # a misread shape may broadcast a large tensor to gigabytes
FREE_TEXT = ("equation", "value_string")  # each program may have its own
_Kind = onnx.AttributeProto


@dataclass(frozen=True)
class Mistake:
    """One attribute or operand of one node, as a backend might misread it."""

    operator: str
    occurrence: int  # among the nodes of that operator
    setting: str | int  # an attribute's name, or an operand's position
    value: Any = None  # None if it is ignored


# A feature matters if one of these changes the result, or if none gives a valid program.
Probe = tuple[Mistake, ...]


def probes_of(instance: Instance) -> dict[Feature, Probe]:
    """For the features that may be there and not matter. Some are features only by their probe."""
    probes: dict[Feature, Probe] = {}
    ops = instance.program.ops
    for position, op in reversed(list(enumerate(ops))):
        schema = schema_for(op, instance.opset)
        occurrence = sum(earlier.type == op.type for earlier in ops[:position])
        found = (*_of_attributes(op, schema), *_of_operands(op, schema, instance.program))
        for aspect, value, setting, misreadings in found:
            mistakes = (Mistake(op.type, occurrence, setting, each) for each in misreadings)
            probes[Feature(op.type, aspect, value)] = tuple(mistakes)
    return probes


_Found = Iterator[tuple[str, str, str | int, Sequence[Any]]]


def _of_attributes(op: OpConfig, schema: Schema) -> _Found:
    for name, attribute in schema.attributes.items():
        kind, given, default = (
            attribute.type.value,
            op.attrs.get(name),
            _plain(attribute.default_value),
        )
        if kind not in (_Kind.INT, _Kind.FLOAT, _Kind.STRING, _Kind.INTS, _Kind.FLOATS):
            if given is not None and not attribute.required:
                yield name, GIVEN, name, [None]
            continue
        if given is not None:
            given = _plain(attribute_of(schema, name, given))
        value = default if given is None else given
        options = _options(op.type).get((schema.version, name), ()) if kind == _Kind.STRING else ()
        others = [each for each in options if each != value] or _near(value, kind)
        if given is None:
            if others:
                yield name, LEFT_OUT, name, others
        else:
            ignored = others if attribute.required else [None]
            yield name, GIVEN, name, ignored
            for each in kinds_of(op.attrs[name]):
                yield name, each, name, others if given == default else ignored
        if len(options) > 2:
            yield from ((name, f"= {value}, not {other}", name, [other]) for other in others)
        if isinstance(given, list):
            yield from ((name, how, name, [each]) for how, each in _swapped(name, given))


def _of_operands(op: OpConfig, schema: Schema, program: ProgramConfig) -> _Found:
    # Without its trip count or its condition, a loop may never end.
    may_ignore = not any(a.type.value == _Kind.GRAPH for a in schema.attributes.values())
    tensors = program.tensors
    for position, name in enumerate(operand_names(op.inputs, schema.inputs, op.type)):
        formal = schema.input_at(position)
        if name and formal.optional and may_ignore:
            arrives = CONSTANT if name in program.weights else AT_RUN_TIME
            yield formal.name, arrives, position, [None]
        data = tensors[name].data if name in tensors else None
        if position and data is not None and data.ndim == 1 and data.size <= _FEW_ENTRIES:
            for how, each in _swapped(formal.name, data.tolist()):
                yield formal.name, how, position, [tuple(each)]
        if position and data is not None and data.size == 1 and is_float(data.dtype):
            number = float(data.ravel()[0])  # a threshold, perhaps: data must lie on both sides
            for how, step in (("too low would show", -0.25), ("too high would show", 0.25)):
                if math.isfinite(number):
                    yield formal.name, how, position, [(number + step * max(abs(number), 1),)]


def _swapped(name: str, values: list[Any]) -> Iterator[tuple[str, tuple[Any, ...]]]:
    """Pads and regions list all starts, then all ends."""
    half = len(values) // 2
    parts = [values[:half], values[half:]] if name in ("pads", "roi") else [values]
    axes = [value for part in parts for value in (*part[:-2], *part[-2:][::-1])]
    ends = [value for part in parts[::-1] for value in part]
    for how, changed in (("differs between axes", axes), ("differs between ends", ends)):
        if changed != values:
            yield how, tuple(changed)


def _plain(attribute: Any) -> Any:
    value = onnx.helper.get_attribute_value(attribute) if attribute.type else None
    return value.decode() if isinstance(value, bytes) else value


def _near(value: Any, kind: int) -> list[Any]:
    if value is None or kind == _Kind.STRING:
        return []
    if kind == _Kind.FLOAT:
        return [value * 2 or 0.5]
    if kind == _Kind.INT:
        return [1 - value, value + 1] if value in (0, 1) else [value - 1, value + 1]
    return [(*value[:-1], value[-1] + (1 if value[-1] < 2 else -1))] if len(value) else []


@functools.cache
def _options(op: str) -> Mapping[tuple[int, str], Sequence[str]]:
    """What its text attributes may say, by version and name. Only the operator's spec knows."""
    if (spec := find_spec(op)) is None:
        return {}
    return remembered(f"options {op}", lambda: _drawn_options(spec))


def _drawn_options(spec: Spec) -> dict[tuple[int, str], list[str]]:
    found: dict[tuple[int, str], set[str]] = {}
    random, precision = Random(0), spec.precisions[0]
    for _ in range(_DRAWS_FOR_OPTIONS * min(len(spec.schemas), 3)):
        if (drawn := draw_random(lambda d: spec.draw_program(d, precision), random)) is None:
            continue
        version = required_schema(spec.op, drawn.value.opset or 0).version
        for node in (node for node in drawn.value.ops if node.type == spec.op):
            for name, value in node.attrs.items():
                if isinstance(value, str) and name not in FREE_TEXT:
                    found.setdefault((version, name), set()).add(value)
    return {key: sorted(values) for key, values in found.items()}


class Relevance:
    """Answers for one program, on the data of these matches."""

    def __init__(self, matches: Sequence[Check]) -> None:
        self._matches = matches[:_MOST_DATA_SETS]
        self._answers: dict[Mistake, bool | None] = {}

    def matters(self, probe: Probe) -> bool:
        answers = []
        for mistake in probe:
            if mistake not in self._answers:
                self._answers[mistake] = self._would_show(mistake)
            answers.append(self._answers[mistake])
            if answers[-1]:
                return True
        return False not in answers

    def _would_show(self, mistake: Mistake) -> bool | None:
        """None if the program would be invalid."""
        first = self._matches[0]
        if (model := _with(mistake, inlined(first.case.model), first.inputs)) is None:
            return False
        misread = Reference(model, _OF_VARIANTS)
        for check in self._matches:
            try:
                other = misread.expect(check.inputs, bounded=False)
            except Exception:  # the reference is written for valid programs
                return None
            if other.disputed:
                return None if check is first else False
            assert check.expectation
            if compare(check.expectation, other.outputs).verdict == "mismatch":
                return True
        return False


def _with(mistake: Mistake, original: onnx.ModelProto, inputs: Feeds) -> onnx.ModelProto | None:
    """None if a rewrite, such as into a local function, has hidden that operand."""
    model = onnx.ModelProto()
    model.CopyFrom(original)
    nodes = [
        node
        for node in model.graph.node
        if mistake.operator in (operator_of(node), f"{node.domain}.{node.op_type}")
    ]
    node, setting, value = nodes[mistake.occurrence], mistake.setting, mistake.value
    if isinstance(setting, str):
        kept = [attribute for attribute in node.attribute if attribute.name != setting]
        del node.attribute[:]
        node.attribute.extend(kept)
        if value is not None:
            node.attribute.append(onnx.helper.make_attribute(setting, value))
    elif value is None:
        node.input[setting] = ""
        while node.input and not node.input[-1]:
            node.input.pop()
    else:
        name = node.input[setting]
        weights = (w for w in model.graph.initializer if w.name == name)
        like = next(map(onnx.numpy_helper.to_array, weights), inputs.get(name))
        node.input[setting] = f"{name} misread"
        if not isinstance(like, np.ndarray):
            return None
        array = np.array(value, like.dtype).reshape(like.shape)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, node.input[setting]))
    return model
