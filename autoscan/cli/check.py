"""Run one model on the places, against the reference, and find the first node that goes wrong."""

import argparse
import math
from pathlib import Path

import onnx

from autoscan.cli.common import add_run_options, exit_status, places_for_a_model
from autoscan.cli.progress import Progress
from autoscan.engine.core import Engine
from autoscan.engine.result import Result
from autoscan.errors import UsageError
from autoscan.findings.checks import Check, Verdict
from autoscan.places import Selection, load_config
from autoscan.programs.feeding import InputWishes, generated_inputs
from autoscan.programs.loading import inputs_for, load_arrays, load_model
from autoscan.programs.surgery import with_fixed_shapes
from autoscan.programs.testdata import DataSet, data_set_folders, read_data_set
from autoscan.report.results import ResultsFile
from autoscan.runners.models import DEFAULT_REDUCE_SECONDS, Model, ModelScan
from autoscan.text import aligned
from autoscan.values import tensors_in


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help=".onnx, .onnxtxt, or an ONNX test-data folder")
    add("--inputs", type=Path, metavar="F.npz", help="or a test-data folder; by default, generated")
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
    add("--timing", action="store_true", help="record compile and median run times")
    add(
        "--reduce-seconds",
        type=_seconds,
        default=DEFAULT_REDUCE_SECONDS,
        metavar="S",
        help="time for finding the first wrong node (default: %(default)g)",
    )
    add_run_options(parser)


def run(arguments: argparse.Namespace) -> int:
    config = load_config(arguments.config)
    places = places_for_a_model(Selection(config, arguments.place))
    model = _load(arguments)
    print(_headline(model), flush=True)
    results = [Result(str(arguments.model), place) for place in places]
    rows = []
    with (
        Engine(config, use_known=not arguments.no_known, timed=arguments.timing) as engine,
        ResultsFile(arguments.out, {"command": "check", "seed": arguments.seed}) as file,
        Progress() as progress,
    ):
        scan = ModelScan(
            engine, arguments.out, arguments.seed, arguments.reduce_seconds, say=progress.say
        )
        for result in results:
            rows.append(_row(result, scan.run(model, result), arguments.timing))
            file.add(result.record())
            if result.failures:
                print(f"\n{result.conclusion()[1]}", flush=True)
    times = ["compile", "run"] if arguments.timing else []
    header = ["place", "verdict", "worst error", "of its bound", *times, ""]
    remarks = dict.fromkeys(remark for result in results for remark in result.remarks)
    print("", *aligned([header, *rows]), *remarks, sep="\n")
    return exit_status(results)


def _load(arguments: argparse.Namespace) -> Model:
    path, data = arguments.model, arguments.inputs
    if path.is_dir():
        data = data or (path if data_set_folders(path) else None)
        path = path / "model.onnx"
    if data and (arguments.shape or arguments.range):
        raise UsageError(f"--shape and --range are for generated inputs, and {data} gives them.")
    proto = load_model(path)
    if data:
        data_sets = _read_data(data, proto)
    else:
        wishes = InputWishes(dict(arguments.shape), dict(arguments.range))
        data_sets = [DataSet(generated_inputs(proto, wishes, arguments.seed))]
    if arguments.fix_shapes:
        proto = with_fixed_shapes(proto, [each.inputs for each in data_sets])
    return Model(proto, data_sets)


def _read_data(path: Path, model: onnx.ModelProto) -> list[DataSet]:
    if path.is_dir():
        return [read_data_set(folder, model) for folder in data_set_folders(path) or [path]]
    return [DataSet(inputs_for(model, load_arrays(path), generate_rest=False))]


def _headline(model: Model) -> str:
    inputs = [
        f"{name} {tensor.dtype}{list(tensor.shape)}"
        for name, value in model.data_sets[0].inputs.items()
        for tensor in tensors_in(value)[:1]
    ]
    more = f"; data sets: {len(model.data_sets)}" if model.data_sets[1:] else ""
    return f"Nodes: {len(model.proto.graph.node):,}; inputs: {', '.join(inputs) or 'none'}{more}"


def _row(result: Result, checks: list[Check], timed: bool) -> list[str]:
    errors = ["-", "-"]
    if compared := [c.comparison for c in checks if c.comparison and c.comparison.compared]:
        share = max(each.worst_share for each in compared)
        errors = [f"{max(each.worst_error for each in compared):.2g}", f"{share:.2g}"]
    times = ["-", "-"] if timed else []
    for timing in result.timings:
        mark = " (emulated)" if timing.emulated else ""
        times = [f"{timing.compile_seconds:.3g} s", f"{timing.median_run_seconds:.3g} s{mark}"]
    verdicts = ", ".join(result.checks) or "unavailable"
    return [result.place.id, verdicts, *errors, *times, _comment(result, checks)]


def _comment(result: Result, checks: list[Check]) -> str:
    if result.failures:
        node = result.extra.get("first_wrong_node")
        return f"at {node}" if node else ""
    reasons = (check.message for check in checks if check.verdict is not Verdict.MATCH)
    return (
        result.unavailable or ", ".join(result.known) or next(reasons, "").partition("\n")[0][:300]
    )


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


def _seconds(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal():
        raise argparse.ArgumentTypeError(f"expected seconds, from 0 up, not {text!r}")
    return float(text)
