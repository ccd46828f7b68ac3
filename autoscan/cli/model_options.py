"""The options that give a model and its inputs, which `check` and `precision` share."""

import argparse
import math
from collections import defaultdict
from pathlib import Path

import numpy as np

from autoscan.errors import UsageError
from autoscan.programs.feeding import InputWishes
from autoscan.programs.input_files import read_data_sets
from autoscan.programs.loading import load_arrays, open_model
from autoscan.programs.surgery import fitted_to, with_fixed_shapes
from autoscan.programs.testdata import data_set_folders
from autoscan.runners.models.cases import Model, Source
from autoscan.runners.models.sizes import with_generated_data
from autoscan.runners.models.sources import Limit, OtherModel, Tensors, function_named
from autoscan.text import abridged, printable
from autoscan.values import Value

_MAX_NAMED = 4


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
        help="an open axis's size (batch=4) or an input's shape (x=1,3,64,64). "
        "Repeat a name to run several sizes",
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
    add("--allow-known", action="store_true", help="pass although a known issue makes it wrong")


def load(arguments: argparse.Namespace, *, extra_sizes: bool = True) -> Model:
    path, data = arguments.model, arguments.inputs
    if path.is_dir():
        data = data or (path if data_set_folders(path) else None)
    if data and (arguments.shape or arguments.range):
        raise UsageError(f"--shape and --range are for generated inputs, and {data} gives them.")
    proto, remarks = open_model(file_of(path))
    if data:
        # One file may hold the inputs and what --against expects.
        against = vars(arguments).get("against")
        is_shared = against is not None and is_same_file(Path(against), data)
        data_sets = read_data_sets(data, proto, among_others=is_shared)
        remarks += fitted_to(proto, [each.inputs for each in data_sets])
        model = Model(proto, data_sets, remarks)
    else:
        extra_sizes &= not arguments.fix_shapes
        wishes = _wishes(arguments)
        model = with_generated_data(proto, remarks, wishes, arguments.seed, extra_sizes=extra_sizes)
    if not arguments.fix_shapes:
        return model
    fixed = with_fixed_shapes(proto, [each.inputs for each in model.data_sets])
    misfits, model = model.misfits, Model(fixed, model.data_sets, model.remarks)
    model.misfits = misfits
    return model


def _wishes(arguments: argparse.Namespace) -> list[InputWishes]:
    """The first size of each name, then the second, and so on. A name's last one stays."""
    sizes = defaultdict(list)
    for name, size in arguments.shape:
        sizes[name].append(tuple(size))
    count = max(map(len, sizes.values()), default=1)
    rows = (tuple((n, s[min(i, len(s) - 1)]) for n, s in sizes.items()) for i in range(count))
    return [InputWishes(dict(row), dict(arguments.range)) for row in dict.fromkeys(rows)]


def load_source(text: str, like: Model, limit: Limit) -> Source:
    """What `--against` names."""
    path = Path(text)
    if path.suffix.lower() == ".npz":
        arrays = load_arrays(path)
        is_unnamed = list(arrays) == [f"arr_{index}" for index in range(len(arrays))]
        inputs = like.data_sets[0].inputs.keys() - set(like.flow.outputs)
        named = {name: array for name, array in arrays.items() if name not in inputs}
        if like.data_sets[1:]:
            raise UsageError(f"{text} holds the results of one data set, and there are several.")
        return Tensors(text, lambda _: list(arrays.values()) if is_unnamed else named, like, limit)
    if not path.exists() and text.rpartition(":")[2].isidentifier() and ":" in text:
        return Tensors(text, function_named(text), like, limit)
    return OtherModel(text, Model(open_model(file_of(path))[0], []), like, limit)


def file_of(path: Path) -> Path:
    return path / "model.onnx" if path.is_dir() else path


def is_same_file(a: Path, b: Path) -> bool:
    return a.exists() and b.exists() and a.samefile(b)


def headline(model: Model) -> str:
    inputs = [f"{name} {_form(value)}" for name, value in model.data_sets[0].inputs.items()]
    lines = [f"Nodes: {len(model.flow.nodes):,}; inputs: {abridged(inputs, _MAX_NAMED) or 'none'}"]
    names = [data.name for data in model.data_sets if data.name]
    if names:
        more = "; …" * (len(names) > _MAX_NAMED)
        lines.append(f"Data sets: {'; '.join(names[:_MAX_NAMED])}{more}")
    return "\n".join(map(printable, [*lines, *model.remarks]))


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
