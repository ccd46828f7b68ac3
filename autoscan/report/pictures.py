"""What the page draws of a failure: its graph, and where the wrong elements lie."""

import math
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from autoscan import limits
from autoscan.programs.models import names_read_by
from autoscan.report.failures import own_file
from autoscan.values import Array

_MAX_NODES = 40
_MAX_FILE_BYTES = 256 << 20
_MAX_COLUMNS, _MAX_ROWS, _MAX_PLANES, _MAX_SQUARES = 96, 48, 32, 6000


def graph_in(folder: Path) -> list[dict[str, Any]] | None:
    """Boxes, each after the ones that it reads. None if the model is damaged or large."""
    try:
        content = limits.read_bytes(own_file(folder, "model.onnx"), _MAX_FILE_BYTES)
        graph = onnx.load_model_from_string(content).graph
    except (ValueError, DecodeError):
        return None
    if not 0 < len(graph.node) <= _MAX_NODES:
        return None
    boxes: list[dict[str, Any]] = []
    made_by: dict[str, int] = {}

    def add(kind: str, name: object, detail: str, reads: list[str], makes: list[str]) -> None:
        sources = [made_by[each] for each in dict.fromkeys(reads) if each in made_by]
        made_by.update(dict.fromkeys(filter(None, makes), len(boxes)))
        boxes.append({"kind": kind, "name": str(name), "detail": detail, "from": sources})

    for weight in graph.initializer:
        add("constant", weight.name, _type(weight.data_type, weight.dims), [], [weight.name])
    for info in graph.input:
        if info.name not in made_by:
            add("input", info.name, _type_of(info), [], [info.name])
    for node in graph.node:
        attributes = " ".join(map(_attribute, node.attribute))
        reads = [*node.input, *sorted(names_read_by(node))]
        add("node", node.op_type, attributes, reads, list(node.output))
    for info in graph.output:
        add("output", info.name, _type_of(info), [info.name], [])
    return boxes if len(boxes) <= 4 * _MAX_NODES else None


def _attribute(attribute: onnx.AttributeProto) -> str:
    values = {
        attribute.INT: str(attribute.i),
        attribute.FLOAT: f"{attribute.f:g}",
        attribute.STRING: attribute.s[:40].decode(errors="replace"),
        attribute.INTS: ",".join(map(str, attribute.ints[:16])),
    }
    return f"{attribute.name!s}={values.get(attribute.type, '…')}"


def _type_of(info: onnx.ValueInfoProto) -> str:
    tensor = info.type.tensor_type
    if not info.type.HasField("tensor_type"):
        return str(info.type.WhichOneof("value") or "").removesuffix("_type")
    sizes = [
        d.dim_value if d.HasField("dim_value") else d.dim_param or "?" for d in tensor.shape.dim
    ]
    return _type(tensor.elem_type, sizes)


def _type(element: int, sizes: Any) -> str:
    names = onnx.TensorProto.DataType
    name = names.Name(element).lower() if element in names.values() else "?"
    return f"{name}[{','.join(map(str, sizes))}]"


def wrong_elements_in(folder: Path) -> dict[str, Any] | None:
    """Planes of the last two axes, as rows of 0 and 1. A 1 stands for a block with any wrong."""
    if (wrong := _mask_in(folder)) is None or not wrong.any():
        return None
    height, width = (1, 1, *wrong.shape)[-2:]
    planes = _pooled(_pooled(wrong.reshape(-1, height, width), 2, _MAX_COLUMNS), 1, _MAX_ROWS)
    planes = _pooled(planes, 0, min(_MAX_PLANES, max(1, _MAX_SQUARES // planes[0].size)))
    return {
        "shape": list(wrong.shape),
        "count": int(wrong.sum()),
        "pooled": planes.size < wrong.size,
        "planes": [["".join("01"[int(x)] for x in row) for row in plane] for plane in planes],
        "axes": [_extent(wrong, axis) for axis in range(wrong.ndim)],
    }


def _mask_in(folder: Path) -> Array | None:
    try:
        with zipfile.ZipFile(own_file(folder, "wrong.npz")) as archive:
            limits.require_at_most(archive.getinfo("wrong.npy").file_size, _MAX_FILE_BYTES, "It")
            with archive.open("wrong.npy") as stream:
                mask = np.lib.format.read_array(stream, allow_pickle=False)
    except (OSError, ValueError, KeyError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error):
        return None
    return mask if mask.dtype == bool else None


def _pooled(mask: Array, axis: int, most: int) -> Array:
    size = mask.shape[axis]
    return np.logical_or.reduceat(mask, np.arange(0, size, math.ceil(size / most)), axis)


def _extent(wrong: Array, axis: int) -> str:
    """Along one axis, the indices that hold a wrong element, in numpy's notation."""
    others = tuple(other for other in range(wrong.ndim) if other != axis)
    hit = np.flatnonzero(wrong.any(axis=others))
    if len(hit) == 1:
        return str(hit[0])
    return ":" if hit[-1] - hit[0] + 1 == wrong.shape[axis] else f"{hit[0]}:{hit[-1] + 1}"
