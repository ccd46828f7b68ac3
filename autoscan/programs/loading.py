"""Models and inputs from users' files."""

import itertools
import math
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import external_data_helper

from autoscan import limits
from autoscan.errors import UsageError, suggest
from autoscan.programs.data import Values, generate
from autoscan.programs.models import lacks_rank, runtime_inputs, subgraphs
from autoscan.values import BFLOAT16, Array, Feeds, is_float

_TEXT_BRACKET_DEPTH = 100


def load_model(path: Path) -> onnx.ModelProto:
    if path.suffix.lower() in (".onnxtxt", ".onnxtext"):
        model = parse_model(limits.read_text(path, limits.TEXT_MODEL_BYTES), str(path))
    else:
        model = model_from_bytes(limits.read_bytes(path, limits.MODEL_FILE_BYTES), str(path))
    _load_external_data(model, path)
    require_valid(model, str(path))
    return model


def model_from_bytes(content: bytes, source: str) -> onnx.ModelProto:
    try:
        model = onnx.load_model_from_string(content)
    except DecodeError:
        raise UsageError(f"{source} is not an ONNX model, or it is cut short.") from None
    _require_within_limits(model, source)
    return model


def require_valid(model: onnx.ModelProto, source: str) -> None:
    try:
        onnx.checker.check_model(_with_output_shapes(model))
    except (onnx.checker.ValidationError, ValueError) as error:
        raise UsageError(f"{source} is not a valid ONNX model: {_one_line(error)}") from None


def parse_model(text: str, source: str) -> onnx.ModelProto:
    # The parser recurses, and would overflow the stack.
    steps = (1 if character in "{(" else -1 for character in text if character in "{}()")
    depth = max(itertools.accumulate(steps), default=0)
    limits.require_at_most(depth, _TEXT_BRACKET_DEPTH, f"The nesting of brackets in {source}")
    try:
        model = onnx.parser.parse_model(text)
    except (onnx.parser.ParseError, ValueError, IndexError, RuntimeError) as error:
        raise UsageError(f"{source} is not in ONNX's text form: {_one_line(error)}") from None
    _require_within_limits(model, source)
    return model


def _one_line(error: Exception) -> str:
    cause = error.args[0] if error.args else ""
    text = cause.decode(errors="replace") if isinstance(cause, bytes) else str(error)
    return " ".join(text.split())[:400]


def _with_output_shapes(model: onnx.ModelProto) -> onnx.ModelProto:
    """The checker insists on output shapes; runtimes do not, and some ranks depend on data."""
    if not any(map(lacks_rank, model.graph.output)):
        return model
    completed = onnx.ModelProto()
    completed.CopyFrom(model)
    for output in completed.graph.output:
        if lacks_rank(output):
            output.type.tensor_type.shape.SetInParent()
            output.type.tensor_type.elem_type = output.type.tensor_type.elem_type or 1
    return completed


def _require_within_limits(model: onnx.ModelProto, source: str) -> None:
    if not model.graph.output:
        raise UsageError(f"{source} holds no ONNX graph with an output.")
    graphs, nodes = [model.graph], sum(len(function.node) for function in model.functions)
    for depth in itertools.count():
        limits.require_at_most(depth, limits.NESTING, f"The nesting of subgraphs in {source}")
        nodes += sum(len(graph.node) for graph in graphs)
        limits.require_at_most(nodes, limits.NODES, f"The number of nodes in {source}")
        for graph in graphs:
            for weight in graph.initializer:
                _require_size(weight.name, list(weight.dims), weight.data_type)
            require_declared_sizes(graph)
        graphs = [inner for graph in graphs for node in graph.node for inner in subgraphs(node)]
        if not graphs:
            return


def require_declared_sizes(graph: onnx.GraphProto) -> None:
    for info in (*graph.input, *graph.output, *graph.value_info):
        tensor = info.type.tensor_type
        _require_size(
            info.name,
            [max(dim.dim_value, 0) if dim.HasField("dim_value") else 1 for dim in tensor.shape.dim],
            tensor.elem_type,
        )


def _require_size(name: str, shape: list[int], element_type: int) -> None:
    limits.require_at_most(len(shape), limits.TENSOR_RANK, f"The rank of {name!r}")
    size = math.prod(shape) * (_dtype(name, element_type).itemsize if element_type else 1)
    limits.require_at_most(size, limits.TENSOR_BYTES, f"The size of {name!r} in bytes")


def _dtype(name: str, element_type: int) -> np.dtype[Any]:
    try:
        return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(element_type))
    except KeyError:
        raise UsageError(f"{name!r} has the unknown element type {element_type}.") from None


