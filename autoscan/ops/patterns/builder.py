"""What a pattern works with: a graph under construction, in which every result has its shape."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from autoscan.ops.graph import DoesNotFit, GraphBuilder, Tensor
from autoscan.ops.inference import results_of
from autoscan.ops.registry import spec_of
from autoscan.programs.config import OpConfig
from autoscan.programs.data import Values
from autoscan.programs.nodes import operand_names, schema_for
from autoscan.programs.schemas import Parameter, schema_of

T = TypeVar("T")
Operand = Tensor | float | None

NEAR_MISS = "near miss"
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

    @property
    def is_given(self) -> bool:
        """Whether it starts from a tensor of a larger graph."""
        return self._first is not None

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

    def integers(self, data: Any) -> Tensor:
        return self.constant(data, np.int64)

    def quantised_weight(self, shape: Sequence[int], axis: int | None) -> Tensor:
        """Dequantised, at times with a scale for each index along `axis`.

        It has 7 bits: without VNNI, x86 adds pairs of products in 16 bits, by design.
        """
        values = Values(low=-63, high=63, fill="plain")
        stored = self.input(shape, name="w", dtype=np.int8, values=values, constant=True)
        sizes = () if axis is None or not self.draw.chance() else shape[axis : axis + 1]
        scale = self.weight(sizes, name="w_scale", low=0.005, high=0.02)
        zero = self.constant(np.zeros(sizes), np.int8)
        return self.op("DequantizeLinear", stored, scale, zero, axis=axis if sizes else None)

    def op(self, op_type: str, /, *operands: Operand, **settings: Any) -> Tensor:
        """Add a node. A number becomes a constant; a setting is an attribute or an input."""
        return self.several(1, op_type, *operands, **settings)[0]

    def several(
        self, count: int, op_type: str, /, *operands: Operand, **settings: Any
    ) -> list[Tensor]:
        """As `op`, for a node with so many results."""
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
        names = [self.graph.fresh_name(op_type.rpartition(".")[2].lower()) for _ in range(count)]
        self.graph.ops.append(
            OpConfig(op_type, [t.name if t else "" for t in inputs], names, attrs)
        )
        results = results_of(self.graph.ops[-1], self.graph.opset, {t.name: t for t in inputs if t})
        return [_static(results, name) for name in names]

    def drawn(self, op_type: str, x: Tensor) -> Tensor:
        """Add a node as the operator's spec draws it, with weights for its other operands."""
        graph, count = self.graph, len(self.graph.ops)
        result = self.add_drawn(op_type, x)
        leaves = graph.inputs | graph.weights
        tensors = {n: Tensor(n, tuple(t.shape), t.dtype, t.data) for n, t in leaves.items()}
        tensors[x.name] = x
        for op in graph.ops[count:]:
            schema = schema_for(op, graph.opset)
            op.inputs = operand_names(op.inputs, schema.inputs, op.type)
            op.outputs = operand_names(op.outputs, schema.outputs, op.type)
            tensors |= results_of(op, graph.opset, tensors)
        return _static(tensors, result)

    def add_drawn(self, op_type: str, x: Tensor) -> str:
        graph, earlier = self.graph, self.graph.inputs | self.graph.weights
        result = spec_of(op_type).apply(graph, x)[0]
        for name, tensor in (graph.inputs | graph.weights).items():
            if name not in earlier:
                graph.inputs.pop(name, None)
                graph.weights[name] = tensor
                tensor.values = replace(tensor.values, fill=None)
        return result

    def _setting(self, formal: Parameter, value: Any, dtype: np.dtype[Any]) -> Tensor:
        is_index = not {np.dtype(np.float32), np.dtype(bool)} & set(formal.dtypes)
        return self.graph.literal(value, name=formal.name, dtype=np.int64 if is_index else dtype)


def _static(tensors: dict[str, Tensor], name: str) -> Tensor:
    if name not in tensors:
        raise DoesNotFit(f"{name} is no tensor of a static shape")
    return tensors[name]
