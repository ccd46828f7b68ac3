"""What a campaign draws: programs of an operator, a pattern, a block or a model, and graphs."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from hypothesis import reject

from autoscan.fuzzing.pieces import CutModel
from autoscan.generate.blocks import draw_block
from autoscan.generate.graphs import MAX_OPS, GraphOptions, draw_graph
from autoscan.generate.outlining import with_functions
from autoscan.generate.symbolic import with_symbols
from autoscan.ops import Choices, DoesNotFit, spec_of, specs_for
from autoscan.ops.choices import Draw
from autoscan.ops.exported import all_blocks
from autoscan.ops.patterns import all_patterns, pattern_of
from autoscan.places import DataLayoutType, Place, PrecisionType, Table
from autoscan.programs.config import ProgramConfig
from autoscan.programs.nodes import DEFAULT_OPSET, operand_names, schema_for
from autoscan.programs.views import GraphView

Kind = Literal["operator", "symbolic", "pattern", "block", "graphs", "functions", "model"]
_OF_EXPORTS = (PrecisionType.FP32, PrecisionType.FP16)
# Beside fp32, models are made of these, and backends have code of their own for them.
_OF_MODELS = tuple(map(PrecisionType.parse, ("fp16", "bf16", "int32", "int64"))) * 2
_SHORT_GRAPH = 6  # a longer one with symbolic sizes is mostly refused


@dataclass(frozen=True)
class Scope:
    """The user's limits on programs."""

    ops: tuple[str, ...] = ()
    max_ops: int | None = None  # without it, only graphs and pieces have a limit: MAX_OPS
    models: tuple[CutModel, ...] = ()  # if there are any, all programs come from them

    def graph_options(self, place: Place) -> GraphOptions:
        most = self.max_ops or MAX_OPS
        return GraphOptions(
            precision=place.precision, layout=place.layout, max_ops=most, ops=self.ops
        )

    def topics(self, place: Place, table: Table) -> list["Topic"]:
        if self.models:
            return [Topic("model", model.name) for model in self.models if place.precision.is_float]
        specs = [spec_of(op) for op in self.ops or specs_for(table)]
        topics = [
            Topic("operator", spec.name)
            for spec in specs
            if place.precision in (*spec.precisions, PrecisionType.FP32)
            and place.layout in (*spec.layouts, DataLayoutType.NCHW)
        ]
        is_exported = place.precision in _OF_EXPORTS and place.layout is DataLayoutType.NCHW
        topics += [Topic("symbolic", topic.subject) for topic in topics if is_exported]
        if self.max_ops == 1:
            return topics
        if not self.ops and place.precision.is_float:
            topics += [Topic("pattern", name) for name in sorted(all_patterns())]
            topics += [Topic("block", name) for name in sorted(all_blocks()) if is_exported]
        if self.graph_options(place).precisions:
            topics += [GRAPHS, *([SYMBOLIC_GRAPHS, FUNCTIONS] if is_exported else [])]
        return topics

    def has_topic(self, name: str) -> bool:
        """Of those that an earlier run may have had."""
        if self.models:
            return any(Topic("model", model.name).name == name for model in self.models)
        own = (Topic(kind, op) for op in self.ops for kind in ("operator", "symbolic"))
        return not self.ops or any(
            t.name == name for t in (*own, GRAPHS, SYMBOLIC_GRAPHS, FUNCTIONS)
        )


@dataclass(frozen=True)
class Topic:
    kind: Kind
    subject: str

    @property
    def name(self) -> str:
        return f"{self.kind} {self.subject}" if self.kind in ("symbolic", "model") else self.subject

    @property
    def test(self) -> str:
        """Its name in results.json."""
        return f"fuzz::{self.name}"

    def draw(
        self, draw: Draw, place: Place, scope: Scope, avoid: Callable[[GraphView], bool]
    ) -> ProgramConfig:
        with contextlib.suppress(DoesNotFit):
            program = self._program(draw, place, scope, avoid)
            if len(program.ops) <= (scope.max_ops or len(program.ops)):
                return program
        return reject()

    def _program(
        self, draw: Draw, place: Place, scope: Scope, avoid: Callable[[GraphView], bool]
    ) -> ProgramConfig:
        choices, precision = Choices(draw), place.precision
        match self.kind:
            case "operator":
                return _operator(draw, self.subject, place, 0.5)
            case "symbolic":
                return with_symbols(draw, _operator(draw, self.subject, place, 0.1), precision)
            case "pattern":
                near, once = choices.chance(0.9), not choices.chance(0.3)
                program = pattern_of(self.subject).draw_program(
                    draw, precision, near=near, once=once
                )
                is_symbolic = (
                    choices.integer(0, 9) == 9
                )  # a draw that favours rare turns would make a chance common
                return with_symbols(draw, program, precision) if is_symbolic else program
            case "block":
                return draw_block(draw, self.subject, precision, near=choices.chance(0.7))
            case "model":
                model = next(model for model in scope.models if model.name == self.subject)
                return model.draw(draw, precision)
        options = replace(scope.graph_options(place), avoid=avoid)
        if self == GRAPHS:
            return draw_graph(draw, options)
        graph = draw_graph(draw, replace(options, max_ops=min(options.max_ops, _SHORT_GRAPH)))
        return (
            with_functions(draw, graph)
            if self == FUNCTIONS
            else with_symbols(draw, graph, precision)
        )


def _operator(draw: Draw, op: str, place: Place, other_types: float) -> ProgramConfig:
    spec, precision, choices = spec_of(op), place.precision, Choices(draw)
    if precision is PrecisionType.FP32:
        # Always two draws, so that the later ones keep their meaning when the type shrinks.
        weighted = [*spec.precisions, *(each for each in _OF_MODELS if each in spec.precisions)]
        is_other, other = choices.chance(other_types), choices.one_of(weighted[1:] or weighted)
        precision = other if is_other else spec.precisions[0]
    program = spec.draw_program(draw, precision, place.layout)
    program.tags = (*program.tags, *_thresholds(program, spec.op))
    return program


def _thresholds(program: ProgramConfig, subject: str) -> Iterator[str]:
    """Tags that tell the bug of a default from that of a 0, or of any other number.

    A signature has no other feature for an operand that is left out, or for its value.
    """
    for op in (op for op in program.ops if op.type == subject):
        schema = schema_for(op, program.opset or DEFAULT_OPSET)
        names = operand_names(op.inputs, schema.inputs, op.type)
        for formal, name in itertools.zip_longest(schema.inputs, names[: len(schema.inputs)]):
            if formal.optional and formal.dtypes == (np.float32,):
                data = program.tensors[name].data if name in program.tensors else None
                state = (
                    "left out"
                    if not name
                    else "0"
                    if data is not None and not data.any()
                    else "set"
                )
                yield f"{op.type}: {formal.name} is {state}"


GRAPHS = Topic("graphs", "random graphs")
SYMBOLIC_GRAPHS = Topic("graphs", "symbolic graphs")
FUNCTIONS = Topic("functions", "local functions")
