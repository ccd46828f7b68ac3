"""A program under construction."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx

from autoscan.ops.choices import Choices, Draw
from autoscan.places import PrecisionType
from autoscan.programs.config import OpConfig, ProgramConfig, TensorConfig, as_dtype
from autoscan.programs.data import Fill, Shape, Values
from autoscan.programs.models import make_model, tensor_info
from autoscan.programs.nodes import DEFAULT_OPSET, to_node
from autoscan.values import Array

_CONSTANT_FILLS: tuple[Fill | None, ...] = (*[None] * 6, "edges", "zeros", "ones", "special")


class DoesNotFit(Exception):
    """The operator cannot start from this tensor, or does not exist in this opset or type."""


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: Shape
    dtype: np.dtype[Any]
    # The content of a literal, or of what is computed from literals and shapes.
    data: Array | None = field(default=None, compare=False, repr=False)

    @property
    def rank(self) -> int:
        return len(self.shape)


class GraphBuilder:
    def __init__(
        self,
        draw: Draw,
        precision: PrecisionType = PrecisionType.FP32,
        opset: int = DEFAULT_OPSET,
        *,
        prefer_rank: int | None = None,
    ) -> None:
        self.draw = Choices(draw)
        self.precision = precision
        self.dtype = as_dtype(precision)
        self.opset = opset
        # Layouts act on tensors of one rank, so most first inputs should have it there.
        self.prefer_rank = prefer_rank
        self.ops: list[OpConfig] = []
        self.inputs: dict[str, TensorConfig] = {}
        self.weights: dict[str, TensorConfig] = {}
        self.tags: list[str] = []
        self._names: set[str] = set()

    def fresh_name(self, stem: str) -> str:
        name, count = stem, 1
        while name in self._names:
            count += 1
            name = f"{stem}_{count}"
        self._names.add(name)
        return name

    def admits(self, tensor: Tensor, values: Values) -> bool:
        """Whether a tensor that exists holds only such values, as far as that is known."""
        return True

    def input(
        self,
        shape: Sequence[int],
        *,
        name: str = "x",
        dtype: Any = None,
        values: Values | None = None,
        constant: bool = False,
    ) -> Tensor:
        """A tensor of generated data, which arrives at run time unless it is `constant`."""
        values = values or Values()
        if constant and values.fill is None and values.deviation is None:
            values = replace(values, fill=self.draw.one_of(_CONSTANT_FILLS))
        dtype = self.dtype if dtype is None else dtype
        return self._add(name, TensorConfig(shape, dtype, values=values), constant)

    def literal(
        self, data: Any, *, name: str = "c", dtype: Any = None, constant: bool = True
    ) -> Tensor:
        """A tensor with this very content, by default a constant of the graph's type."""
        try:
            with np.errstate(over="ignore"):
                array = np.array(data, self.dtype if dtype is None else as_dtype(dtype))
        except OverflowError as error:  # such as a negative factor in a graph of uint8
            raise DoesNotFit(str(error)) from None
        return self._add(name, TensorConfig(dtype=array.dtype, data=array), constant)

    def _add(self, stem: str, config: TensorConfig, constant: bool) -> Tensor:
        name = self.fresh_name(stem)
        (self.weights if constant else self.inputs)[name] = config
        return Tensor(name, tuple(config.shape), config.dtype, config.data)

    def op(self, op_type: str, /, *inputs: Tensor | str | None, **attrs: Any) -> str:
        """Add a node with one output, exactly as given, and return that output's name."""
        output = self.fresh_name(op_type.lower())
        names = [value.name if isinstance(value, Tensor) else value or "" for value in inputs]
        self.ops.append(OpConfig(op_type, names, [output], attrs))
        return output

    def tensor(self, name: str) -> Tensor:
        """A result's shape and type, by ONNX's inference. DoesNotFit if they are not static."""
        if config := (self.inputs | self.weights).get(name):
            return Tensor(name, tuple(config.shape), config.dtype)
        inputs, literals = [], []
        for given, config in (self.inputs | self.weights).items():
            if config.data is None:
                inputs.append(tensor_info(given, config.dtype, config.shape))
            else:
                literals.append(onnx.numpy_helper.from_array(config.data, given))
        nodes = [to_node(op, self.opset) for op in self.ops]
        model = make_model(nodes, inputs, [name], literals, self.opset)
        found = onnx.shape_inference.infer_shapes(model, data_prop=True).graph.output[0].type
        dims = found.tensor_type.shape.dim
        if not found.tensor_type.HasField("shape") or not all(
            d.HasField("dim_value") for d in dims
        ):
            raise DoesNotFit(f"{name} is no tensor of a static shape")
        dtype = onnx.helper.tensor_dtype_to_np_dtype(found.tensor_type.elem_type)
        return Tensor(name, tuple(dim.dim_value for dim in dims), np.dtype(dtype))

    def program(self, outputs: Sequence[Tensor | str]) -> ProgramConfig:
        names = [value.name if isinstance(value, Tensor) else value for value in outputs]
        return ProgramConfig(
            list(self.ops), self.weights, self.inputs, names, self.opset, tags=tuple(self.tags)
        )
