import os
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
from support import case_of, device, relu_test, results_in

from autoscan import Place
from autoscan.generate.trials import Trial

RELU = "g (float[4] x) => (float[4] y) { y = Relu(x) }"


def test_exhausted_memory_is_a_crash_and_the_next_check_runs(engine_with):
    engine = engine_with(device("hog", "memory", "memory_mb = 400", min_size=4))
    place = Place.parse("nnadapter.hog-fp32-nchw-t1")
    case, inputs = case_of(RELU)
    check = engine.check(case, place, inputs)
    assert check.verdict == "crash"
    assert "out of memory" in check.message
    case, inputs = case_of(RELU.replace("4", "2"), x=[1, 2])
    assert engine.check(case, place, inputs).verdict == "match"


def test_a_crash_names_the_signal_and_the_python_frame(engine_with):
    engine = engine_with(device("bad", "abort"))
    case, inputs = case_of(RELU)
    check = engine.check(case, Place.parse("nnadapter.bad-fp32-nchw-t1"), inputs)
    assert "SIGABRT" in check.message
    assert "faulty_backend.py" in check.detail


def test_a_backend_that_cannot_be_imported_is_unavailable(engine_with):
    engine = engine_with(
        '[nnadapter.a]\nonnx_backend = "no_such_module"\n[nnadapter.b]\nbackend = "onxruntime"'
    )
    assert "no_such_module" in engine.pool.why_unavailable(Place.parse("nnadapter.a-fp32-nchw-t1"))
    assert "'onnxruntime'" in engine.pool.why_unavailable(Place.parse("nnadapter.b-fp32-nchw-t1"))


def test_a_stray_read_finds_other_bytes_in_each_stirred_fork(engine_with):
    pool, place = engine_with(device("d", "zeros")).pool, Place.parse("nnadapter.d-fp32-nchw-t1")

    def stray_bytes(seed):
        pool.restart(place)
        pool.request(place, "stir_heap", seed)
        return pool.request(place, "call", lambda: np.empty(5000, np.uint8))

    assert (stray_bytes(1) != stray_bytes(2)).mean() > 0.9


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill"])
def test_an_ended_run_leaves_no_process_and_keeps_finished_results(project, signal_number):
    project.makefile(".toml", places=device("first") + device("second", "hang"))
    project.makepyfile(relu_test())
    run = subprocess.Popen(
        [sys.executable, "-m", "pytest"],
        stdout=subprocess.DEVNULL,
        start_new_session=True,
        # A shell's background job inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        wait_until((project.path / "hanging.pid").exists)
        children = psutil.Process(run.pid).children(recursive=True)
        assert len(children) >= 3
        os.killpg(run.pid, signal_number)
        run.wait(60)
    finally:
        run.kill()
    wait_until(lambda: all(map(is_gone, children)))
    assert results_in(project.path)["nnadapter.first-fp32-nchw-t1"]["status"] == "passed"


@pytest.mark.parametrize(
    ("fault", "verdict"), [("abort", "crash"), ("dying", "crash"), ("hang", "timeout")]
)
def test_of_programs_sent_together_only_the_one_that_kills_the_worker_fails(
    engine_with, fault, verdict
):
    engine = engine_with(device("bad", fault, "timeout = 3", min_size=4))
    cases = [case_of(RELU.replace("4", str(size)), x=[1] * size) for size in (2, 3, 4, 1)]
    trials = [Trial(case, [inputs, inputs]) for case, inputs in cases]
    results = engine.checks_of_each(trials, Place.parse("nnadapter.bad-fp32-nchw-t1"))
    verdicts = [[check.verdict for check in checks] for checks in results]
    assert verdicts == [["match"] * 2, ["match"] * 2, [verdict], ["match"] * 2]
