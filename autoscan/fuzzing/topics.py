"""What a campaign draws: programs of one operator, of one pattern, or random graphs."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from hypothesis import reject

from autoscan.findings.predicates import GraphView
from autoscan.generate.graphs import MAX_OPS, GraphOptions, draw_graph
from autoscan.ops import Choices, DoesNotFit, spec_of, specs_for
from autoscan.ops.choices import Draw
from autoscan.ops.patterns import all_patterns, pattern_of
from autoscan.places import DataLayoutType, Place, PrecisionType, Table
from autoscan.programs.config import ProgramConfig

Kind = Literal["operator", "pattern", "graphs"]


@dataclass(frozen=True)
class Scope:
    """The user's limits on programs."""

    ops: tuple[str, ...] = ()
    max_ops: int = MAX_OPS

    def graph_options(self, place: Place) -> GraphOptions:
        return GraphOptions(
            precision=place.precision, layout=place.layout, max_ops=self.max_ops, ops=self.ops
        )

    def topics(self, place: Place, table: Table) -> list["Topic"]:
        specs = [spec_of(op) for op in self.ops or specs_for(table)]
        topics = [
            Topic("operator", spec.name)
            for spec in specs
            if place.precision in (*spec.precisions, PrecisionType.FP32)
            and place.layout in (*spec.layouts, DataLayoutType.NCHW)
        ]
        if self.max_ops > 1 and not self.ops and place.precision.is_float:
            topics += [Topic("pattern", name) for name in sorted(all_patterns())]
        if self.max_ops > 1 and self.graph_options(place).precisions:
            topics.append(GRAPHS)
        return topics


@dataclass(frozen=True)
class Topic:
    kind: Kind
    name: str

    @property
    def test(self) -> str:
        """Its name in results.json."""
        return f"fuzz::{self.name}"

    def draw(
        self, draw: Draw, place: Place, scope: Scope, avoid: Callable[[GraphView], bool]
    ) -> ProgramConfig:
        if self.kind == "graphs":
            return draw_graph(draw, replace(scope.graph_options(place), avoid=avoid))
        with contextlib.suppress(DoesNotFit):
            program = (self._operator if self.kind == "operator" else self._pattern)(draw, place)
            if len(program.ops) <= scope.max_ops:
                return program
        return reject()

    def _operator(self, draw: Draw, place: Place) -> ProgramConfig:
        spec, precision, choices = spec_of(self.name), place.precision, Choices(draw)
        if precision is PrecisionType.FP32:
            # Always two draws, so that the later ones keep their meaning when the type shrinks.
            is_other, other = choices.chance(0.5), choices.one_of(spec.precisions)
            precision = other if is_other else spec.precisions[0]
        return spec.draw_program(draw, precision, place.layout)

    def _pattern(self, draw: Draw, place: Place) -> ProgramConfig:
        near = Choices(draw).chance(0.85)
        return pattern_of(self.name).draw_program(draw, place.precision, near=near)


GRAPHS = Topic("graphs", "random graphs")
