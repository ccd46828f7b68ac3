"""The folders of examples/ pass, as a user runs them."""

import importlib.util
import shutil
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_examples_pass(scan, tmp_path):
    shutil.copytree(EXAMPLES, tmp_path, dirs_exist_ok=True)
    run = scan(tmp_path, "--scan-examples=12", "--scan-config=backend/places.toml")
    for test, table in [
        ("TestAdd", "nnadapter.numpy"),
        ("TestMul", "nnadapter.numpy"),
        ("TestRelu", "nnadapter.numpy"),
        *[("TestSwiGlu", "host")] * bool(importlib.util.find_spec("torch")),
        ("TestRelu", "x86"),
        ("TestRelu", "arm"),
        ("TestNeonGemm", "arm"),
        ("TestSveGemm", "arm"),
        ("TestSoftmax", "opencl"),
        ("TestSoftmax", "opencl.oclgrind"),
        *[("TestMatMulSchedule", "x86")] * bool(importlib.util.find_spec("tvm")),
    ]:
        assert run.passed(test, table)["programs"] == 12
