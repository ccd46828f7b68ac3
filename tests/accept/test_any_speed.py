"""A seed gives the same shrunk failures and the same accepted file on a slow machine."""

from pathlib import Path

from support import case_of, device

from autoscan import Place
from autoscan.cli import main
from autoscan.triage.pipeline import Budget, triage
from autoscan.triage.reduce import STOPPED

BACKEND = """
import os, time
from planted import faulty_backend

def prepare(model):
    time.sleep(float(os.environ["SECONDS_PER_BUILD"]))
    return faulty_backend.prepare(model, "last", min_size=7)
"""
PLACES = """
[nnadapter.d]
onnx_backend = "slowed"
dtypes = ["float32"]
max_elements = 200
"""
TEST = """
from autoscan import OperatorTest

class TestSoftmax(OperatorTest):
    operator = "Softmax"
"""


def test_a_slow_machine_shrinks_and_accepts_as_a_fast_one(project, monkeypatch):
    project.makepyfile(TEST, slowed=BACKEND)
    project.makefile(".toml", places=PLACES)
    outcomes = []
    for seconds in ("0", "0.06"):  # a step is meant to take 0.05
        monkeypatch.setenv("SECONDS_PER_BUILD", seconds)
        options = ["--place=nnadapter.d", "--scan-shrink-seconds=0.5", f"--scan-out={seconds}"]
        assert project.runpytest(*options, "-pno:cacheprovider").ret == 1
        assert main(["accept", seconds, "--no-rerun"]) == 0
        folders = [folder.name for folder in Path(seconds, "failures").iterdir()]
        outcomes.append((folders, (accepted := Path("autoscan-accepted.toml")).read_text()))
        accepted.unlink()
    assert outcomes[0] == outcomes[1]


def test_the_safety_stop_says_that_it_struck(engine_with):
    engine = engine_with(device("d", "last"))
    case, inputs = case_of("g (float[4] x) => (float[4] y) { a = Abs(x) y = Neg(a) }")
    check = engine.check(case, Place.parse("nnadapter.d-fp32-nchw-t1"), inputs)
    stopped, whole = (triage(engine, check, Budget(nodes=9, deadline=t)) for t in (0, 1e12))
    assert (stopped.note, stopped.shrunk, stopped.check.case) == (STOPPED, False, case)
    assert (whole.note, whole.shrunk, len(whole.check.case.model.graph.node)) == ("", True, 1)
