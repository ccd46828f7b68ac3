"""What a block works with. It is a pattern whose shapes may be computed in the graph."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias

import numpy as np
import onnx

from autoscan.ops.choices import Choices, Draw
from autoscan.ops.graph import DoesNotFit, GraphBuilder, Tensor
from autoscan.ops.patterns import PatternBuilder, near_miss
from autoscan.ops.registry import import_families
from autoscan.places import PrecisionType
from autoscan.programs.config import OpConfig, ProgramConfig
from autoscan.programs.models import make_model, tensor_info
from autoscan.programs.nodes import to_node

INT64 = np.dtype(np.int64)


class _Graph(GraphBuilder):
    """It infers one node at a time, so that it can be told a shape that inference cannot know."""

    def __init__(self, draw: Draw, precision: PrecisionType, opset: int) -> None:
        super().__init__(draw, precision, opset)
        self.results: dict[str, Tensor] = {}
        self.next_shape: tuple[int, ...] | None = None

    def tensor(self, name: str) -> Tensor:
        leaves = self.inputs | self.weights
        if name in leaves:
            return super().tensor(name)
        if name not in self.results:
            node = to_node(self.ops[-1], self.opset)
            inputs, literals = [], []
            for read in map(self.tensor, dict.fromkeys(filter(None, node.input))):
                if read.name in leaves and (data := leaves[read.name].data) is not None:
                    literals.append(onnx.numpy_helper.from_array(data, read.name))
                else:
                    inputs.append(tensor_info(read.name, read.dtype, read.shape))
            model = make_model([node], inputs, [name], literals, self.opset)
            found = onnx.shape_inference.infer_shapes(model).graph.output[0].type.tensor_type
            shape, self.next_shape = self.next_shape, None
            is_static = all(dim.HasField("dim_value") for dim in found.shape.dim)
            if shape is None and not (found.HasField("shape") and is_static):
                raise DoesNotFit(f"{name} is no tensor of a static shape")
            shape = tuple(dim.dim_value for dim in found.shape.dim) if shape is None else shape
            dtype = onnx.helper.tensor_dtype_to_np_dtype(found.elem_type or onnx.TensorProto.INT64)
            self.results[name] = Tensor(name, shape, np.dtype(dtype))
        return self.results[name]


class BlockBuilder(PatternBuilder):
    graph: _Graph

    def __init__(self, graph: _Graph, *, near: bool) -> None:
        super().__init__(graph, None, near=near, once=True)
        # A trace with dynamic axes reads sizes from its tensors. One without has them as constants.
        self.reads_sizes = self.draw.chance()

    def note(self, feature: str, holds: bool = True) -> None:
        self.graph.tags += [f"block: {feature}"] * holds

    def kind(self, what: str, *options: str) -> str:
        """One of the ways in which exporters write something."""
        self.note(f"{what} {(option := self.draw.one_of(options))}")
        return option

    def integers(self, data: Any) -> Tensor:
        return self.constant(data, INT64)

    def shaped(
        self, shape: Sequence[int], op_type: str, /, *inputs: Any, **settings: Any
    ) -> Tensor:
        """As `op`, for a result whose shape depends on computed values."""
        self.graph.next_shape = tuple(shape)
        return self.op(op_type, *inputs, **settings)

    def several(self, count: int, op_type: str, x: Tensor) -> list[Tensor]:
        """Add a node with so many results."""
        names = [self.graph.fresh_name(op_type.lower()) for _ in range(count)]
        self.graph.ops.append(OpConfig(op_type, [x.name], names))
        return list(map(self.graph.tensor, names))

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
        numbers = [_number(size) or x.shape[axis] for axis, size in enumerate(sizes)]
        shape = np.empty(x.shape, bool).reshape(numbers).shape
        return self.shaped(shape, "Reshape", x, self.sizes(*sizes))

    def expand(self, x: Tensor, *sizes: int | tuple[Tensor, int]) -> Tensor:
        """PyTorch's exporter turns each -1 into 1 within the graph."""
        shape = np.broadcast_shapes(x.shape, tuple(abs(_number(size)) for size in sizes))
        wanted = self.sizes(*sizes)
        if any(size == -1 for size in sizes):
            count = self.op("Shape", wanted)
            ones = self.shaped(wanted.shape, "ConstantOfShape", count, value=np.ones(1, INT64))
            wanted = self.op(
                "Where", self.op("Equal", wanted, self.op("Mul", ones, -1)), ones, wanted
            )
        return self.shaped(shape, "Expand", x, wanted)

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
        """With `near`, it differs in one way from what an optimiser looks for."""
        choices = Choices(draw)
        graph = _Graph(draw, precision, choices.one_of(choices.claims.nearest_opsets(self.opsets)))
        is_varied = near and choices.chance()
        result = self.build(BlockBuilder(graph, near=near and not is_varied))
        program = graph.program([result] if isinstance(result, Tensor) else result)
        return near_miss(draw, program, precision, once=True) if is_varied else program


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
