"""Find the nodes that must stay in fp32, write the mixed model, and check it on the places."""

import argparse
import functools
import math
import tempfile
from collections import Counter
from dataclasses import asdict, replace
from pathlib import Path

from autoscan.cli.check import Checker
from autoscan.cli.common import add_run_options, places_for_a_model
from autoscan.cli.model_options import (
    add_model_options,
    file_of,
    headline,
    is_same_file,
    load,
    not_negative,
)
from autoscan.cli.progress import Progress
from autoscan.engine.core import Engine
from autoscan.engine.result import Result
from autoscan.errors import UsageError
from autoscan.oracle.precision import precision_of
from autoscan.places import Place, PrecisionType, Selection, load_config
from autoscan.programs.config import as_dtype
from autoscan.programs.dataflow import is_random, label_of
from autoscan.programs.loading import external_files
from autoscan.programs.segments import is_layer
from autoscan.records import ResultsFile, RunSettings
from autoscan.records.checks import Case
from autoscan.records.results import Details
from autoscan.runners.models.narrowing import Narrowing, Problem, small_set
from autoscan.runners.models.scan import Model, ModelScan
from autoscan.text import aligned, counted, printable
from autoscan.workers.process import RequestFailed

_MAX_ROWS = 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_options(parser)
    add = parser.add_argument
    add(
        "--tolerance",
        "--rtol",
        type=not_negative,
        default=0.01,
        metavar="X",
        help="the error's RMS, as a share of each fp32 output's (default: %(default)g)",
    )
    add("--to", choices=("fp16", "bf16"), default="fp16", help="the narrow type (default: fp16)")
    add("--output", "-o", type=Path, metavar="FILE", help="the mixed model; by default, in --out")
    add_run_options(parser)


def run(arguments: argparse.Namespace) -> int:
    config = load_config(arguments.config)
    chosen = places_for_a_model(Selection(config, arguments.place or ["host"]))
    # At fp32, a place takes a model's types as they are.
    places = list(dict.fromkeys(replace(place, precision=PrecisionType.FP32) for place in chosen))
    model = load(arguments, extra_sizes=False)
    path = arguments.output or arguments.out / f"{arguments.model.absolute().stem}.mixed.onnx"
    _require_free(path, arguments)
    if model.flow.is_too_large:
        raise UsageError("The mixed model is run uncut, and this one's weights exceed 2 GiB.")
    print(headline(model), flush=True)
    with (
        Engine(config, use_known=not arguments.no_known) as engine,
        ResultsFile(arguments.out, RunSettings(command="precision", seed=arguments.seed)) as file,
        Progress() as progress,
    ):
        progress.say(f"looking for what breaks in {arguments.to}")
        search = _Search(engine, model, arguments, progress)
        print(*_problem_lines(search.narrowing.problems, arguments.to), sep="\n", flush=True)
        search.run([place for place in places if not engine.pool.why_unavailable(place)])
        mixed = search.narrowing.mixer.model(search.kept)
        _write(path, mixed.SerializeToString())
        print(*search.lines(), f"Wrote {path}", sep="\n", flush=True)
        scan = ModelScan(engine, arguments.out, arguments.seed, say=progress.say, advise=True)
        written = Model(mixed, [replace(data, outputs=None) for data in model.data_sets])
        results = [Result(str(path), place, details=search.details(place)) for place in places]
        tables = Selection(config, [place.id for place in places])
        status = Checker(scan, tables, file, arguments.allow_known).check(written, results)
    if missed := [
        str(where) for where, error in search.errors.items() if error > arguments.tolerance
    ]:
        print(f"Even with every node in fp32, the tolerance is missed: {', '.join(missed)}.")
        return 1
    return status


def _require_free(path: Path, arguments: argparse.Namespace) -> None:
    """Of what was read, nothing is overwritten, under whatever name or link."""
    model = file_of(arguments.model)
    read = {model: "the model", **dict.fromkeys(external_files(model), "the model's weights")}
    for data in filter(None, (arguments.inputs, arguments.model)):
        read = dict.fromkeys([data, *data.glob("*.pb"), *data.glob("*/*.pb")], "its inputs") | read
    for file, what in read.items():
        if is_same_file(path, file):
            raise UsageError(f"--output {path} would overwrite {what}.")


