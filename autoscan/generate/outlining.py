"""Any program with some of its nodes moved into local functions, as exporters write modules."""

import copy
import enum
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import onnx

from autoscan.ops import Choices
from autoscan.ops.choices import Draw
from autoscan.programs.config import ProgramConfig
from autoscan.programs.models import names_read_by, opset_in, subgraphs
from autoscan.programs.schemas import schema_of

DOMAIN = "local"
_IR_VERSION = 10  # the first with overloads
_Kind = onnx.AttributeProto


class Passing(enum.Enum):
    """How a node within the function gets an attribute."""

    FIXED = "an attribute stays in the body"
    GIVEN = "the call gives an attribute"
    DEFAULT = "an attribute has the function's default"
    OVERRIDDEN = "the call overrides a default"


def with_functions(source: Draw, program: ProgramConfig) -> ProgramConfig:
    """One function, or one within another."""
    draw = Choices(source)
    start = draw.integer(0, len(program.ops) - 1)
    stop = draw.integer(start + 1, len(program.ops))
    outlines = [_drawn(draw, "Inner", "", start, stop)]
    if draw.chance(0.4):
        name, overload = ("Inner", "outer") if draw.chance(0.3) else ("Outer", "")
        outlines.append(_drawn(draw, name, overload, draw.integer(0, start), start + 1))
    result = copy.copy(program)
    result.rewrites = [*program.rewrites, *outlines]
    notes = [note for outline in outlines for note in outline.notes()]
    notes += ["one calls another"] * (len(outlines) > 1)
    result.tags = (*program.tags, *(f"function: {note}" for note in notes))
    return result


def _drawn(draw: Choices, name: str, overload: str, start: int, stop: int) -> "Outline":
    passing = tuple(draw.one_of(list(Passing)) for _ in range(2))
    return Outline(name, overload, start, stop, passing, *(draw.chance(0.3) for _ in range(4)))


@dataclass(frozen=True)
class Outline:
    """Replaces the nodes from `start` to `stop` with a call."""

    name: str
    overload: str
    start: int
    stop: int
    passing: tuple[Passing, ...]  # for its attributes, in turn
    holds_weights: bool
    shadows: bool
    passes_nothing: bool
    is_called_twice: bool

    def notes(self) -> Iterator[str]:
        yield from (each.value for each in self.passing)
        notes = {
            "an overload": self.overload,
            "weights are Constant nodes in the body": self.holds_weights,
            "its names are those of other tensors outside": self.shadows,
            "the call leaves out optional inputs and attributes": self.passes_nothing,
            "two calls": self.is_called_twice,
        }
        yield from (note for note, holds in notes.items() if holds)

    def __call__(self, model: onnx.ModelProto) -> None:
        graph = model.graph
        nodes = [copy.deepcopy(node) for node in graph.node]
        body, after = nodes[self.start : self.stop], nodes[self.stop :]
        if self.holds_weights:
            body = [*_constants_for(body, graph), *body]
        written = [name for node in body for name in node.output if name]
        read = dict.fromkeys(name for node in body for name in names_read_by(node))
        inputs = [name for name in read if name not in written]
        weights = {weight.name for weight in graph.initializer}
        wanted = {info.name for info in graph.output}.union(*map(names_read_by, after))
        outputs = [n for n in written if n not in weights and (n in wanted or n not in read)]

        call = onnx.helper.make_node(self.name, inputs, outputs, domain=DOMAIN)
        function = onnx.FunctionProto(name=self.name, domain=DOMAIN, input=inputs, output=outputs)
        if self.overload:
            call.overload = function.overload = self.overload
        self._pass_attributes(body, call, function)
        if self.passes_nothing:
            _leave_out(body, call, function, opset_in(model))
        function.node.extend(body)
        if self.shadows:
            names = [*inputs, *written]
            _rename(function, dict(zip(names, [*names[1:], names[0]], strict=True)))

        if all(entry.domain != DOMAIN for entry in model.opset_import):
            model.opset_import.add(domain=DOMAIN, version=1)
        function.opset_import.extend(model.opset_import)
        model.functions.append(function)
        model.ir_version = max(model.ir_version, _IR_VERSION)
        calls = [call, *([_called_again(call, graph)] if self.is_called_twice else [])]
        del graph.node[:]
        graph.node.extend([*nodes[: self.start], *calls, *after])
        used = {info.name for info in graph.output}.union(*map(names_read_by, graph.node))
        for weight in [weight for weight in graph.initializer if weight.name not in used]:
            graph.initializer.remove(weight)

    def _pass_attributes(
        self, body: list[onnx.NodeProto], call: onnx.NodeProto, function: onnx.FunctionProto
    ) -> None:
        attributes = [a for node in body for a in node.attribute if a.type != _Kind.GRAPH]
        turns = zip(attributes, itertools.cycle(self.passing))
        for number, (attribute, passing) in enumerate(turns):
            if passing is Passing.FIXED:
                continue
            value = copy.deepcopy(attribute)
            value.name = f"{attribute.name}_{number}"
            attribute.CopyFrom(_reference(attribute.name, value.type, value.name))
            if passing is not Passing.DEFAULT:
                call.attribute.append(value)
            if passing is Passing.GIVEN:
                function.attribute.append(value.name)
            else:
                default = value if passing is Passing.DEFAULT else _another(value)
                function.attribute_proto.append(default)


