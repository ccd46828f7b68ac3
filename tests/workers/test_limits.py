"""A backend's time, memory, output and children are bounded, whatever it does."""

import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from support import case_of

from autoscan import Place

RELU = "g (float[4] x) => (float[4] y) { y = Relu(x) }"
PLACE = Place.parse("nnadapter.bad-fp32-nchw-t1")
# An onnx_backend is imported by the worker, and a plug-in by the fork server.
IMPORTED = ['onnx_backend = "at_import"', 'backend = "at_import:Backend"']


def unruly(fault, extra=""):
    return (
        '[nnadapter.bad]\nonnx_backend = "planted.unruly_backend"\n'
        f'options = {{fault = "{fault}"}}\n{extra}'
    )


def at_import(fault):
    Path("at_import.py").write_text(f"from planted.unruly_backend import *\n{fault}()")


def check(engine):
    case, inputs = case_of(RELU)
    return engine.check(case, PLACE, inputs)


def living_daemons():
    pids = [int(line) for line in Path("daemons").read_text().split()]
    assert pids
    return list(filter(psutil.pid_exists, pids))


@pytest.mark.parametrize("fault", ["spike", "leak", "child_spike"])
def test_memory_is_limited_in_quick_runs_too(engine_with, fault):
    engine = engine_with(unruly(fault, "memory_mb = 150"))
    failed = next((c for _ in range(20) if (c := check(engine)).failed), None)
    assert failed.verdict == "crash"
    assert "over memory_mb = 150" in failed.message


def test_endless_output_takes_no_room_and_its_end_is_kept(engine_with):
    result = check(engine_with(unruly("chatter")))
    assert int(Path("log-bytes").read_text()) < 1 << 20
    assert "last words" in result.detail
    assert len(result.detail) < 5000


def test_a_daemon_ends_with_its_worker_and_not_with_another(engine_with):
    engine = engine_with(unruly("daemon") + unruly("").replace(".bad", ".other"))
    other = Place.parse("nnadapter.other-fp32-nchw-t1")
    assert check(engine).verdict == "match"
    assert not engine.pool.why_unavailable(other)
    engine.pool.restart(other)
    assert living_daemons()
    engine.pool.restart(PLACE)
    assert not living_daemons()


@pytest.mark.parametrize("key", IMPORTED)
@pytest.mark.parametrize(
    ("fault", "verdict", "words"),
    [("hang", "timeout", "in 3 s"), ("daemon_and_abort", "crash", "SIGABRT")],
)
def test_an_import_that_hangs_or_crashes_is_a_failure_and_leaves_nothing(
    engine_with, monkeypatch, key, fault, verdict, words
):
    monkeypatch.setattr("autoscan.workers.process.MIN_START_SECONDS", 1, raising=False)
    at_import(fault)
    engine = engine_with(f"[nnadapter.bad]\n{key}\ntimeout = 3")
    for place in (PLACE, Place.parse("nnadapter.bad-fp32-nchw-t4")):
        assert words in engine.pool.why_unavailable(place)
        assert engine.pool.start_failure(place).verdict == verdict
    assert len(Path("daemons").read_text().split()) == 1  # it was tried once
    assert not living_daemons()


def test_killing_a_run_ends_an_import_that_hangs(project):
    at_import("hang")
    project.makefile(".toml", places=f"[nnadapter.bad]\n{IMPORTED[1]}")
    command = [sys.executable, "-m", "autoscan", "places", "--place", "nnadapter.bad"]
    deadline = time.monotonic() + 30
    with subprocess.Popen(command) as run:
        while not (Path("daemons").exists() and Path("daemons").read_text()):
            assert time.monotonic() < deadline
            time.sleep(0.05)
        run.kill()
    while living_daemons():
        assert time.monotonic() < deadline
        time.sleep(0.05)
