"""What a block works with. It is a pattern whose shapes may be computed in the graph."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TypeAlias

import numpy as np

from autoscan.ops.choices import Choices, Draw
from autoscan.ops.graph import GraphBuilder, Tensor
from autoscan.ops.patterns import PatternBuilder, near_miss
from autoscan.ops.registry import import_families
from autoscan.places import PrecisionType
from autoscan.programs.config import ProgramConfig

INT64 = np.dtype(np.int64)


class BlockBuilder(PatternBuilder):
    def __init__(self, graph: GraphBuilder, *, near: bool) -> None:
        super().__init__(graph, None, near=near, once=True)
        # A trace with dynamic axes reads sizes from its tensors. One without has them as constants.
        self.reads_sizes = self.draw.chance()

    def note(self, feature: str, holds: bool = True) -> None:
        self.graph.tags += [f"block: {feature}"] * holds

    def kind(self, what: str, *options: str) -> str:
        """One of the ways in which exporters write something."""
        self.note(f"{what} {(option := self.draw.one_of(options))}")
        return option

    def size(self, x: Tensor, axis: int) -> Tensor:
        """A scalar."""
        if not self.reads_sizes:
            return self.integers(x.shape[axis])
        return self.op("Gather", self.op("Shape", x), self.integers(axis), axis=0)

    def sizes(self, *sizes: int | tuple[Tensor, int]) -> Tensor:
        """A shape, from numbers and from axes of tensors."""
        if not self.reads_sizes or all(isinstance(size, int) for size in sizes):
            return self.integers(list(map(_number, sizes)))
        parts = [
            self.integers([size])
            if isinstance(size, int)
            else self.op("Unsqueeze", self.size(*size), axes=[0])
            for size in sizes
        ]
        return self.op("Concat", *parts, axis=0)

    def view(self, x: Tensor, *sizes: int | tuple[Tensor, int]) -> Tensor:
        return self.op("Reshape", x, self.sizes(*sizes))

    def expand(self, x: Tensor, *sizes: int | tuple[Tensor, int]) -> Tensor:
        """PyTorch's exporter turns each -1 into 1 within the graph."""
        wanted = self.sizes(*sizes)
        if any(size == -1 for size in sizes):
            count = self.op("Shape", wanted)
            ones = self.op("ConstantOfShape", count, value=np.ones(1, INT64))
            wanted = self.op(
                "Where", self.op("Equal", wanted, self.op("Mul", ones, -1)), ones, wanted
            )
        return self.op("Expand", x, wanted)

    def cut(self, x: Tensor, axis: int, start: int, end: int, step: int | None = None) -> Tensor:
        return self.op("Slice", x, starts=[start], ends=[end], axes=[axis], steps=step and [step])


def _number(size: int | tuple[Tensor, int]) -> int:
    return size if isinstance(size, int) else size[0].shape[size[1]]


Build: TypeAlias = Callable[[BlockBuilder], Tensor | Sequence[Tensor]]


@dataclass(frozen=True)
class Block:
    build: Build
    opsets: tuple[int, ...]

    @property
    def is_about_sizes(self) -> bool:
        return self.build.__module__.endswith(".sizes")

    def draw_program(
        self, draw: Draw, precision: PrecisionType, *, near: bool = False
    ) -> ProgramConfig:
        """With `near`, it differs from what an optimiser looks for."""
        choices = Choices(draw)
        graph = GraphBuilder(
            draw, precision, choices.one_of(choices.claims.nearest_opsets(self.opsets))
        )
        is_varied = near and choices.chance(0.8)
        result = self.build(BlockBuilder(graph, near=near and not is_varied))
        program = graph.program([result] if isinstance(result, Tensor) else result)
        return near_miss(draw, program, precision) if is_varied else program


_BLOCKS: dict[str, Block] = {}


def block(*, opsets: tuple[int, ...] = (17, 13, 14, 18, 21)) -> Callable[[Build], Build]:
    """Register a function as the block of its name."""

    def register(build: Build) -> Build:
        _BLOCKS[build.__name__] = Block(build, opsets)
        return build

    return register


@cache
def all_blocks() -> Mapping[str, Block]:
    import_families(__package__)
    return _BLOCKS
