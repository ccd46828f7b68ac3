"""`autoscan bisect`, with releases of a planted backend in place of pip's."""

import subprocess
import sys
from pathlib import Path

import pytest
from packaging.version import Version
from support import case_of

from autoscan import Place
from autoscan.backends.tools.store import SetupError
from autoscan.cli import bisect, main
from autoscan.triage.artifacts import file_failure
from autoscan.triage.pipeline import Budget, triage
from autoscan.triage.regression import Judgement, first_bad

STATES = {"g": "good", "b": "bad", "s": "skip"}
BACKEND = """
from autoscan.backends.onnx_backend import OnnxBackend

class Released(OnnxBackend):
    distributions = ("lib",)
"""
LIBRARY = """
__version__ = "{version}"
class Prepared:
    def run(self, inputs):
        return [{result}]
def prepare(model):
    return Prepared()
"""
RESULTS = {"1": "-inputs[0]", "2": "1 / 0", "3": "inputs[0]", "4": "inputs[0]"}


@pytest.mark.parametrize(
    ("states", "found"),
    [
        ("ggggbbb", (3, [], 4)),
        ("ssssgbb", (4, [], 5)),
        ("gsgssbsb", (2, [3, 4], 5)),
        ("gbssssb", (0, [], 1)),
        ("ssbbb", (None, [0, 1], 2)),
        ("b", (None, [], 0)),
    ],
)
def test_a_skipped_release_is_never_blamed(states, found):
    result = first_bad(range(len(states)), lambda at: Judgement(STATES[states[at]]))
    assert (result.last_good, result.skipped, result.first_bad) == found


def test_it_runs_each_release_from_its_folder(engine_with, tmp_path, monkeypatch, capsys):
    for version, result in RESULTS.items():
        Path(version).mkdir()
        Path(version, "lib.py").write_text(LIBRARY.format(version=version, result=result))
    Path("released.py").write_text(BACKEND)
    table = 'backend = "released:Released"\nonnx_backend = "lib"\npythonpath = ["4"]'
    engine = engine_with(f"[nnadapter.lib]\n{table}")
    case, inputs = case_of("g (float[2] x) => (float[2] y) { y = Neg(x) }")
    check = engine.check(case, Place.parse("nnadapter.lib-fp32-nchw-t1"), inputs)
    failure = file_failure(engine, triage(engine, check, Budget()), tmp_path)
    assert subprocess.run([sys.executable, failure.folder / "repro.py"]).returncode == 1
    assert str(tmp_path) not in (failure.folder / "issue.md").read_text()
    monkeypatch.setattr(bisect, "published_releases", lambda _: list(map(Version, RESULTS)))
    monkeypatch.setattr(bisect, "install_release", lambda _, version, __: tmp_path / str(version))
    assert main(["bisect", str(failure.folder)]) == 0
    said = capsys.readouterr().out
    assert "skip  lib 2: ZeroDivisionError" in said
    assert "first bad release is lib 3. The last good one is 1. It may have begun in" in said

    def offline(*_):
        raise SetupError("no network")

    monkeypatch.setattr(bisect, "install_release", offline)
    assert main(["bisect", str(failure.folder)]) == 2
    said = capsys.readouterr()
    assert "none was tried" in said.err and "No release is good" not in said.out
