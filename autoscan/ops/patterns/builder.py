"""What a pattern works with: a graph under construction, in which every result has its shape."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from autoscan.ops.graph import DoesNotFit, GraphBuilder, Tensor
from autoscan.ops.patterns.near_misses import NEAR_MISS
from autoscan.ops.registry import spec_of
from autoscan.programs.data import Values
from autoscan.programs.schemas import Parameter, schema_of

T = TypeVar("T")
Operand = Tensor | float | None

_MAX_ELEMENTS = 1024
_CHANNELS = (1, 2, 3, 4, 4, 8, 16, 16, 32)


class PatternBuilder:
    def __init__(
        self, graph: GraphBuilder, first: Tensor | None, *, near: bool, once: bool = False
    ) -> None:
        self.graph = graph
        self.draw = graph.draw
        self.dtype = first.dtype if first else graph.dtype
        self._first = first
        self._near, self._once = near, once

    def usually(self, what: str, usual: T, *others: T) -> T:
        """For a near miss that only the pattern's author knows: at times one of `others`."""
        if not (self._near and self.draw.chance(0.25)):
            return usual
        self._near = not self._once
        self.graph.tags.append(f"{NEAR_MISS}: {what}")
        return self.draw.one_of(others)

    def start(self, low: int = 1, high: int = 4, *, min_size: int = 1) -> Tensor:
        """The tensor that the pattern starts from, with a rank from `low` to `high`."""
        if (first := self._first) is None:
            rank = self.draw.integer(low, high)
            sizes = self.draw.shape(
                rank, min_size=min_size, max_elements=_MAX_ELEMENTS // min_size**rank
            )
            return self.input(sizes, name="x")
        if not low <= first.rank <= high or any(size < min_size for size in first.shape):
            raise DoesNotFit(f"the pattern cannot start from {first}")
        return first

    def images(self, channels: Sequence[int] = _CHANNELS) -> Tensor:
        """Like `start`, for a tensor [N, C, H, W]."""
        if self._first:
            return self.start(4, 4)
        sizes = self.draw.integers(self.usually("another rank", 2, 1, 3), 2, 7)
        return self.input((self.draw.integer(1, 2), self.draw.one_of(channels), *sizes), name="x")

    def input(self, shape: Sequence[int], *, name: str = "z", **options: Any) -> Tensor:
        return self.graph.input(shape, name=name, **{"dtype": self.dtype, **options})

    def weight(self, shape: Sequence[int], *, name: str = "w", **limits: Any) -> Tensor:
        """A constant such as training gives: finite. `limits` are fields of Values."""
        values = Values(**{"fill": "plain", **limits})
        return self.input(shape, name=name, values=values, constant=True)

    def constant(self, data: Any, dtype: Any = None) -> Tensor:
        return self.graph.literal(data, dtype=self.dtype if dtype is None else dtype)

    def op(self, op_type: str, /, *operands: Operand, **settings: Any) -> Tensor:
        """Add a node. A number becomes a constant; a setting is an attribute or an input."""
        schema = schema_of(op_type, self.graph.opset)
        if schema is None:
            raise DoesNotFit(f"opset {self.graph.opset} has no {op_type}")
        dtype = [each.dtype for each in operands if isinstance(each, Tensor)][-1]
        inputs = [
            each if each is None or isinstance(each, Tensor) else self.constant(each, dtype)
            for each in operands
        ]
        for formal in schema.inputs[len(inputs) :]:
            value = settings.pop(formal.name, None)
            inputs.append(None if value is None else self._setting(formal, value, dtype))
        for position, tensor in enumerate(inputs):
            if tensor and tensor.dtype not in schema.input_at(position).dtypes:
                raise DoesNotFit(f"{op_type}-{schema.version} does not take {tensor}")
        attrs = {name: value for name, value in settings.items() if value is not None}
        if unknown := attrs.keys() - schema.attributes.keys():
            raise DoesNotFit(f"{op_type}-{schema.version} has no {min(unknown)}")
        return self.graph.tensor(self.graph.op(op_type, *inputs, **attrs))

    def drawn(self, op_type: str, x: Tensor) -> Tensor:
        """Add a node as the operator's spec draws it, with weights for its other operands."""
        graph, earlier = self.graph, self.graph.inputs | self.graph.weights
        result = spec_of(op_type).apply(graph, x)[0]
        for name, tensor in (graph.inputs | graph.weights).items():
            if name not in earlier:
                graph.inputs.pop(name, None)
                graph.weights[name] = tensor
                tensor.values = Values()
        return graph.tensor(result)

    def _setting(self, formal: Parameter, value: Any, dtype: np.dtype[Any]) -> Tensor:
        is_index = not {np.dtype(np.float32), np.dtype(bool)} & set(formal.dtypes)
        return self.graph.literal(value, name=formal.name, dtype=np.int64 if is_index else dtype)
