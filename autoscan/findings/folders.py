"""A failure's folder, in ONNX's test-data convention."""

import hashlib
import json
import os
import shlex
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from autoscan import limits
from autoscan.backends.protocol import BuildOptions
from autoscan.errors import UsageError
from autoscan.findings.checks import Case, Check, EarlierRun, ExpectedOps
from autoscan.findings.screen import describe, has_special_values
from autoscan.oracle import Tolerance
from autoscan.oracle.stored import stored_expectation
from autoscan.places import Place, Table
from autoscan.programs.loading import load_model
from autoscan.programs.models import digest_of, lacks_rank, operators_in, runtime_inputs
from autoscan.programs.testdata import read_inputs, read_values, write_values
from autoscan.values import Feeds, tensors_in

FORMAT = 1
DATA_SET, EARLIER_RUNS = "test_data_set_0", "earlier_runs"
_TEMPLATE = Path(__file__).with_name("repro.py.txt")


@dataclass(frozen=True)
class Circumstances:
    backend: str
    backend_version: str
    table: Table
    triage: dict[str, Any]  # further keys of failure.json
    config: Path | None = None
    use_known: bool = True
    backend_source: str | None = None
    test: str = ""
    seed: int = 0
    reproduce: str = ""
    flaky: bool = False
    shrunk: bool = True
    final_out: Path | None = None  # where `out` will be, if the folder is moved afterwards
    note: str = ""  # one more line for the screen, such as where in a model it was found
    item: str = ""  # the pytest item, if the failure cannot happen without the test's own code


@dataclass(frozen=True)
class Failure:
    folder: Path
    text: str = field(compare=False)
    facts: dict[str, Any] = field(compare=False)  # failure.json

    @property
    def relative_path(self) -> str:
        return f"{self.folder.parent.name}/{self.folder.name}"


@dataclass(frozen=True)
class SavedFailure:
    case: Case
    place: Place
    inputs: Feeds
    facts: dict[str, Any]  # failure.json


def save_failure(check: Check, circumstances: Circumstances, out: Path) -> Failure:
    identity = f"{digest_of(check.case.model, check.inputs)} {check.place} {check.verdict}"
    folder = out / "failures" / hashlib.sha256(identity.encode()).hexdigest()[:10]
    text = _screen(check, circumstances, folder)
    try:
        with new_folder(folder) as partial:
            _write(partial, check, circumstances, text)
    except OSError as error:
        screen = text.rpartition("\nReplay: ")[0]
        raise UsageError(
            f"Cannot save this failure in {out}: {error.strerror}.\n{screen}"
        ) from None
    return Failure(folder, text, _facts(check, circumstances))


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


def _screen(check: Check, circumstances: Circumstances, folder: Path) -> str:
    remarks = [circumstances.note] if circumstances.note else []
    if circumstances.flaky:
        remarks.append("Flaky: it passed when it was run again.")
    elif not circumstances.shrunk:
        remarks.append("It was not shrunk.")
    if circumstances.final_out:
        folder = circumstances.final_out / folder.parent.name / folder.name
    command = replay_command(folder, check.place, circumstances.config, circumstances.item)
    backend = f"{circumstances.backend} {circumstances.backend_version}".removesuffix(" 0")
    return "\n".join([describe(check, backend), *remarks, f"Replay: {command}"])


def replay_command(folder: Path, place: Place, config: Path | None, item: str = "") -> str:
    command = ["autoscan", "replay", _short(folder)]
    if item:
        path, _, name = item.partition("::")
        command = ["pytest", f"{_short(Path(path))}::{name}", "--scan-reproduce", _short(folder)]
        command += ["--place", place.table] if place.variant else []
    if config and config != Path.cwd() / "places.toml":
        command += ["--scan-config" if item else "--config", _short(config)]
    return shlex.join(command)


def _short(path: Path) -> str:
    path = path.absolute()
    return os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)


def _write(folder: Path, check: Check, circumstances: Circumstances, text: str) -> None:
    model = check.case.model
    data = folder / DATA_SET
    data.mkdir(parents=True)
    (folder / "model.onnx").write_bytes(_self_describing(check).SerializeToString())
    write_values(data, "input", {i.name: check.inputs[i.name] for i in runtime_inputs(model)})
    _write_earlier_runs(folder, check.case)
    names = [output.name for output in model.graph.output]
    if expectation := check.expectation:
        write_values(data, "output", dict(zip(names, expectation.outputs, strict=False)))
        np.savez_compressed(folder / "bounds.npz", **_bounds(check, circumstances.table))
    if (
        check.comparison
        and (difference := check.comparison.difference)
        and difference.wrong is not None
    ):
        np.savez_compressed(folder / "wrong.npz", wrong=difference.wrong)
    facts = _facts(check, circumstances)
    (folder / "failure.json").write_text(json.dumps(facts, indent=1, default=str), "utf-8")
    (folder / "report.txt").write_text(f"{text}\n\n{check.detail}".strip() + "\n", "utf-8")
    (folder / "repro.py").write_text(_repro(check, circumstances), "utf-8")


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


