"""A model's inputs from one file: .npz, .npy, .json or .pb."""

import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from autoscan import limits
from autoscan.errors import UsageError
from autoscan.programs.loading import inputs_for, load_arrays
from autoscan.programs.models import runtime_inputs
from autoscan.programs.testdata import DataSet, data_set_folders, read_data_set, read_files


def read_data_sets(
    path: Path, model: onnx.ModelProto, *, among_others: bool = False
) -> list[DataSet]:
    """With `among_others`, an .npz file may also hold tensors that are no inputs."""
    if path.is_dir():
        return [read_data_set(folder, model) for folder in data_set_folders(path) or [path]]
    suffix = path.suffix.lower()
    given: Any
    if suffix == ".pb":
        given = read_files([path], model.graph.input, runtime_inputs(model))
    elif suffix == ".json":
        given = _read_json(path, model)
    elif suffix == ".npy":
        given = {_only_input(path, model): _read_array(path)}
    elif suffix == ".npz" or zipfile.is_zipfile(path) or not path.exists():
        given = load_arrays(path)
        if among_others:
            given = {i.name: given[i.name] for i in model.graph.input if i.name in given}
        if list(given) == ["arr_0"] and all(i.name != "arr_0" for i in model.graph.input):
            given = {_only_input(path, model): given["arr_0"]}  # saved without a name
    else:
        raise UsageError(f"{path} must be an .npz, .npy, .json or .pb file, or a test-data folder.")
    return [DataSet(inputs_for(model, given, generate_rest=False))]


def _only_input(path: Path, model: onnx.ModelProto) -> str:
    names = [info.name for info in runtime_inputs(model)]
    if len(names) != 1:
        raise UsageError(
            f"{path} holds one array without a name, and the model's inputs are {names}. "
            "Give them by name, in an .npz or .json file."
        )
    return names[0]


def _read_array(path: Path) -> Any:
    try:
        mapped = np.lib.format.open_memmap(path, "r")
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror or error}.") from None
    except (ValueError, EOFError) as error:
        if "Python objects" in str(error):
            raise UsageError(f"{path} holds pickled objects, which are never loaded.") from None
        raise UsageError(f"{path} is not a whole .npy file: {error}.") from None
    limits.require_at_most(mapped.nbytes, limits.TENSOR_BYTES, f"The size of {path} in bytes")
    return np.array(mapped)


def _read_json(path: Path, model: onnx.ModelProto) -> dict[str, Any]:
    def once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(named := dict(pairs)) < len(pairs):
            raise ValueError("it gives a name twice")
        return named

    content = limits.read_bytes(path, limits.JSON_INPUT_BYTES)
    try:
        given = json.loads(content, object_pairs_hook=once_each)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid JSON: {error}.") from None
    return given if isinstance(given, dict) else {_only_input(path, model): given}
