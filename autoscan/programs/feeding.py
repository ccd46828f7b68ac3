"""Input data for a model that comes without any: sizes for its symbols, ranges for its integers."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import onnx

from autoscan import limits
from autoscan.errors import UsageError, suggest
from autoscan.programs.data import Shape, Values, generate
from autoscan.programs.loading import element_of, inputs_for, is_sequence, tensor_type
from autoscan.programs.models import lacks_rank, runtime_inputs
from autoscan.programs.weights import without_weights
from autoscan.values import Feeds, is_float

DEFAULT_BATCH, DEFAULT_SIZE = 2, 32
_KEEPING_VALUES = frozenset(
    {"Cast", "Concat", "Expand", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Split"}
    | {"Squeeze", "Tile", "Transpose", "Unsqueeze"}
)
# Their second operand indexes the first, by default along this axis.
_INDEXING = {
    **dict.fromkeys(("Gather", "GatherElements", "Scatter", "ScatterElements"), 0),
    "GatherBlockQuantized": 0,
    **dict.fromkeys(("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"), 1),
}


@dataclass(frozen=True)
class InputWishes:
    # One size by a symbol's name, or a whole shape by an input's.
    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)


def generated_inputs(model: onnx.ModelProto, wishes: InputWishes, seed: int) -> Feeds:
    declared = {info.name: info for info in runtime_inputs(model)}
    infos = {name: _tensor_in(info) for name, info in declared.items()}
    for name in wishes.ranges:
        if name not in infos:
            raise UsageError(f"The model has no input {name!r}. {suggest(name, infos)}")
    shapes, uses = _shapes(infos, wishes.shapes), _Uses(model)
    shapeless = [n for n, info in infos.items() if lacks_rank(info) and n not in wishes.shapes]
    shapes |= {name: uses.likely_shape(name) for name in shapeless}
    rng = np.random.default_rng(seed % 2**64)
    feeds: Feeds = {}
    for name, info in infos.items():
        dtype = tensor_type(info)[0]
        size = int(np.prod(shapes[name], dtype=object)) * dtype.itemsize
        limits.require_at_most(size, limits.TENSOR_BYTES, f"The size of {name!r} in bytes")
        if name in wishes.ranges:
            values = _within(name, dtype, *wishes.ranges[name])
        elif "mask" in name.lower() and not is_float(dtype):
            values = Values(sampler=_padding_mask)
        elif dtype.kind in "iu" and (length := _length_of(name, shapes)):
            values = Values(low=length, high=length)
        elif re.search("scale|speed", name.lower()) and is_float(dtype):
            values = Values(low=0.5, high=1.0)
        else:
            values = uses.integer_values(name, dtype, shapes) if dtype.kind in "iu" else Values()
        if is_sequence(declared[name]):
            feeds[name] = [generate(values, shapes[name], dtype, "plain", rng) for _ in range(2)]
        else:
            feeds[name] = generate(values, shapes[name], dtype, "plain", rng)
    return inputs_for(model, feeds)


def open_axes(model: onnx.ModelProto) -> dict[str, list[tuple[str, int]]]:
    """The inputs and axes that each open size belongs to. An unnamed one is called like `x[1]`."""
    axes = defaultdict(list)
    for info in runtime_inputs(model):
        for axis, dim in enumerate(tensor_type(_tensor_in(info))[1] or ()):
            if isinstance(dim, str):
                axes[dim or f"{info.name}[{axis}]"].append((info.name, axis))
    return dict(axes)


def input_shapes(model: onnx.ModelProto, wished: Mapping[str, Sequence[int]]) -> dict[str, Shape]:
    """The wished sizes, and the default ones for the other axes."""
    return _shapes({info.name: _tensor_in(info) for info in runtime_inputs(model)}, wished)


def _tensor_in(info: onnx.ValueInfoProto) -> onnx.ValueInfoProto:
    is_holder = is_sequence(info) or info.type.HasField("optional_type")
    return element_of(info) if is_holder else info


def _length_of(name: str, shapes: Mapping[str, Shape]) -> int | None:
    """`input_lengths` holds the lengths of the rows of `input`, or of the only input with rows."""
    stem, is_length = re.subn(r"_?(lengths?|lens?)$", "", name.lower())
    rows = {other.lower(): shape[1] for other, shape in shapes.items() if len(shape) > 1}
    if not is_length or len(shapes[name]) > 1:
        return None
    return rows.get(stem, next(iter(rows.values())) if len(rows) == 1 else None)


def _within(name: str, dtype: np.dtype, low: float, high: float) -> Values:
    if dtype.kind == "b":
        return Values(fill="ones" if low > 0 else "zeros" if high < 1 else None)
    if dtype.kind in "iu":
        least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
        if np.ceil(max(low, least)) > np.floor(min(high, most)):
            raise UsageError(f"{name!r} is {dtype}, which has no value from {low:g} to {high:g}.")
    return Values(low=low, high=high)


def _shapes(
    infos: Mapping[str, onnx.ValueInfoProto], wished: Mapping[str, Sequence[int]]
) -> dict[str, Shape]:
    declared = {name: tensor_type(info)[1] or [] for name, info in infos.items()}
    symbols = {dim for dims in declared.values() for dim in dims if isinstance(dim, str) and dim}
    sizes: dict[str, int] = {}
    for name, given in wished.items():
        if name in symbols and len(given) == 1:
            sizes[name] = given[0]
        elif name in symbols and name not in infos:
            raise UsageError(f"{name!r} is a dimension, and takes one size.")
        elif name not in infos:
            hint = suggest(name, sorted({*symbols, *infos}))
            raise UsageError(f"The model has no dimension or input {name!r}. {hint}")
    shapes = {name: tuple(wished[name]) for name in infos if name in wished and name not in sizes}
    for name, shape in shapes.items():
        for dim, size in zip(declared[name], shape, strict=False):
            if dim in symbols and sizes.setdefault(str(dim), size) != size:
                raise UsageError(f"{dim!r} cannot be both {sizes[str(dim)]} and {size}.")

    def size_of(axis: int, dim: int | str) -> int:
        if isinstance(dim, int):
            return dim
        default = DEFAULT_SIZE if axis else DEFAULT_BATCH
        return sizes.setdefault(dim, default) if dim else default

    rest = {n: tuple(map(size_of, range(len(dims)), dims)) for n, dims in declared.items()}
    return rest | shapes


def _padding_mask(_: np.random.Generator, shape: Shape) -> np.ndarray:
    """Ones, but the rows after the first end in a quarter of padding."""
    mask = np.ones(shape)
    if len(shape) > 1:
        mask[1:, ..., shape[-1] - shape[-1] // 4 :] = 0
    return mask


class _Uses:
    """What a model does with its integer inputs."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._model = model
        self._constants = {weight.name: weight for weight in model.graph.initializer}
        self._readers: dict[str, list[tuple[onnx.NodeProto, int]]] = defaultdict(list)
        for node in model.graph.node:
            for position, name in enumerate(node.input):
                self._readers[name].append((node, position))
            if node.op_type == "Constant" and node.attribute[0].HasField("t"):
                self._constants[node.output[0]] = node.attribute[0].t

    def integer_values(self, name: str, dtype: np.dtype, shapes: Mapping[str, Shape]) -> Values:
        uses = list(self._uses(name))
        counts = [self._index_count(node, shapes) for node, position in uses if position == 1]
        counts += [
            self._constants[node.input[2 + 2 * position]].dims[0]
            for node, position in uses
            if node.op_type.endswith("EmbedLayerNormalization")
            and position < 2
            and node.input[2 + 2 * position] in self._constants
        ]
        if known := [count for count in counts if count]:
            return Values(low=0, high=min(known) - 1)
        if any(node.op_type in ("Div", "Mod") and position == 1 for node, position in uses):
            return Values(low=1, high=9)
        if dtype.itemsize == 1:  # pixels, or quantised values
            return Values(low=np.iinfo(dtype).min, high=np.iinfo(dtype).max)
        return Values(low=0, high=1)  # fits nearly any index, size or axis

    def likely_shape(self, name: str) -> Shape:
        """For an input that declares none: one that fits the first weight that it meets."""
        pending, seen = [name], {name}
        while pending:
            for node, position in self._readers[pending.pop(0)]:
                weights = [self._constants[n].dims for n in node.input if n in self._constants]
                dims = next((list(each) for each in weights if math.prod(each) > 1), None)
                flags = {a.name: a.i for a in node.attribute}
                if dims and position == 0 and node.op_type in ("MatMul", "Gemm"):
                    return DEFAULT_BATCH, dims[-1 if flags.get("transB") else -len(dims[-2:])]
                if dims and position == 0 and node.op_type == "Conv":
                    spatial = [DEFAULT_SIZE] * (len(dims) - 2)
                    return DEFAULT_BATCH, dims[1] * flags.get("group", 1), *spatial
                if dims and node.op_type in ("Add", "Sub", "Mul", "Div"):
                    return DEFAULT_BATCH, *dims
                if len(node.input) == 1:
                    pending += set(node.output) - seen
                    seen.update(node.output)
        return DEFAULT_BATCH, DEFAULT_SIZE

    def _uses(self, name: str) -> Iterator[tuple[onnx.NodeProto, int]]:
        pending, seen = [name], {name}
        while pending:
            for node, position in self._readers[pending.pop()]:
                if node.op_type in _KEEPING_VALUES and (position == 0 or node.op_type == "Concat"):
                    pending += set(node.output) - seen
                    seen.update(node.output)
                elif node.op_type == "OneHot" and position == 0:
                    yield node, 1
                else:
                    yield node, position

    def _index_count(self, node: onnx.NodeProto, shapes: Mapping[str, Shape]) -> int | None:
        if node.op_type == "OneHot" and node.input[1] in self._constants:
            return int(onnx.numpy_helper.to_array(self._constants[node.input[1]]).item())
        if node.op_type not in _INDEXING:
            return None
        table = node.input[0]
        constant = self._constants.get(table)
        dims = list(constant.dims if constant else shapes.get(table) or self._inferred[table])
        axis = next((a.i for a in node.attribute if a.name == "axis"), _INDEXING[node.op_type])
        return dims[axis] if -len(dims) <= axis < len(dims) else None

    @cached_property
    def _inferred(self) -> Mapping[str, list[int]]:
        """A size that is not known is 0."""
        graph = onnx.shape_inference.infer_shapes(without_weights(self._model)).graph
        infos = (*graph.value_info, *graph.output)
        shapes = {i.name: [dim.dim_value for dim in i.type.tensor_type.shape.dim] for i in infos}
        return defaultdict(list, shapes)
