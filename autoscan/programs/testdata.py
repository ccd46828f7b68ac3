"""ONNX's test-data convention: input_N.pb and output_N.pb beside a model."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper

from autoscan import limits
from autoscan.errors import UsageError
from autoscan.programs.loading import element_of, inputs_for
from autoscan.programs.models import runtime_inputs
from autoscan.programs.weights import dtype_of
from autoscan.values import Feeds, Value, tensors_in


@dataclass(frozen=True, eq=False)
class DataSet:
    inputs: Feeds
    outputs: list[Value] | None = None  # the expected ones, where they are given
    name: str = ""  # its folder, or the sizes that it was generated at
    is_extra: bool = False  # a size that nobody asked for


def data_set_folders(folder: Path) -> list[Path]:
    return sorted(folder.glob("test_data_set_*/"), key=lambda path: (len(path.name), path.name))


def read_data_set(folder: Path, model: onnx.ModelProto) -> DataSet:
    """A user's folder, whose files may come in any order and may replace defaults."""
    required, declared = runtime_inputs(model), model.graph.output
    given = read_files(_numbered(folder, "input"), model.graph.input, required)
    for position, info in enumerate(required):
        if info.name not in given:
            raise UsageError(
                f"{folder} has no file for the input {info.name!r}, such as input_{position}.pb."
            )
    inputs = inputs_for(model, given)
    if not (paths := _numbered(folder, "output")):
        return DataSet(inputs, name=folder.name)
    if len(paths) != len(declared):
        raise UsageError(
            f"{folder} has {len(paths)} output files, and the model has {len(declared)} outputs."
        )
    outputs = read_files(paths, declared, declared)
    return DataSet(inputs, [outputs[info.name] for info in declared], folder.name)


def _numbered(folder: Path, kind: str) -> list[Path]:
    paths = [p for p in folder.glob(f"{kind}_*.pb") if p.stem.removeprefix(f"{kind}_").isdecimal()]
    return sorted(paths, key=lambda path: int(path.stem.removeprefix(f"{kind}_")))


def read_files(
    paths: Sequence[Path],
    infos: Sequence[onnx.ValueInfoProto],
    required: Sequence[onnx.ValueInfoProto],
) -> Feeds:
    """Each file goes to the value that it names, and otherwise by its position."""
    if len(paths) > len(infos):
        names = [info.name for info in infos]
        raise UsageError(f"{paths[-1]} is one file too many: the model has only {names}.")
    in_order = required if len(paths) <= len(required) else infos
    values: Feeds = {}
    sources: dict[str, Path] = {}
    for path, at_position in zip(paths, in_order, strict=False):
        content = limits.read_bytes(path, limits.MODEL_FILE_BYTES)
        info = _named_in(content, [at_position, *infos]) or at_position
        if info.name in sources and [each.name for each in infos].count(info.name) == 1:
            raise UsageError(f"{sources[info.name]} and {path} are both for {info.name!r}.")
        sources[info.name], values[info.name] = path, _parse(content, path, info)
        _require_type(path, info, values[info.name])
    return values


def _named_in(content: bytes, infos: Sequence[onnx.ValueInfoProto]) -> onnx.ValueInfoProto | None:
    names = {}
    for kind in set(map(_message_for, infos)):
        with contextlib.suppress(DecodeError):  # it is of another kind
            names[kind] = kind.FromString(content).name
    return next((info for info in infos if names.get(_message_for(info)) == info.name), None)


def _message_for(info: onnx.ValueInfoProto) -> Any:
    kinds = {"sequence_type": onnx.SequenceProto, "optional_type": onnx.OptionalProto}
    return kinds.get(info.type.WhichOneof("value") or "", onnx.TensorProto)


def _require_type(path: Path, info: onnx.ValueInfoProto, value: Value) -> None:
    while _message_for(info) is not onnx.TensorProto:
        info = element_of(info)
    if code := info.type.tensor_type.elem_type:
        dtype = dtype_of(info.name, code)
        for tensor in tensors_in(value):
            if tensor.dtype != dtype:
                raise UsageError(f"{path} holds {tensor.dtype}, and {info.name!r} is {dtype}.")


def write_values(folder: Path, kind: str, values: Mapping[str, Value]) -> None:
    for index, (name, value) in enumerate(values.items()):
        proto: onnx.SequenceProto | onnx.OptionalProto | onnx.TensorProto
        if isinstance(value, list):
            proto = numpy_helper.from_list(value, name)
        elif value is None:
            proto = numpy_helper.from_optional(None, name)
        else:
            proto = numpy_helper.from_array(value, name)
        (folder / f"{kind}_{index}.pb").write_bytes(proto.SerializeToString())


def read_values(folder: Path, kind: str, infos: Sequence[onnx.ValueInfoProto]) -> Feeds:
    return {info.name: _read(folder / f"{kind}_{n}.pb", info) for n, info in enumerate(infos)}


def read_inputs(folder: Path, model: onnx.ModelProto) -> Feeds:
    values = read_values(folder, "input", runtime_inputs(model))
    if all(isinstance(value, np.ndarray) for value in values.values()):
        return inputs_for(model, values)
    return values


def _read(path: Path, info: onnx.ValueInfoProto) -> Value:
    return _parse(limits.read_bytes(path, limits.MODEL_FILE_BYTES), path, info)


def _parse(content: bytes, path: Path, info: onnx.ValueInfoProto) -> Value:
    try:
        if info.type.HasField("sequence_type"):
            return numpy_helper.to_list(onnx.SequenceProto.FromString(content))
        if info.type.HasField("optional_type"):
            return numpy_helper.to_optional(onnx.OptionalProto.FromString(content))
        tensor = onnx.TensorProto.FromString(content)
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            raise ValueError("it refers to external data")
        return np.array(numpy_helper.to_array(tensor))
    except (DecodeError, ValueError, TypeError, KeyError) as error:
        raise UsageError(f"{path} holds no whole ONNX value: {error}") from None
