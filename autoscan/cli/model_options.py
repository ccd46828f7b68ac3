"""The options that give a model and its inputs, which `check` and `precision` share."""

import argparse
import math
from pathlib import Path

import numpy as np

from autoscan.errors import UsageError
from autoscan.programs.feeding import InputWishes, generated_inputs
from autoscan.programs.input_files import read_data_sets
from autoscan.programs.loading import inputs_for, open_model
from autoscan.programs.surgery import fitted_to, with_fixed_shapes
from autoscan.programs.testdata import DataSet, data_set_folders
from autoscan.runners.models import Model
from autoscan.values import Value


def add_model_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help=".onnx, .onnxtxt, or an ONNX test-data folder")
    add(
        "--inputs",
        type=Path,
        metavar="PATH",
        help=".npz, .npy, .json, .pb or a test-data folder; by default, generated",
    )
    add(
        "--shape",
        action="extend",
        type=_shapes,
        default=[],
        metavar="NAME=SIZES",
        help="a symbolic dimension's size (batch=4) or an input's shape (x=1,3,64,64); repeatable",
    )
    add(
        "--range",
        action="append",
        type=_range,
        default=[],
        metavar="INPUT=LOW:HIGH",
        help="bounds on an input's generated values; repeatable",
    )
    add("--fix-shapes", action="store_true", help="build for the inputs' sizes, with no symbols")


def load(arguments: argparse.Namespace) -> Model:
    path, data = arguments.model, arguments.inputs
    if path.is_dir():
        data = data or (path if data_set_folders(path) else None)
    if data and (arguments.shape or arguments.range):
        raise UsageError(f"--shape and --range are for generated inputs, and {data} gives them.")
    proto, remarks = open_model(_file_of(path))
    if data:
        data_sets = read_data_sets(data, proto)
    else:
        wishes = InputWishes(dict(arguments.shape), dict(arguments.range))
        data_sets = [DataSet(generated_inputs(proto, wishes, arguments.seed))]
    remarks += fitted_to(proto, [each.inputs for each in data_sets])
    if arguments.fix_shapes:
        proto = with_fixed_shapes(proto, [each.inputs for each in data_sets])
    return Model(proto, data_sets, remarks)


def load_other(path: Path, like: Model) -> Model:
    """Another model, on the same inputs."""
    proto = open_model(_file_of(path))[0]
    try:
        inputs = [inputs_for(proto, each.inputs, generate_rest=False) for each in like.data_sets]
    except UsageError as error:
        raise UsageError(f"{path} does not take the same inputs. {error}") from None
    other = Model(proto, list(map(DataSet, inputs)))
    other.names_for(like.proto)
    return other


def _file_of(path: Path) -> Path:
    return path / "model.onnx" if path.is_dir() else path


def headline(model: Model) -> str:
    inputs = [f"{name} {_form(value)}" for name, value in model.data_sets[0].inputs.items()]
    more = f"; data sets: {len(model.data_sets)}" if model.data_sets[1:] else ""
    first = f"Nodes: {len(model.flow.nodes):,}; inputs: {', '.join(inputs) or 'none'}{more}"
    return "\n".join([first, *model.remarks])


def _form(value: Value) -> str:
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{list(value.shape)}"
    if value is None:
        return "none"
    items = ", ".join([*map(_form, value[:3]), *["…"] * (len(value) > 3)])
    return f"sequence of {len(value)} ({items})"


def not_negative(text: str) -> float:
    try:
        if 0 <= (number := float(text)) < math.inf:
            return number
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a number from 0 up, not {text!r}")


def _shapes(text: str) -> list[tuple[str, list[int]]]:
    """`batch=1,length=16`, or `x=1,3,8,8`, or `x=1x3x8x8`."""
    shapes: list[tuple[str, list[int]]] = []
    for part in text.split(","):
        name, equals, value = part.rpartition("=")
        sizes = [size.strip() for size in value.strip("[] ").split("x")]
        if equals:
            shapes.append((name.strip(), []))
        if not shapes or not all(size.isdecimal() and len(size) < 19 for size in sizes):
            raise argparse.ArgumentTypeError(f"expected NAME=4 or NAME=1,3,8,8, not {text!r}")
        shapes[-1][1].extend(map(int, sizes))
    return shapes


def _range(text: str) -> tuple[str, tuple[float, float]]:
    name, _, bounds = text.rpartition("=")
    try:
        low, high = map(float, bounds.split(":"))
        if name and 0 <= high - low < math.inf:
            return name, (low, high)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected INPUT=LOW:HIGH with LOW <= HIGH, not {text!r}")