def _load_external_data(model: onnx.ModelProto, path: Path) -> None:
    # Workers get the model as one protobuf message.
    size = sum(
        math.prod(weight.dims) * _dtype(weight.name, weight.data_type).itemsize
        for weight in model.graph.initializer
        if external_data_helper.uses_external_data(weight)
    )
    limits.require_at_most(size, limits.MODEL_FILE_BYTES, f"The size of {path}'s weights in bytes")
    try:
        # It refuses locations outside the folder, and links.
        external_data_helper.load_external_data_for_model(model, str(path.absolute().parent))
    except (onnx.checker.ValidationError, OSError, ValueError) as error:
        raise UsageError(
            f"{path}: external data must be in ordinary files inside the model's folder. "
            + _one_line(error)
        ) from None


def load_arrays(path: Path) -> dict[str, Array]:
    try:
        with zipfile.ZipFile(path) as archive:
            for member in archive.infolist():
                what = f"The size of {member.filename} in {path} in bytes"
                limits.require_at_most(member.file_size, limits.TENSOR_BYTES, what)
        with np.load(path, allow_pickle=False) as arrays:
            return {name: np.asarray(arrays[name]) for name in arrays.files}
    except UsageError:
        raise
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror or error}.") from None
    except (zipfile.BadZipFile, ValueError, EOFError, MemoryError) as error:
        if "pickle" in str(error):
            raise UsageError(f"{path} holds pickled objects, which are never loaded.") from None
        raise UsageError(f"{path} is not a whole .npz file of named arrays: {error}.") from None


def inputs_for(
    model: onnx.ModelProto, given: Mapping[str, Any], *, seed: int = 0, generate_rest: bool = True
) -> Feeds:
    """The given values in the model's types, checked against its shapes; the rest generated."""
    infos = {info.name: info for info in runtime_inputs(model)}
    for name in given:
        if name not in infos:
            raise UsageError(f"The model has no input {name!r}. {suggest(name, infos)}")
    sizes: dict[str, int] = {}
    feeds: Feeds = {name: _fitted(infos[name], value, sizes) for name, value in given.items()}
    rng = np.random.default_rng(seed)
    for name, info in infos.items():
        if name in feeds:
            continue
        if not generate_rest:
            raise UsageError(f"The input {name!r} is missing.")
        dtype, dims = tensor_type(info)
        shape = tuple(sizes.get(dim, 2) if isinstance(dim, str) else dim for dim in dims or ())
        values = Values() if is_float(dtype) else Values(low=0, high=1)
        feeds[name] = generate(values, shape, dtype, "plain", rng)
    return {name: feeds[name] for name in infos}


def outputs_for(model: onnx.ModelProto, given: Mapping[str, Any]) -> list[Array]:
    """The given values in the types and shapes of the model's outputs."""
    if (names := [info.name for info in model.graph.output]) != list(given):
        raise UsageError(f"The outputs must be {names}, in this order.")
    return [_fitted(info, given[info.name], {}) for info in model.graph.output]


def tensor_type(info: onnx.ValueInfoProto) -> tuple[np.dtype[Any], list[int | str] | None]:
    if not info.type.HasField("tensor_type"):
        raise UsageError(f"The input {info.name!r} is not a tensor.")
    tensor = info.type.tensor_type
    dims = [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param
        for dim in tensor.shape.dim
    ]
    return _dtype(info.name, tensor.elem_type), dims if tensor.HasField("shape") else None


def _fitted(info: onnx.ValueInfoProto, value: Any, sizes: dict[str, int]) -> Array:
    dtype, dims = tensor_type(info)
    array = _converted(info.name, value, dtype)
    if dims is None:
        return array
    if not isinstance(value, np.ndarray) and array.ndim <= 1:
        fixed = [dim for dim in dims if isinstance(dim, int)]
        if fixed == dims and (array.ndim == 0 or array.size == math.prod(fixed)):
            array = np.resize(array, fixed)  # a flat list, or one value for all elements
    fits = array.ndim == len(dims) and all(
        size == (dim if isinstance(dim, int) else sizes.setdefault(dim, size) if dim else size)
        for dim, size in zip(dims, array.shape, strict=True)
    )
    if not fits:
        raise UsageError(f"The input {info.name!r} has the shape {list(array.shape)}, not {dims}.")
    return array


def _converted(name: str, value: Any, dtype: np.dtype[Any]) -> Array:
    try:
        if not isinstance(value, np.ndarray):
            return np.array(value, dtype)
        if value.dtype.kind == "V" and dtype == BFLOAT16:  # .npz files lose this type's name
            return value.view(dtype)
        with np.errstate(all="ignore"):
            array = value.astype(dtype, order="C")
        is_number = value.dtype.kind in "fiub"
        if (is_float(dtype) and is_number) or value.dtype == dtype or np.array_equal(array, value):
            return array
    except (ValueError, TypeError, OverflowError):
        pass
    raise UsageError(f"The input {name!r} holds values that are not {dtype}.")