def _reference(name: str, kind: _Kind.AttributeType, to: str) -> onnx.AttributeProto:
    return onnx.AttributeProto(name=name, type=kind, ref_attr_name=to)


def _another(attribute: onnx.AttributeProto) -> onnx.AttributeProto:
    other = copy.deepcopy(attribute)
    if other.type == _Kind.FLOAT:
        other.f += 1
    elif other.type == _Kind.INT:
        other.i = int(not other.i)
    other.ints.reverse()
    return other


def _constants_for(body: list[onnx.NodeProto], graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    read = {name for node in body for name in names_read_by(node)}
    weights = (weight for weight in graph.initializer if weight.name in read)
    return [onnx.helper.make_node("Constant", [], [w.name], value=w) for w in weights]


def _leave_out(
    body: list[onnx.NodeProto], call: onnx.NodeProto, function: onnx.FunctionProto, opset: int
) -> None:
    """What a node lacks becomes a parameter that the call does not give."""
    for number, node in enumerate(body):
        if node.domain or node.op_type == "Constant":
            continue
        schema = schema_of(node.op_type, opset)
        assert schema
        for name, formal in schema.attributes.items():
            if all(attribute.name != name for attribute in node.attribute):
                function.attribute.append(f"no_{name}_{number}")
                node.attribute.append(_reference(name, formal.type.value, function.attribute[-1]))
        for position in (position for position, name in enumerate(node.input) if not name):
            node.input[position] = f"absent_{number}_{position}"
            function.input.append(node.input[position])
            call.input.append("")


def _called_again(call: onnx.NodeProto, graph: onnx.GraphProto) -> onnx.NodeProto:
    """Its results are outputs too, where the first call's are."""
    again = copy.deepcopy(call)
    again.output[:] = [f"{name}_{call.op_type}{call.overload}" for name in call.output]
    twins = dict(zip(call.output, again.output, strict=True))
    for info in [info for info in graph.output if info.name in twins]:
        graph.output.add(name=twins[info.name], type=info.type)
    return again


def _rename(holder: onnx.FunctionProto | onnx.GraphProto, names: Mapping[str, str]) -> None:
    lists = [side for node in holder.node for side in (node.input, node.output)]
    if isinstance(holder, onnx.FunctionProto):
        lists += [holder.input, holder.output]
    for side in lists:
        side[:] = [names.get(name, name) for name in side]
    for graph in (graph for node in holder.node for graph in subgraphs(node)):
        _rename(graph, names)
