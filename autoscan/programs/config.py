"""How a test describes a program."""

import copy
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, TypeAlias

import numpy as np
import onnx

from autoscan import limits
from autoscan.errors import UsageError
from autoscan.places import PrecisionType
from autoscan.programs.data import Values
from autoscan.values import Array

# Tensor names in the operator's order, or by its formal names. "" leaves an optional one out.
Operands: TypeAlias = Sequence[str] | Mapping[str, str | Sequence[str]]
# A program with this tag is also shrunk by cutting nodes out of it.
CUT_TO_SHRINK = "a random graph"


def as_dtype(value: Any) -> np.dtype[Any]:
    try:
        return np.dtype(value.dtype_name if isinstance(value, PrecisionType) else value)
    except TypeError:
        raise UsageError(f"{value!r} is neither a numpy dtype nor a PrecisionType.") from None


@dataclass(eq=False)
class TensorConfig:
    """An input or a constant. Without `dtype` it takes the place's precision.

    A name in `shape` is a symbolic dimension, whose size changes between data sets.
    `data` fixes the content; `values` bounds the generated content.
    """

    shape: Any = None
    dtype: Any = None
    data_gen: Callable[[], Any] | None = None
    lod: Any = None
    _: KW_ONLY
    data: Array | None = None
    values: Values = field(default_factory=Values)

    def __post_init__(self) -> None:
        if self.dtype is not None:
            self.dtype = as_dtype(self.dtype)
        if self.data is not None:
            self.data = np.asarray(self.data)
        if self.data_gen is not None and not callable(self.data_gen):
            raise UsageError("data_gen must be a function. Give an array as data= instead.")
        if self.shape is not None:
            self.shape = _checked_shape(self.shape)
        elif self.data is not None:
            self.shape = list(self.data.shape)
        elif self.data_gen is None:
            raise UsageError("A TensorConfig needs a shape, data or data_gen.")

    @property
    def is_generated(self) -> bool:
        return self.data is None and self.data_gen is None

    def lod_levels(self) -> list[list[int]]:
        """The ragged offsets, outermost level first. The last level counts rows."""
        if self.lod is None or len(self.lod) == 0:
            return []
        nested = self.lod if isinstance(self.lod[0], Iterable) else [self.lod]
        levels = [[int(offset) for offset in level] for level in nested]
        ends = [len(level) - 1 for level in levels[1:]] + list(self.shape[:1] or [None])
        for level, end in zip(levels, ends, strict=True):
            if level[:1] != [0] or level != sorted(level) or level[-1] != end:
                raise UsageError(f"lod {level} must start at 0, never fall, and end at {end}.")
        return levels


def _checked_shape(shape: Any) -> list[int | str]:
    if isinstance(shape, str) or not isinstance(shape, Iterable):
        raise UsageError(f"A shape is a list of sizes, not {shape!r}.")
    sizes = list(shape)
    limits.require_at_most(len(sizes), limits.TENSOR_RANK, "A tensor's rank")
    for size in sizes:
        if not (isinstance(size, str) or (isinstance(size, numbers.Integral) and int(size) >= 0)):
            raise UsageError(f"The shape {sizes} must hold whole numbers from 0 up, or names.")
    return [size if isinstance(size, str) else int(size) for size in sizes]


@dataclass(eq=False)
class OpConfig:
    """One operator: ONNX's, or a custom one of `domain`. An attribute that is None is left out."""

    type: str
    inputs: Operands = ()
    outputs: Operands = ()
    attrs: dict[str, Any] = field(default_factory=dict)
    domain: str = ""

    def __post_init__(self) -> None:
        if not isinstance(self.domain, str):
            raise UsageError(f"domain must be text, such as 'my.ops', not {self.domain!r}.")
        self.domain = "" if self.domain == "ai.onnx" else self.domain
        self.attrs = dict(self.attrs or {})
        if isinstance(self.inputs, str):
            self.inputs = [self.inputs]
        if isinstance(self.outputs, str):
            self.outputs = [self.outputs]


@dataclass(eq=False)
class ProgramConfig:
    """`weights` are constants of the graph; `inputs` arrive at run time."""

    ops: Sequence[OpConfig]
    weights: dict[str, TensorConfig] = field(default_factory=dict)
    inputs: dict[str, TensorConfig] = field(default_factory=dict)
    outputs: Sequence[str] = ()
    opset: int | None = None
    _: KW_ONLY
    # What is notable about it, beyond what its nodes show. Programs with new tags are preferred.
    tags: tuple[str, ...] = ()
    # For its symbolic dimensions, in each data set in turn. Fixed data is repeated to fill them.
    sizes: Sequence[Mapping[str, int]] = ()
    # Each changes its finished model in place, to write what `ops` cannot: local functions, say.
    rewrites: Sequence[Callable[[onnx.ModelProto], None]] = ()
    drawn: Any = field(default=None, init=False, repr=False)  # see testing/drawn.py

    def __post_init__(self) -> None:
        self.weights, self.inputs = dict(self.weights or {}), dict(self.inputs or {})
        self.outputs = [self.outputs] if isinstance(self.outputs, str) else list(self.outputs)
        if isinstance(self.ops, OpConfig) or not all(isinstance(op, OpConfig) for op in self.ops):
            raise UsageError("ops must be a list of OpConfig.")
        if not self.ops or not self.outputs:
            raise UsageError("A ProgramConfig needs at least one entry in ops and one in outputs.")
        limits.require_at_most(len(self.ops), limits.NODES, "The number of operators")
        if both := self.weights.keys() & self.inputs.keys():
            raise UsageError(f"{min(both)!r} is both a weight and an input.")
        for name, tensor in self.tensors.items():
            if not isinstance(tensor, TensorConfig):
                raise UsageError(f"{name!r} must be a TensorConfig, not {type(tensor).__name__}.")

    @property
    def tensors(self) -> dict[str, TensorConfig]:
        return self.inputs | self.weights

    def with_tensors(self, change: Callable[[str, TensorConfig], TensorConfig]) -> "ProgramConfig":
        changed = copy.copy(self)
        changed.inputs = {name: change(name, old) for name, old in self.inputs.items()}
        changed.weights = {name: change(name, old) for name, old in self.weights.items()}
        return changed