class _Search:
    """First by emulation, since a place may compute in fp32 where another would not."""

    def __init__(
        self, engine: Engine, model: Model, arguments: argparse.Namespace, progress: Progress
    ) -> None:
        self._engine, self._flow, self._inputs = engine, model.flow, model.data_sets[0].inputs
        self._tolerance, self._to, self._say = arguments.tolerance, arguments.to, progress.say
        self.narrowing = Narrowing(self._flow, self._inputs, as_dtype(PrecisionType(self._to)))
        if not self.narrowing.mixer.narrowable:
            raise UsageError(f"The model has no float32 node that its opset allows in {self._to}.")
        self.kept = set(self.narrowing.required)
        self.errors: dict[Place | str, float] = {}
        self._measured = functools.cache(self._measure)

    def run(self, places: list[Place]) -> None:
        # Another generator's sample has nothing in common with the reference's.
        is_comparable = not any(map(is_random, self._flow.nodes))
        judges: list[Place | str] = ["emulated", *(places if is_comparable else ())]
        for count, judge in enumerate(judges, 1):

            def is_enough(kept: set[int], asked: list[Place | str] = judges[:count]) -> bool:
                errors = (self._measured(each, frozenset(kept)) for each in reversed(asked))
                return all((error or 0.0) <= self._tolerance for error in errors)

            ranking = self.narrowing.ranking(at_worst=isinstance(judge, Place))
            self.kept = small_set(self.kept, ranking, is_enough)
        errors = {judge: self._measured(judge, frozenset(self.kept)) for judge in judges}
        self.errors = {judge: error for judge, error in errors.items() if error is not None}

    def _measure(self, judge: Place | str, kept: frozenset[int]) -> float | None:
        """None if the place does not even run it in fp32, which the later check explains."""
        self._say(f"{judge}: trying with {counted(len(kept), 'node')} in fp32")
        if not isinstance(judge, Place):
            return self.narrowing.emulated_error(set(kept))
        try:
            self._engine.pool.compile(Case(self.narrowing.mixer.model(kept)), judge)
            outputs = self._engine.pool.run(judge, self._inputs)[0].outputs
        except RequestFailed:
            everything = frozenset(self.narrowing.mixer.narrowable)
            is_hopeless = kept >= everything or self._measured(judge, everything) is None
            return None if is_hopeless else math.inf
        return self.narrowing.error_of(outputs) if len(outputs) == len(self._flow.outputs) else None

    def lines(self) -> list[str]:
        nodes, narrowable = self._flow.nodes, self.narrowing.mixer.narrowable
        kept = [nodes[position] for position in sorted(self.kept)]
        lines = ["", f"Kept in fp32: {len(kept):,} of {counted(len(narrowable), 'float node')}."]
        for op, count in Counter(node.op_type for node in kept).items():
            names = [label_of(node) for node in kept if node.op_type == op]
            lines.append(printable(f"  {count} {op}: {', '.join(names[:3])}{', …' * (count > 3)}"))
        layers = [position for position in self._flow.order if is_layer(nodes[position])]
        for op, count in Counter(nodes[position].op_type for position in layers).items():
            narrow = sum(
                nodes[p].op_type == op for p in set(layers) & narrowable.keys() - self.kept
            )
            lines.append(f"In {self._to}: {narrow} of {count} {op}.")
        errors = ", ".join(f"{error:.3%} ({judge})" for judge, error in self.errors.items())
        return [
            *lines,
            f"Error, of the fp32 output's RMS: {errors}; {self._tolerance:.3%} allowed.",
        ]

    def details(self, place: Place) -> Details:
        """For results.json."""
        problems = [asdict(p) | {"size": _finite(p.size)} for p in self.narrowing.problems]
        facts = {
            "type": self._to,
            "tolerance": self._tolerance,
            "error": _finite(self.errors.get(place, math.inf)),
            "emulated_error": _finite(self.errors["emulated"]),
            "kept_in_fp32": [label_of(self._flow.nodes[p]) for p in sorted(self.kept)],
            "problems": problems,
        }
        return Details(mixed_precision=facts)


def _finite(number: float) -> float | None:
    return number if math.isfinite(number) else None


def _problem_lines(problems: list[Problem], to: str) -> list[str]:
    largest = precision_of(as_dtype(PrecisionType(to))).largest
    titles = {
        "overflow": (f"Overflows {to}, which ends at {largest:g}:", "reaches {:.3g}"),
        "underflow": (f"Becomes 0 in {to}:", "is {:.3g}"),
        "accuracy": (f"Loses accuracy in {to}, by itself:", "errs by {:.1%} of its result"),
    }
    lines = []
    for kind, (title, form) in titles.items():
        if own := [problem for problem in problems if problem.kind == kind]:
            if kind == "accuracy":
                own.sort(key=lambda problem: -problem.size)
            rows = [[f"{p.name} ({p.op})", form.format(p.size)] for p in own[:_MAX_ROWS]]
            more = [f"and {len(own) - _MAX_ROWS} more"] * (len(own) > _MAX_ROWS)
            lines += ["", title, *(f"  {line}" for line in (*aligned(rows), *more))]
    return lines or ["", f"No constant or node overflows, or loses much accuracy, in {to}."]


def _write(path: Path, content: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # In one step, so that a full disk leaves an earlier file whole.
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            (partial := Path(folder, path.name)).write_bytes(content)
            partial.replace(path)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from None
