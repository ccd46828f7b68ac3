"""What a spec works with: one node under construction, checked against its schema."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from autoscan.ops.choices import MAX_ELEMENTS
from autoscan.ops.graph import DoesNotFit, GraphBuilder, Tensor
from autoscan.places import PrecisionType
from autoscan.programs.config import OpConfig, as_dtype
from autoscan.programs.data import Shape, Values
from autoscan.programs.schemas import Parameter, Schema

T = TypeVar("T")

# These have no precision of their own, so they run on the places of the signed type.
UNSIGNED_TWINS = {np.dtype(f"int{bits}"): np.dtype(f"uint{bits}") for bits in (16, 32, 64)}
# The types that numpy and the backends have in common, the most usual first.
ORDINARY_DTYPES = tuple(
    dict.fromkeys(
        [
            *map(np.dtype, ("float32", "int64", "int32")),
            *map(as_dtype, PrecisionType),
            *UNSIGNED_TWINS.values(),
        ]
    )
)
_FIRST_IS_CONSTANT, _DATA_IS_CONSTANT, _LITERAL_AT_RUN_TIME = 0.08, 0.35, 0.15
_WEIGHT_IS_CONSTANT = 0.85


class NodeBuilder:
    """Operands and attributes go by the schema's names. `dtype` is the node's main type."""

    def __init__(
        self,
        graph: GraphBuilder,
        schema: Schema,
        type_variable: str,
        dtype: np.dtype[Any],
        first: Tensor | None,
    ) -> None:
        self.graph = graph
        self.draw = graph.draw
        self.schema = schema
        self.version = schema.version
        self.dtype = dtype
        self._first = first
        self._types = {type_variable: dtype}
        self._inputs: dict[str, list[str]] = {}
        self._attrs: dict[str, Any] = {}
        self._outputs: list[str] | None = None
        self._is_first = True
        self._all_constant = False

    @property
    def start(self) -> Tensor | None:
        """In a graph, the tensor that the first call of `input` returns."""
        return self._first

    @property
    def is_free(self) -> bool:
        """Whether the first input may have any shape, as the node starts from no given tensor."""
        return self._first is None

    def has(self, name: str) -> bool:
        """Whether this version has such an attribute, input or output."""
        formals = (*self.schema.inputs, *self.schema.outputs)
        return name in self.schema.attributes or any(formal.name == name for formal in formals)

    def type_of(self, formal: str, among: Sequence[Any] = ORDINARY_DTYPES) -> np.dtype[Any]:
        """The type of an input or output, drawn the first time that its type variable is met."""
        parameter = self._parameter(formal)
        if parameter.type_variable not in self._types:
            allowed = [dtype for dtype in map(np.dtype, among) if dtype in parameter.dtypes]
            claimed = list(filter(self.draw.claims.has_dtype, allowed))
            self._types[parameter.type_variable] = self.draw.one_of(claimed or allowed)
        return self._types[parameter.type_variable]

    def input(
        self,
        formal: str,
        shape: Sequence[int] | None = None,
        *,
        rank: int | tuple[int, int] = (0, 5),
        min_size: int = 0,
        max_elements: int = MAX_ELEMENTS,
        dtype: Any = None,
        values: Values | None = None,
        adjust: Callable[[Shape], Sequence[int]] = tuple,
        loose: bool = False,
        is_weight: bool = False,
    ) -> Tensor:
        """An operand of generated data, constant or not; call it again for a variadic one.

        In a graph, the first call returns the tensor that the node starts from. So let that
        call draw the shape, and derive the rest from what it returns. `adjust` changes a shape
        that was drawn here. A `loose` tensor is left unconnected, for a helper node or a
        subgraph to read, and `formal` is just its name. A weight is finite, and mostly constant.
        """
        low, high = (rank, rank) if isinstance(rank, int) else rank
        dtype = self.dtype if loose else self._bind(formal, dtype)
        values = values or (Values(special=False) if is_weight else None)
        is_first, self._is_first = self._is_first, False
        if is_first and (tensor := self._first):
            fits = low <= tensor.rank <= high and all(size >= min_size for size in tensor.shape)
            if shape is not None:
                fits = tuple(shape) == tensor.shape
            fits = fits and tensor.dtype == dtype
            if not fits or (values and not self.graph.admits(tensor, values)):
                raise DoesNotFit(f"{self.schema.op} cannot start from {tensor}")
            return tensor if loose else self.connect(formal, tensor)
        if shape is None:
            shape = self.draw.shape(
                self.rank(low, high), min_size=min_size, max_elements=max_elements
            )
            shape = adjust(shape)
        share = _FIRST_IS_CONSTANT if is_first else _DATA_IS_CONSTANT
        constant = self._all_constant or self.draw.chance(
            _WEIGHT_IS_CONSTANT if is_weight else share
        )
        if is_first and constant and not is_weight:
            self._all_constant = self.draw.chance(0.6)
        tensor = self.graph.input(shape, name=formal, dtype=dtype, values=values, constant=constant)
        return tensor if loose else self.connect(formal, tensor)

    def literal(self, formal: str, data: Any, *, dtype: Any = None) -> Tensor:
        """An operand with this very content, such as axes. It is mostly a constant."""
        constant = self._all_constant or not self.draw.chance(_LITERAL_AT_RUN_TIME)
        dtype = self._bind(formal, dtype)
        tensor = self.graph.literal(data, name=formal, dtype=dtype, constant=constant)
        return self.connect(formal, tensor)

    def connect(self, formal: str, value: Any) -> Any:
        """Use a Tensor that exists, or the name of another node's result, as an operand."""
        name = value.name if isinstance(value, Tensor) else value
        self._inputs.setdefault(self._parameter(formal).name, []).append(name)
        return value

    def set(self, name: str, value: T) -> T:
        """Give an attribute, or the input that took its place in this version."""
        if name in self.schema.attributes:
            self._attrs[name] = value
        else:
            self.literal(name, value)
        return value

    def maybe(self, name: str, options: Sequence[T], default: T) -> T:
        """Leave a setting out, or give it one of `options`. Returns the value in effect."""
        if self.has(name) and self.draw.chance(0.7):
            return self.set(name, self.draw.one_of(options))
        return default

    def set_or_default(self, name: str, value: T, default: T) -> T:
        """Give a setting; if it equals the default, at times leave it out."""
        return self.set(name, value) if value != default or self.draw.chance(0.4) else value

    def rank(self, low: int, high: int) -> int:
        if self.draw.has_long_lists and high >= 5 and self.draw.chance():
            low, high = 7, 8  # for long lists of axes, pads and steps
        if (claimed := self.draw.claims.max_rank) is not None:
            high = max(low, min(high, claimed))
        if self.draw.is_tiled:  # a scalar or a vector has no tiles, and five axes leave no room
            low, high = max(low, min(2, high)), min(high, max(4, low))
        preferred = self.graph.prefer_rank
        if preferred is not None and low <= preferred <= high and not self.draw.chance(0.1):
            return preferred
        weighted = [r for r in range(low, high + 1) for _ in range(1 if r in (0, 5, 6) else 2)]
        return self.draw.one_of(weighted)

    def note(self, feature: str, holds: bool = True) -> None:
        """Name an edge case that shapes and attributes hide, so that it is sought and reported."""
        if holds:
            self.graph.tags.append(f"{self.schema.op}: {feature}")

    def outputs(self, *formals: str) -> None:
        """Ask for exactly these; repeat a variadic one. By default, optional ones are drawn."""
        self._outputs = list(formals)

    def finish(self) -> list[str]:
        """Add the node, and return its outputs. Call it only to add other nodes after it."""
        if self._first and self._is_first:
            raise DoesNotFit(f"{self.schema.op} takes no tensor to start from")
        wanted = self._outputs
        if wanted is None:
            formals = self.schema.outputs
            wanted = [f.name for f in formals if not f.optional or self.draw.chance()]
        outputs: dict[str, list[str]] = {}
        for formal in wanted or [self.schema.outputs[0].name]:
            outputs.setdefault(formal, []).append(self.graph.fresh_name(formal))
        self.graph.ops.append(OpConfig(self.schema.op, self._inputs, outputs, self._attrs))
        return [name for names in outputs.values() for name in names]

    def _bind(self, formal: str, dtype: Any) -> np.dtype[Any]:
        if dtype is None:
            return self.type_of(formal)
        self._types.setdefault(self._parameter(formal).type_variable, np.dtype(dtype))
        return np.dtype(dtype)

    def _parameter(self, formal: str) -> Parameter:
        for parameter in (*self.schema.inputs, *self.schema.outputs):
            if parameter.name == formal:
                return parameter
        raise KeyError(f"{self.schema.op}-{self.version} has no operand {formal!r}")
