"""A model's weights: reading those in external files, and setting them aside."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import external_data_helper, helper, numpy_helper

from autoscan.errors import UsageError
from autoscan.programs.models import subgraphs
from autoscan.values import Array

# Up to this many elements, a weight may be a shape or a list of axes, which inference reads.
_SMALL_ELEMENTS = 1024
_STORED_AS_FLOAT32 = "stored_as_float32"


def dtype_of(name: str, element_type: int) -> np.dtype[Any]:
    try:
        return np.dtype(helper.tensor_dtype_to_np_dtype(element_type))
    except KeyError:
        raise UsageError(f"{name!r} has the unknown element type {element_type}.") from None


def size_of(weight: onnx.TensorProto) -> int:
    """In bytes, once it is an array."""
    return math.prod(weight.dims) * dtype_of(weight.name, weight.data_type).itemsize


def is_on_disk(weight: onnx.TensorProto) -> bool:
    return external_data_helper.uses_external_data(weight)


def all_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    def of_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.TensorProto]:
        for node in nodes:
            for attribute in node.attribute:
                yield from [attribute.t] if attribute.HasField("t") else attribute.tensors
            for graph in subgraphs(node):
                yield from of_graph(graph)

    def of_graph(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
        yield from graph.initializer
        for sparse in graph.sparse_initializer:
            yield from (sparse.values, sparse.indices)
        yield from of_nodes(graph.node)

    yield from of_graph(model.graph)
    for function in model.functions:
        yield from of_nodes(function.node)


def resolve_external_data(model: onnx.ModelProto, path: Path, limit: int) -> None:
    """Read it into the model. Past `limit` bytes, the large weights only get their real paths."""
    external = list(filter(is_on_disk, all_tensors(model)))
    for tensor in external:
        _locate(tensor, path)
    staying = set()
    if sum(map(size_of, external)) + path.stat().st_size > limit:
        staying = {w.name for w in model.graph.initializer if math.prod(w.dims) > _SMALL_ELEMENTS}
    for tensor in external:
        if tensor.name not in staying:
            tensor.CopyFrom(in_memory(tensor))


def _locate(tensor: onnx.TensorProto, model_path: Path) -> None:
    """A Hugging Face cache links both the model and its data into one folder of blobs."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    folder = model_path.absolute().parent.resolve()
    problem = f"{model_path}: the external data of {tensor.name!r}, {location!r},"
    try:
        real = (folder / location).resolve()
        is_inside = real.is_relative_to(folder) or real.parent == model_path.resolve().parent
        if Path(location).is_absolute() or ".." in Path(location).parts or not is_inside:
            raise UsageError(f"{problem} must be inside the model's folder.")
        if not real.is_file():
            raise UsageError(f"{problem} is missing. It must be a file inside the model's folder.")
        offset, size = int(entries.get("offset", 0)), real.stat().st_size
        length = int(entries.get("length", min(size - offset, size_of(tensor))))
    except UsageError:
        raise
    except (OSError, ValueError, RuntimeError) as error:
        raise UsageError(f"{problem} cannot be read: {error}.") from None
    is_packed = dtype_of(tensor.name, tensor.data_type).kind == "V"
    if not 0 <= offset <= offset + length <= size or (length != size_of(tensor) and not is_packed):
        raise UsageError(f"{problem} is cut short, or does not fit the tensor's shape.")
    del tensor.external_data[:]
    for key, value in {"location": real, "offset": offset, "length": length}.items():
        tensor.external_data.add(key=key, value=str(value))


def convert_on_reading(weight: onnx.TensorProto, dtype: np.dtype[Any]) -> None:
    """Gives a float32 weight that is on the disk another type."""
    weight.external_data.add(key=_STORED_AS_FLOAT32)
    weight.data_type = helper.np_dtype_to_tensor_dtype(dtype)


def _bytes_of(weight: onnx.TensorProto) -> Array:
    entries = {entry.key: entry.value for entry in weight.external_data}
    offset, length = int(entries["offset"]), int(entries["length"])
    data = np.fromfile(entries["location"], np.uint8, length, offset=offset)
    if _STORED_AS_FLOAT32 not in entries:
        return data
    with np.errstate(over="ignore"):
        return data.view(np.float32).astype(dtype_of(weight.name, weight.data_type)).view(np.uint8)


def in_memory(weight: onnx.TensorProto) -> onnx.TensorProto:
    if not is_on_disk(weight):
        return weight
    raw = _bytes_of(weight).tobytes()
    return onnx.TensorProto(
        name=weight.name, dims=weight.dims, data_type=weight.data_type, raw_data=raw
    )


def array_of(weight: onnx.TensorProto) -> Array:
    dtype = dtype_of(weight.name, weight.data_type)
    if is_on_disk(weight) and dtype.kind != "V":
        return _bytes_of(weight).view(dtype).reshape(weight.dims)
    return numpy_helper.to_array(in_memory(weight))


def without_weights(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy whose large weights are inputs: all that ONNX's checker and inference need."""
    source = model.graph
    graph = helper.make_graph(source.node, source.name, source.input, source.output)
    graph.value_info.extend(source.value_info)
    graph.sparse_initializer.extend(source.sparse_initializer)
    inputs = {info.name for info in source.input}
    for weight in source.initializer:
        if math.prod(weight.dims) <= _SMALL_ELEMENTS:
            graph.initializer.append(weight)
        elif weight.name not in inputs:
            info = helper.make_tensor_value_info(weight.name, weight.data_type, weight.dims)
            graph.input.append(info)
    return onnx.ModelProto(
        ir_version=model.ir_version,
        opset_import=model.opset_import,
        functions=model.functions,
        graph=graph,
    )
