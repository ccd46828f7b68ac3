"""A program at one precision and seed: its ONNX model and its data sets."""

import copy
import math
import random
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property

import numpy as np
import onnx
from numpy.random import mtrand

from autoscan import limits
from autoscan.errors import UsageError
from autoscan.places import PrecisionType
from autoscan.programs.config import ProgramConfig, TensorConfig, as_dtype
from autoscan.programs.data import Fill, generate
from autoscan.programs.models import make_model, tensor_info, with_inferred_outputs
from autoscan.programs.nodes import opset_of, to_nodes
from autoscan.values import Array, Feeds

FILLS: tuple[Fill, ...] = ("plain", "edges", "special")
_SYMBOL_SIZES = (1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 33)
_spare_generators: list[np.random.MT19937] = []


def seed_globals(seed: int) -> None:
    np.random.seed(seed % 2**32)
    random.seed(seed)


@contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    """Tests may use the global generators of numpy and Python, and still repeat exactly."""
    # Swapping numpy's generator is a hundred times as quick as saving its state.
    theirs, python_state = mtrand.get_bit_generator(), random.getstate()
    ours = _spare_generators.pop() if _spare_generators else np.random.MT19937(0)
    mtrand.set_bit_generator(ours)
    seed_globals(seed)
    try:
        yield
    finally:
        mtrand.set_bit_generator(theirs)
        _spare_generators.append(ours)
        random.setstate(python_state)


class Instance:
    def __init__(self, program: ProgramConfig, precision: PrecisionType, seed: int) -> None:
        if not isinstance(program, ProgramConfig):
            raise UsageError(f"Expected a ProgramConfig, not {type(program).__name__}.")
        self.precision = precision
        self.seed = seed
        self.opset = opset_of(program, precision)
        # Every tensor here has its shape and dtype filled in.
        self.program = program.with_tensors(self._resolved)

    @cached_property
    def symbols(self) -> list[str]:
        sizes = (size for tensor in self.program.inputs.values() for size in tensor.shape)
        return list(dict.fromkeys(size for size in sizes if isinstance(size, str)))

    @property
    def has_one_data_set(self) -> bool:
        is_fixed = all(tensor.data is not None for tensor in self.program.inputs.values())
        return is_fixed and len(self.program.sizes) < 2

    def model(self, *, special_values: bool = True) -> onnx.ModelProto:
        program = self.program
        inputs = [tensor_info(name, t.dtype, t.shape) for name, t in program.inputs.items()]
        inputs += [tensor_info(name, a.dtype, a.shape) for name, a in self._offsets().items()]
        weights = [
            onnx.numpy_helper.from_array(self.weight(name, special_values=special_values), name)
            for name in program.weights
        ]
        nodes = to_nodes(program, self.opset, [*(i.name for i in inputs), *program.weights])
        model = make_model(nodes, inputs, program.outputs, weights, self.opset)
        model = with_inferred_outputs(model)
        for rewrite in program.rewrites:
            rewrite(model)
        return model

    def result_shapes(self) -> list[list[int]]:
        """As far as inference knows them, with 0 for an unknown size. It generates no data."""
        program = self.program
        given = {name: t for name, t in program.tensors.items() if t.data is not None}
        others = {name: t for name, t in program.tensors.items() if name not in given}
        inputs = [tensor_info(name, t.dtype, t.shape) for name, t in others.items()]
        literals = [onnx.numpy_helper.from_array(self.weight(name), name) for name in given]
        nodes = to_nodes(program, self.opset, program.tensors)
        model = with_inferred_outputs(
            make_model(nodes, inputs, program.outputs, literals, self.opset)
        )
        return [[dim.dim_value for dim in o.type.tensor_type.shape.dim] for o in model.graph.output]

    def weight(self, name: str, *, special_values: bool = True) -> Array:
        return self._array(name, 0, "plain", {}, special_values)

    def data_set(
        self, index: int, *, special_values: bool = True, sizes: Mapping[str, int] | None = None
    ) -> Feeds:
        if sizes is None and self.program.sizes:
            sizes = self.program.sizes[index % len(self.program.sizes)]
        if sizes is None and self.symbols:
            rng = self._generator("", index)
            sizes = {symbol: int(rng.choice(_SYMBOL_SIZES)) for symbol in self.symbols}
        fill = FILLS[index % len(FILLS)]
        arrays = {
            name: self._array(name, index, fill, sizes or {}, special_values)
            for name in self.program.inputs
        }
        return {**arrays, **self._offsets()}

    def _offsets(self) -> dict[str, Array]:
        """x's row offsets are the input x_lod; the levels above them x_lod1, x_lod2 and so on."""
        return {
            f"{name}_lod{height or ''}": np.array(level, np.int64)
            for name, tensor in self.program.tensors.items()
            for height, level in enumerate(reversed(tensor.lod_levels()))
        }

    def _resolved(self, name: str, given: TensorConfig) -> TensorConfig:
        tensor = copy.copy(given)
        if tensor.is_generated:
            dtype = as_dtype(self.precision)
        else:
            sample = self._given_data(name, tensor, 0)
            dtype = sample.dtype
            if dtype in (np.float32, np.float64):
                dtype = as_dtype(self.precision if self.precision.is_float else np.float32)
            if tensor.shape is None:
                tensor.shape = list(sample.shape)
        if tensor.dtype is None:
            tensor.dtype = dtype
        size = math.prod(size for size in tensor.shape if not isinstance(size, str))
        limits.require_at_most(
            size * tensor.dtype.itemsize, limits.TENSOR_BYTES, f"The size of {name!r} in bytes"
        )
        return tensor

    def _array(
        self, name: str, index: int, fill: Fill, sizes: Mapping[str, int], special_values: bool
    ) -> Array:
        tensor = self.program.tensors[name]
        shape = tuple(sizes.get(size, size) for size in tensor.shape)
        if any(isinstance(size, str) for size in shape):
            raise UsageError(f"The weight {name!r} cannot have the symbolic shape {tensor.shape}.")
        if tensor.is_generated:
            values = (
                tensor.values if special_values else tensor.values.without_special(tensor.dtype)
            )
            return generate(values, shape, tensor.dtype, fill, self._generator(name, index))
        data = self._given_data(name, tensor, index)
        if self.program.sizes:
            data = np.resize(data, shape)
        if data.shape != shape:
            raise UsageError(f"{name!r} has the shape {shape}, but its data has {data.shape}.")
        with np.errstate(over="ignore"):
            return data.astype(tensor.dtype, order="C", copy=False)

    def _given_data(self, name: str, tensor: TensorConfig, index: int) -> Array:
        if tensor.data is not None or tensor.data_gen is None:
            return np.asarray(tensor.data)
        with seeded_globals(zlib.crc32(f"{self.seed} {index} {name}".encode())):
            return np.array(tensor.data_gen())

    def _generator(self, name: str, index: int) -> np.random.Generator:
        """One stream per tensor, so that shrinking one tensor leaves the others' data alone."""
        return np.random.default_rng((self.seed << 48) + (index << 32) + zlib.crc32(name.encode()))
