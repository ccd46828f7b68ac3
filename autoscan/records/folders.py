"""A failure's folder, in ONNX's test-data convention."""

import hashlib
import itertools
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import onnx

from autoscan.backends.protocol import BuildOptions
from autoscan.errors import UsageError
from autoscan.oracle import Expectation, Tolerance
from autoscan.oracle.results import Expected
from autoscan.oracle.stored import stored_expectation
from autoscan.places import Place, Table
from autoscan.programs.custom import lacks_a_reference
from autoscan.programs.loading import load_arrays, load_model
from autoscan.programs.models import operators_in, runtime_inputs, with_output_ranks
from autoscan.programs.testdata import read_inputs, read_values, write_values
from autoscan.records import FailureFacts
from autoscan.records import load_facts as load_facts
from autoscan.records.checks import Case, Check, EarlierRun, ExpectedOps
from autoscan.records.failure_text import has_special_values
from autoscan.records.failures import FILE_NAME, StoredOptions
from autoscan.records.privacy import shell_word, without_home
from autoscan.records.stored import plain
from autoscan.values import Feeds, tensors_in

DATA_SET, EARLIER_RUNS = "test_data_set_0", "earlier_runs"


@dataclass(frozen=True)
class Failure:
    folder: Path
    text: str = field(compare=False)
    facts: FailureFacts = field(compare=False)

    @property
    def relative_path(self) -> str:
        return f"{self.folder.parent.name}/{self.folder.name}"


@dataclass(frozen=True)
class SavedFailure:
    case: Case
    place: Place
    inputs: Feeds
    facts: FailureFacts


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """Gives a folder to fill, which then takes this one's place whole."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".partial") as scratch:
        (partial := Path(scratch, folder.name)).mkdir()
        yield partial
        shutil.rmtree(folder, ignore_errors=True)
        try:
            partial.rename(folder)
        except OSError:
            if not folder.is_dir():  # else another process has just filed the same failure
                raise


def replay_command(folder: Path, place: Place, config: Path | None, item: str = "") -> str:
    command = ["autoscan", "replay", shown_path(folder)]
    if item:
        path, _, name = item.partition("::")
        command = [
            "pytest",
            f"{shown_path(Path(path))}::{name}",
            "--scan-reproduce",
            shown_path(folder),
        ]
        command += ["--place", place.table] if place.variant else []
    if config and config != Path.cwd() / "places.toml":
        command += ["--scan-config" if item else "--config", shown_path(config)]
    return " ".join(map(shell_word, command))


def shown_path(path: Path) -> str:
    """For a command that is run from the working folder."""
    path = path.expanduser().absolute()
    if not path.is_relative_to(Path.cwd()):
        return without_home(str(path))
    relative = os.path.relpath(path)
    return f"./{relative}" if relative[0] in "-~" else relative


def write_data(folder: Path, check: Check, table: Table) -> None:
    """The model, its inputs, and what was expected of it."""
    model = check.case.model
    data = folder / DATA_SET
    data.mkdir(parents=True)
    results = [check.expectation.outputs] if check.expectation else []
    (folder / "model.onnx").write_bytes(with_output_ranks(model, results).SerializeToString())
    if check.rewritten is not None:
        (folder / "rewritten.onnx").write_bytes(check.rewritten.SerializeToString())
    write_values(data, "input", {i.name: check.inputs[i.name] for i in runtime_inputs(model)})
    _write_earlier_runs(folder, check.case)
    names = [output.name for output in model.graph.output]
    if expectation := check.expectation:
        write_values(data, "output", dict(zip(names, expectation.outputs, strict=False)))
        np.savez_compressed(folder / "bounds.npz", **_bounds(check, table))
    if (
        check.comparison
        and (difference := check.comparison.difference)
        and difference.wrong is not None
    ):
        np.savez_compressed(folder / "wrong.npz", wrong=difference.wrong)


def write_report(folder: Path, facts: FailureFacts, text: str, more: dict[str, str]) -> None:
    """`more` holds further files by name. Empty ones are left out."""
    files = {FILE_NAME: json.dumps(facts.to_json(), indent=1), "report.txt": text, **more}
    for name, content in files.items():
        if content:
            (folder / name).write_text(
                without_home(content).strip() + "\n", "utf-8", errors="replace"
            )


def _write_earlier_runs(folder: Path, case: Case) -> None:
    for number, (model, inputs) in enumerate(case.earlier):
        (run := folder / EARLIER_RUNS / str(number)).mkdir(parents=True)
        if model:
            (run / "model.onnx").write_bytes(model.SerializeToString())
        write_values(
            run, "input", {i.name: inputs[i.name] for i in runtime_inputs(model or case.model)}
        )


def _read_earlier_runs(folder: Path, model: onnx.ModelProto) -> tuple[EarlierRun, ...]:
    runs: list[EarlierRun] = []
    while (run := folder / EARLIER_RUNS / str(len(runs))).is_dir():
        other = load_model(run / "model.onnx") if (run / "model.onnx").exists() else None
        runs.append(EarlierRun(other, read_inputs(run, other or model)))
    return tuple(runs)


def _bounds(check: Check, table: Table) -> dict[str, Any]:
    """For the n-th tensor among the outputs: how far it may be off, and where it is left open."""
    assert check.expectation
    masks = check.expectation.masks
    wrong = {d.output: d.wrong for d in (check.comparison.differences if check.comparison else ())}
    for index, name in enumerate(check.expectation.names[: len(masks)]):
        if (marked := wrong.get(name)) is not None:  # an impossible value is not left open
            masks[index] = np.asarray(masks[index]) & ~marked
    columns = (check.expectation.outputs, check.expectation.bounds, masks)
    tensors = ([t for value in column for t in tensors_in(value)] for column in columns)
    difference = check.comparison.difference if check.comparison else None
    share = difference.bound_share if difference else 1.0
    arrays: dict[str, Any] = {}
    for index, (value, bound, mask) in enumerate(zip(*tensors, strict=True)):
        if value.dtype != object:
            exact = value.astype(np.float64)
            if (own := check.case.tolerance) and value.dtype.kind not in "iub":
                bound = own.atol + own.rtol * np.abs(np.nan_to_num(exact))
            mask = mask if table.special_values else mask | ~np.isfinite(exact)
        arrays |= {f"bound_{index}": np.asarray(bound * share), f"open_{index}": np.asarray(mask)}
    return arrays


def facts_of(check: Check, table: Table) -> FailureFacts:
    """The part of failure.json that it takes to run the check again."""
    case, options = check.case, check.case.options
    return FailureFacts(
        place=check.place.id,
        verdict=str(check.verdict),
        symptom=check.symptom,
        special_values=has_special_values(check),
        message=check.message,
        ops=operators_in(case.model),
        varies=bool(check.varies),
        evidence=plain(check.evidence.facts) if check.evidence else {},
        options=StoredOptions(
            passes=tuple(p for p in options.passes if isinstance(p, str)),
            pass_objects=tuple(repr(p) for p in options.passes if not isinstance(p, str)),
            without_passes=tuple(p for p in options.without_passes if isinstance(p, str)),
            tiles=options.tiles,
        ),
        tolerance=asdict(case.tolerance) if case.tolerance else None,
        stored_outputs=case.stored is not None,
        expected_ops=asdict(case.expected_ops) if case.expected_ops else None,
        settings=checksums_of(table),
    )


def checksums_of(table: Table) -> dict[str, str]:
    """Of the backend's own keys. 16 bits show a change, and are too few to give a secret away."""
    texts = {key: json.dumps(v, sort_keys=True, default=str) for key, v in table.settings.items()}
    return {key: hashlib.sha256(text.encode()).hexdigest()[:4] for key, text in texts.items()}


