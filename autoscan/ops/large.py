"""Programs on large tensors, from the same specs as the small ones."""

import math
from dataclasses import replace

from hypothesis import reject

from autoscan.ops.choices import MAX_ELEMENTS, Choices, Draw
from autoscan.ops.graph import DoesNotFit, GraphBuilder, Tensor
from autoscan.ops.registry import Spec
from autoscan.places import DataLayoutType, PrecisionType
from autoscan.programs.config import ProgramConfig
from autoscan.programs.data import LARGE_ELEMENTS, Shape, Values

_HALVINGS = 14
_TILED_GROWTH = 8  # over a spec's usual limit of elements: 32,768 for most


class _LargeChoices(Choices):
    """Its first shape or size is large. For operators whose result is larger than any operand."""

    has_grown = False

    def shape(self, rank: int, *, min_size: int = 0, max_elements: int = MAX_ELEMENTS) -> Shape:
        grows, self.has_grown = not self.has_grown, True
        shape = super().shape(rank, min_size=min_size, max_elements=max_elements)
        return _grown(self, shape) if grows else shape

    def size(self, *limits: int) -> int:
        return super().size(*limits) if self.has_grown else self.shape(1)[0]


class _TiledChoices(Choices):
    """Its first shape is large in all axes together."""

    is_tiled, has_grown = True, False

    def shape(self, rank: int, *, min_size: int = 0, max_elements: int = MAX_ELEMENTS) -> Shape:
        if self.has_grown:
            return super().shape(rank, min_size=max(min_size, 1), max_elements=max_elements)
        self.has_grown, sizes = True, list[int]()
        for left in range(rank, 0, -1):
            room = _TILED_GROWTH * max_elements / math.prod(sizes)
            share = min(room ** (1 / left), 2048)
            most = share if left == 1 else 3 * share if left == 2 else 1.5 * share
            sizes.append(self.tile(max(int(share / 4), min_size, 2), max(int(most), min_size, 2)))
        return tuple(self.permutation(sizes))


class _LongListChoices(Choices):
    has_long_lists = True

    def shape(self, rank: int, *, min_size: int = 0, max_elements: int = MAX_ELEMENTS) -> Shape:
        return tuple(self.one_of((2, 1, 2, 3)) for _ in range(rank))


def draw_tiled_program(
    spec: Spec, precision: PrecisionType, layout: DataLayoutType, draw: Draw
) -> ProgramConfig:
    """Large in all axes together, on and beside the multiples of tile sizes."""
    return spec.draw_program(draw, precision, layout, _TiledChoices)


def draw_long_lists(spec: Spec, precision: PrecisionType, draw: Draw) -> ProgramConfig:
    """With many operands, results or axes, for an operator that takes any number of them."""
    return spec.draw_program(draw, precision, DataLayoutType.NCHW, _LongListChoices)


class _FromLargeInput(GraphBuilder):
    def admits(self, tensor: Tensor, values: Values) -> bool:
        """Its data is yet to be generated, so it can be whatever the spec asks for."""
        self.inputs[tensor.name] = replace(self.inputs[tensor.name], values=values)
        return True


def draw_large_program(
    spec: Spec, precision: PrecisionType, layout: DataLayoutType, draw: Draw
) -> ProgramConfig:
    """Mostly with LARGE_ELEMENTS in one tensor. It shrinks towards a small one."""
    small = spec.draw_program(draw, precision, layout)
    assert small.opset
    choices = Choices(draw)
    first = next(iter(small.inputs.items()), None)
    try:
        if first and first[1].data is None and not choices.chance(0.3):
            name, like = first
            graph: GraphBuilder = _FromLargeInput(draw, spec.drawn_as(precision), small.opset)
            start = graph.input(_grown(choices, tuple(like.shape)), name=name, dtype=like.dtype)
        else:
            graph, start = GraphBuilder(draw, spec.drawn_as(precision), small.opset), None
            graph.draw = _LargeChoices(draw)
        return graph.program(spec.apply(graph, start))
    except DoesNotFit:
        reject()


def _grown(draw: Choices, shape: Shape) -> Shape:
    """One long axis, or a few. Most sizes are odd, so that vectors and threads leave a tail."""
    if not shape or 0 in shape:
        reject()
    halvings = sum(not draw.chance(0.999) for _ in range(_HALVINGS))
    elements = (LARGE_ELEMENTS + draw.integer(0, LARGE_ELEMENTS // 4)) >> halvings
    axes = draw.subset(range(len(shape)), 1)[:3]
    factor = max(elements / math.prod(shape), 1) ** (1 / len(axes))
    keeps_divisors = draw.chance(0.2)
    sizes = list(shape)
    for axis in axes:
        multiple = shape[axis] * (math.ceil(factor) | 1)
        sizes[axis] = multiple if keeps_divisors else math.ceil(shape[axis] * factor) | 1
    return tuple(sizes)
