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

from autoscan import limits
from autoscan.errors import UsageError, suggest
from autoscan.programs.data import Values, generate
from autoscan.programs.models import (
    is_runtime_operator,
    lacks_rank,
    opset_in,
    runtime_inputs,
    subgraphs,
    tensor_info,
)
from autoscan.programs.repairs import graphs_in, repair
from autoscan.programs.weights import (
    all_tensors,
    dtype_of,
    is_on_disk,
    resolve_external_data,
    size_of,
    without_weights,
)
from autoscan.values import BFLOAT16, Array, Feeds, Value, is_float

_TEXT_BRACKET_DEPTH = 100
_UNCHECKED_DOMAIN = "autoscan.unchecked"


def load_model(path: Path) -> onnx.ModelProto:
    """A model that fits one protobuf message, exactly as the file has it."""
    model = _read_model(path)
    size = sum(map(size_of, model.graph.initializer))
    limits.require_at_most(size, limits.MODEL_FILE_BYTES, f"The size of {path}'s weights in bytes")
    require_valid(model, str(path))
    return model


def open_model(path: Path) -> tuple[onnx.ModelProto, list[str]]:
    """A user's model with remarks on what was mended. Weights over 2 GiB stay on the disk."""
    model = _read_model(path)
    return model, accept(model, str(path))


def accept(model: onnx.ModelProto, source: str) -> list[str]:
    """Mends the model in place, and says how."""
    remarks = repair(model)
    require_valid(model, source)
    return remarks


def external_files(path: Path) -> set[Path]:
    """Those in which the model at `path` keeps its weights."""
    entries = (entry for tensor in all_tensors(_parsed(path)) for entry in tensor.external_data)
    return {path.parent / entry.value for entry in entries if entry.key == "location"}


def _read_model(path: Path) -> onnx.ModelProto:
    model = _parsed(path)
    resolve_external_data(model, path, limits.WHOLE_MODEL_BYTES)
    return model


def _parsed(path: Path) -> onnx.ModelProto:
    if path.suffix.lower() in (".onnxtxt", ".onnxtext"):
        return parse_model(limits.read_text(path, limits.TEXT_MODEL_BYTES), str(path))
    return model_from_bytes(limits.read_bytes(path, limits.MODEL_FILE_BYTES), str(path))


def model_from_bytes(content: bytes, source: str) -> onnx.ModelProto:
    try:
        model = onnx.load_model_from_string(content)
    except DecodeError:
        raise UsageError(f"{source} is not an ONNX model, or it is cut short.") from None
    _require_within_limits(model, source)
    return model


def require_valid(model: onnx.ModelProto, source: str) -> None:
    try:
        for weight in model.graph.initializer:
            if not is_on_disk(weight):
                onnx.numpy_helper.to_array(weight)
        onnx.checker.check_model(_for_the_checker(model))
    except (onnx.checker.ValidationError, ValueError, TypeError) as error:
        raise UsageError(f"{source} is not a valid ONNX model: {_one_line(error)}") from None


def why_invalid(model: onnx.ModelProto, inputs: Feeds) -> str | None:
    """What type and shape inference has against the model with inputs of these shapes."""
    bare = without_weights(model)
    del bare.graph.value_info[:]
    for info in bare.graph.output:
        if info.type.HasField("tensor_type"):
            info.type.tensor_type.ClearField("shape")
    for info in bare.graph.input:
        if isinstance(value := inputs.get(info.name), np.ndarray) and info.type.HasField(
            "tensor_type"
        ):
            info.CopyFrom(tensor_info(info.name, value.dtype, value.shape))
    try:
        onnx.shape_inference.infer_shapes(bare, check_type=True, strict_mode=True)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError) as error:
        return _one_line(error)
    return None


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


def _for_the_checker(model: onnx.ModelProto) -> onnx.ModelProto:
    """The checker insists on shapes and on ONNX's own operators. Runtimes do not."""
    bare, opset = without_weights(model), opset_in(model)
    for info in filter(lacks_rank, (*bare.graph.input, *bare.graph.output)):
        info.type.tensor_type.shape.SetInParent()
    for info in bare.graph.output:
        if info.type.HasField("tensor_type") and not info.type.tensor_type.elem_type:
            info.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    bare.opset_import.add(domain=_UNCHECKED_DOMAIN, version=1)
    for node in (node for graph in graphs_in(bare.graph) for node in graph.node):
        if is_runtime_operator(node, opset):
            node.domain = _UNCHECKED_DOMAIN
    return bare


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
    size = math.prod(shape) * (dtype_of(name, element_type).itemsize if element_type else 1)
    limits.require_at_most(size, limits.TENSOR_BYTES, f"The size of {name!r} in bytes")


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
    """The given values in the model's types, checked against its shapes; the rest generated.

    An input that has an initializer keeps that unless it is given.
    """
    required = {info.name for info in runtime_inputs(model)}
    infos = {i.name: i for i in model.graph.input if i.name in required or i.name in given}
    for name in given:
        if name not in infos:
            raise UsageError(f"The model has no input {name!r}. {suggest(name, infos)}")
    sizes: dict[str, int] = {}
    feeds: Feeds = {name: _value(infos[name], value, sizes) for name, value in given.items()}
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
    return dtype_of(info.name, tensor.elem_type), dims if tensor.HasField("shape") else None


def element_of(info: onnx.ValueInfoProto) -> onnx.ValueInfoProto:
    """What a sequence or an optional holds."""
    holder = info.type.sequence_type if is_sequence(info) else info.type.optional_type
    return onnx.ValueInfoProto(name=info.name, type=holder.elem_type)


def is_sequence(info: onnx.ValueInfoProto) -> bool:
    return info.type.HasField("sequence_type")


def _value(info: onnx.ValueInfoProto, value: Any, sizes: dict[str, int]) -> Value:
    if info.type.HasField("optional_type"):
        return None if value is None else _value(element_of(info), value, sizes)
    if not is_sequence(info):
        return _fitted(info, value, sizes)
    if not isinstance(value, list | tuple):
        raise UsageError(f"The input {info.name!r} is a sequence: give a list, in .json or .pb.")
    return [_fitted(element_of(info), item, {}) for item in value]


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
            if dtype.kind == "O" or _are_numbers_of(np.array(value), dtype):
                return np.array(value, dtype)
            raise ValueError
        if value.dtype.kind == "V" and dtype == BFLOAT16:  # .npz files lose this type's name
            return value.view(dtype)
        with np.errstate(all="ignore"):
            array = value.astype(dtype, order="C")
        is_number = value.dtype.kind in "fiub"
        if (is_float(dtype) and is_number) or value.dtype == dtype or np.array_equal(array, value):
            return array
    except (ValueError, TypeError, OverflowError):
        pass
    raise UsageError(f"The input {name!r} holds values that are not {dtype}, or rows that differ.")


def _are_numbers_of(array: Array, dtype: np.dtype[Any]) -> bool:
    """numpy would read null as NaN, cut 1.5 down to 1, and take any text for True."""
    if array.dtype == object or (array.dtype.kind in "US" and dtype.kind == "b"):
        return False
    if array.dtype.kind == "f" and dtype.kind in "iub":
        return bool((array == np.rint(array)).all())
    return True