def load_failure(folder: Path) -> SavedFailure:
    facts = load_facts(folder)
    stored, expected = facts.options, facts.expected_ops
    options = BuildOptions(
        passes=stored.passes, without_passes=stored.without_passes, tiles=stored.tiles
    )
    try:
        place = Place.parse(facts.place)
        tolerance = msgspec.convert(facts.tolerance, Tolerance | None)
        ops = msgspec.convert(expected, ExpectedOps | None)
    except ValueError as error:
        raise UsageError(f"Cannot read {folder / FILE_NAME}: {error}") from None
    model = load_model(folder / "model.onnx")
    inputs = read_inputs(folder / DATA_SET, model)
    given = None
    # A custom operator's reference may be in the test's file, which a replay does not import.
    is_bounded = lacks_a_reference(model) and (folder / DATA_SET / "output_0.pb").exists()
    if facts.stored_outputs or is_bounded:
        outputs = read_values(folder / DATA_SET, "output", model.graph.output)
        given = stored_expectation(list(outputs), list(outputs.values()))
        given = _with_stored_bounds(given, folder / "bounds.npz") if is_bounded else given
    case = Case(
        model, options, tolerance, ops, stored=given, earlier=_read_earlier_runs(folder, model)
    )
    return SavedFailure(case, place, inputs, facts)


def _with_stored_bounds(expectation: Expectation, path: Path) -> Expectation:
    arrays, index = load_arrays(path), itertools.count()

    def bounded(tensor: Expected) -> Expected:
        number = next(index)
        try:
            bound, mask = (arrays[f"{name}_{number}"] for name in ("bound", "open"))
            shape = tensor.value.shape
            return replace(tensor, bound=bound.reshape(shape), mask=mask.reshape(shape))
        except (KeyError, ValueError):
            raise UsageError(f"{path} does not fit the folder's expected outputs.") from None

    entries = [
        list(map(bounded, entry)) if isinstance(entry, list) else entry and bounded(entry)
        for entry in expectation.expected
    ]
    return replace(expectation, expected=entries)
