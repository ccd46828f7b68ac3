"""autoscan beside what a user has: without TVM, and without Linux's own calls and files."""

import os
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import onnx
import psutil
import pytest
from packaging.requirements import Requirement
from packaging.version import Version
from support import case_of

ROOT = Path(__file__).parents[1]
# Every Python process imports this as it starts, the workers too.
LIKE_A_PLAIN_INSTALL_ON_MACOS = """
import ctypes, os, sys, psutil

vars(os).pop("sched_getaffinity", None)
if hasattr(psutil.Process, "cpu_affinity"):
    del psutil.Process.cpu_affinity

def symbol(library, name, find=ctypes.CDLL.__getattr__):
    if name == "prctl":
        raise AttributeError(name)
    return find(library, name)

ctypes.CDLL.__getattr__ = symbol

def hide_proc(event, arguments):
    if event == "open" and str(arguments[0]).startswith("/proc/"):
        if not sys._getframe(1).f_globals["__name__"].startswith("psutil"):
            raise FileNotFoundError(arguments[0])

sys.addaudithook(hide_proc)
sys.modules.update(dict.fromkeys(["tvm", "tvm_ffi", "pyopencl", "rattler"]))
"""
DEVICE = """
import subprocess, pathlib

class Prepared:
    def run(self, inputs):
        return [inputs[0]]

def prepare(model):
    with pathlib.Path("children").open("a") as file:
        print(subprocess.Popen(["sleep", "90"], process_group=0).pid, file=file)
    return Prepared()
"""


@pytest.fixture
def autoscan(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(LIKE_A_PLAIN_INSTALL_ON_MACOS)
    model = case_of("g (float[8] x) => (float[8] y) { y = Neg(x) }")[0].model
    onnx.save(model, tmp_path / "m.onnx")

    def run(*words, status=0):
        done = subprocess.run(
            [sys.executable, "-m", "autoscan", *words],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": str(tmp_path / "site")},
            capture_output=True,
            text=True,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    return run


def test_host_works_and_the_other_targets_say_how_to_get_them(autoscan):
    assert "check" in autoscan("--help")
    assert "--jobs" in autoscan("accept", "--help")
    assert "x86: unavailable: TVM is not installed: run `pip install '.[tvm]'`" in autoscan(
        "places"
    )
    assert "match" in autoscan("check", "m.onnx")
    assert " passed" in autoscan(
        "scan", "op_tests", "--scan-profile=smoke", "-k", "TestConv and fp32"
    )


def test_a_plug_in_gets_a_bug_report_and_leaves_no_process(autoscan, tmp_path):
    (tmp_path / "device.py").write_text(DEVICE)
    (tmp_path / "places.toml").write_text('[nnadapter.mine]\nonnx_backend = "device"')
    assert "mismatch" in autoscan("check", "m.onnx", "--place", "nnadapter.mine", status=1)
    assert list(tmp_path.glob("autoscan-out/failures/*/issue.md"))
    children, deadline = (tmp_path / "children").read_text().split(), time.monotonic() + 30
    while any(map(is_running, children)):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_running(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_ci_tests_each_lower_bound_and_there_is_no_upper_one():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lines = (ROOT / "constraints-oldest.txt").read_text().splitlines()
    oldest = dict(line.split("==") for line in lines if not line.startswith("#"))
    for needed in map(Requirement, project["dependencies"]):
        (bound,) = needed.specifier
        assert (bound.operator, Version(bound.version)) == (">=", Version(oldest[needed.name]))
