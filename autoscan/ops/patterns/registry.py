"""Patterns by name, and the programs that they give."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TypeAlias

from hypothesis import reject

from autoscan.errors import UsageError, suggest
from autoscan.ops.choices import Choices, Draw
from autoscan.ops.graph import DoesNotFit, GraphBuilder, Tensor
from autoscan.ops.patterns.builder import PatternBuilder
from autoscan.ops.patterns.near_misses import is_near_miss, near_miss
from autoscan.ops.registry import import_families
from autoscan.places import PrecisionType
from autoscan.programs.config import ProgramConfig, TensorConfig

Build: TypeAlias = Callable[[PatternBuilder], Tensor | Sequence[Tensor]]


@dataclass(frozen=True)
class Pattern:
    build: Build
    # Those in which optimisers know it. Shrinking tends to the first.
    opsets: tuple[int, ...] = (17, 13, 18, 21)
    domain: str = ""  # of its operators, if not all are of ONNX's default domain

    def apply(
        self, graph: GraphBuilder, first: Tensor | None = None, *, near: bool = False
    ) -> list[str]:
        """Add the pattern to `graph`, starting from `first` if given. Returns its outputs.

        With `near` it adds a near miss, whose further outputs must stay in use to have effect.
        """
        count, earlier = len(graph.ops), graph.inputs | graph.weights
        outputs = self._outputs(graph, first, near)
        if not near:
            return outputs
        inputs, weights = (
            {name: tensors.pop(name) for name in list(tensors) if name not in earlier}
            for tensors in (graph.inputs, graph.weights)
        )
        given = {first.name: TensorConfig(first.shape, first.dtype)} if first else {}
        part = ProgramConfig(graph.ops[count:], weights, inputs | given, outputs, graph.opset)
        part = near_miss(
            graph.draw.strategy, part, graph.precision, within=graph, fixed=frozenset(given)
        )
        graph.ops[count:] = part.ops
        graph.inputs |= {name: each for name, each in part.inputs.items() if name not in given}
        graph.weights |= part.weights
        graph.tags += part.tags
        return list(part.outputs)

    def draw_program(
        self, draw: Draw, precision: PrecisionType, *, near: bool = False, once: bool = False
    ) -> ProgramConfig:
        """With `once`, a near miss has one oddity: of its author's, or of those for any program."""
        choices = Choices(draw)
        opset = choices.one_of(choices.claims.nearest_opsets(self.opsets))
        graph = GraphBuilder(draw, precision, opset)
        is_own = near and (not once or choices.chance(0.3))
        try:
            program = graph.program(self._outputs(graph, None, is_own, once))
        except DoesNotFit:
            reject()
        if not near or (once and is_near_miss(program)):
            return program
        return near_miss(draw, program, precision, once=once)

    def _outputs(
        self, graph: GraphBuilder, first: Tensor | None, near: bool, once: bool = False
    ) -> list[str]:
        result = self.build(PatternBuilder(graph, first, near=near, once=once))
        return [tensor.name for tensor in ([result] if isinstance(result, Tensor) else result)]


_PATTERNS: dict[str, Pattern] = {}


def pattern(
    *, opsets: tuple[int, ...] = Pattern.opsets, domain: str = ""
) -> Callable[[Build], Pattern]:
    """Register a function as the pattern of its name."""

    def register(build: Build) -> Pattern:
        _PATTERNS[build.__name__] = Pattern(build, opsets, domain)
        return _PATTERNS[build.__name__]

    return register


@cache
def every_pattern() -> Mapping[str, Pattern]:
    import_families(__package__)
    return dict(_PATTERNS)


@cache
def all_patterns() -> Mapping[str, Pattern]:
    """Those of ONNX's default domain. Random graphs and campaigns draw from these."""
    return {name: each for name, each in every_pattern().items() if not each.domain}


def pattern_of(name: str) -> Pattern:
    every_pattern()
    if name not in _PATTERNS:
        raise UsageError(f"There is no pattern {name!r}. {suggest(name, _PATTERNS)}")
    return _PATTERNS[name]
