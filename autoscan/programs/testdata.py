"""ONNX's test-data convention: input_N.pb and output_N.pb beside a model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper

from autoscan import limits
from autoscan.errors import UsageError
from autoscan.programs.loading import inputs_for
from autoscan.programs.models import runtime_inputs
from autoscan.values import Feeds, Value


@dataclass(frozen=True)
class DataSet:
    inputs: Feeds
    outputs: list[Value] | None = None  # the expected ones, where they are given


def data_set_folders(folder: Path) -> list[Path]:
    return sorted(folder.glob("test_data_set_*/"), key=lambda path: (len(path.name), path.name))


def read_data_set(folder: Path, model: onnx.ModelProto) -> DataSet:
    inputs = read_inputs(folder, model)
    if not (folder / "output_0.pb").exists():
        return DataSet(inputs)
    return DataSet(inputs, list(read_values(folder, "output", model.graph.output).values()))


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
    content = limits.read_bytes(path, limits.MODEL_FILE_BYTES)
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