def _self_describing(check: Check) -> onnx.ModelProto:
    """ONNX's checker wants a rank for each output, which inference does not always find."""
    model = onnx.ModelProto()
    model.CopyFrom(check.case.model)
    values = check.expectation.outputs if check.expectation else []
    for output, value in zip(model.graph.output, values, strict=False):
        if isinstance(value, np.ndarray) and lacks_rank(output):
            element = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
            output.type.CopyFrom(onnx.helper.make_tensor_type_proto(element, [None] * value.ndim))
    return model


def _bounds(check: Check, table: Table) -> dict[str, Any]:
    """For the n-th tensor among the outputs: how far it may be off, and where it is left open."""
    assert check.expectation
    columns = (check.expectation.outputs, check.expectation.bounds, check.expectation.masks)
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


def _facts(check: Check, circumstances: Circumstances) -> dict[str, Any]:
    case = check.case
    versions = {name: metadata.version(name) for name in ("autoscan-matrix", "onnx", "numpy")}
    return {
        "format": FORMAT,
        "place": check.place.id,
        "verdict": str(check.verdict),
        "symptom": check.symptom,
        **circumstances.triage,
        "special_values": has_special_values(check),
        "message": check.message,
        "ops": operators_in(case.model),
        "test": circumstances.test,
        "item": circumstances.item,
        "seed": circumstances.seed,
        "reproduce": circumstances.reproduce,
        "flaky": circumstances.flaky,
        "varies": bool(check.varies),
        "shrunk": circumstances.shrunk,
        "note": circumstances.note,
        "use_known": circumstances.use_known,
        "config": circumstances.config,
        "versions": versions | {circumstances.backend: circumstances.backend_version},
        "evidence": dict(check.evidence.facts) if check.evidence else {},
        "options": {
            "passes": [p for p in case.options.passes if isinstance(p, str)],
            "pass_objects": [repr(p) for p in case.options.passes if not isinstance(p, str)],
            "without_passes": [p for p in case.options.without_passes if isinstance(p, str)],
            "tiles": case.options.tiles,
        },
        "tolerance": asdict(case.tolerance) if case.tolerance else None,
        "stored_outputs": case.stored is not None,
        "expected_ops": asdict(case.expected_ops) if case.expected_ops else None,
    }


def _repro(check: Check, circumstances: Circumstances) -> str:
    needs_autoscan = check.symptom == "ops" or check.lost_coverage or circumstances.item
    needs_more_runs = check.symptom == "inputs" or check.varies or check.case.earlier
    if not circumstances.backend_source or needs_autoscan or needs_more_runs:
        return (
            '"""This failure needs autoscan to be reproduced."""\n\n'
            "import sys\nfrom pathlib import Path\n\nfrom autoscan.cli import main\n\n"
            'sys.exit(main(["replay", str(Path(__file__).parent)]))\n'
        )
    settings = (
        f"TIMEOUT_SECONDS = {circumstances.table.timeout!r}\n"
        f"SIGN_OF_ZERO_COUNTS = {check.symptom == 'special'}"
    )
    return (
        f'"""Reproduces: {check.verdict} on {check.place}. Exits with 0 once that is fixed."""\n\n'
        'import os\n\nos.environ["ORT_DISABLE_TELEMETRY"] = "1"\n\n'
        f"{circumstances.backend_source.strip()}\n\n\n"
        + _TEMPLATE.read_text("utf-8").replace("SETTINGS", settings)
    )


def load_facts(folder: Path) -> dict[str, Any]:
    path = folder / "failure.json"
    if not path.exists():
        raise UsageError(f"{folder} is not a failure's folder: it has no failure.json.")
    try:
        facts = json.loads(limits.read_text(path))
        if facts["format"] != FORMAT:
            raise UsageError(f"it has format {facts['format']!r}; this autoscan reads {FORMAT}.")
        Place.parse(facts["place"])
    except KeyError as error:
        raise UsageError(f"{path} lacks the key {error}.") from None
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise UsageError(f"Cannot read {path}: {error}") from None
    return dict(facts)


def load_failure(folder: Path) -> SavedFailure:
    path, facts = folder / "failure.json", load_facts(folder)
    place = Place.parse(facts["place"])
    try:
        stored, expected = facts.get("options", {}), facts.get("expected_ops")
        options = BuildOptions(
            passes=tuple(stored.get("passes", ())),
            without_passes=tuple(stored.get("without_passes", ())),
            tiles=tuple(map(tuple, stored.get("tiles", ()))),
        )
        tolerance = Tolerance(**facts["tolerance"]) if facts.get("tolerance") else None
        ops = ExpectedOps(**expected | {"names": tuple(expected["names"])}) if expected else None
    except KeyError as error:
        raise UsageError(f"{path} lacks the key {error}.") from None
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise UsageError(f"Cannot read {path}: {error}") from None
    model = load_model(folder / "model.onnx")
    inputs = read_inputs(folder / DATA_SET, model)
    given = None
    if facts.get("stored_outputs"):
        outputs = read_values(folder / DATA_SET, "output", model.graph.output)
        given = stored_expectation(list(outputs), list(outputs.values()))
    case = Case(
        model, options, tolerance, ops, stored=given, earlier=_read_earlier_runs(folder, model)
    )
    return SavedFailure(case, place, inputs, facts)
