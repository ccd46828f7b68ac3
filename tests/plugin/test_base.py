"""--scan-base and --scan-changed, on two builds of a device."""

import json
import shutil

import pytest

DEVICE = """
import numpy as np

__version__ = "{version}"
LIMIT = 4


def relu(x):
    y = np.maximum(x, 0)
    return y


def neg(x):
    y = -x
    return y + np.float32(1) * (x.size > LIMIT)  # an old bug


def floor(x):
    if x.size > 1000:
        return x
    return np.floor(x)


def ceil(x):
    raise RuntimeError(f"no kernel at {{id(x):#x}}")


class Prepared:
    def __init__(self, model):
        self.name = model.graph.node[0].op_type.lower()

    def run(self, inputs):
        if self.name not in globals():
            raise NotImplementedError(self.name)
        return [globals()[self.name](inputs[0])]


def prepare(model):
    return Prepared(model)
"""
TESTS = """
import hypothesis.strategies as st
from autoscan import *

class _Unary(AutoScanTest):
    def __init__(self):
        self.enable_testing_on_place(TargetType.NNAdapter)

    def sample_program_configs(self, draw):
        x = TensorConfig(shape=[draw(st.integers(1, 10))])
        op = OpConfig(type(self).__name__.removeprefix("Test"), ["x"], ["y"])
        return ProgramConfig(ops=[op], inputs={"x": x}, outputs=["y"])
""" + "".join(f"class Test{op}(_Unary): pass\n" for op in ("Relu", "Neg", "Floor", "Ceil", "Abs"))
STRAY = "y + np.float32(np.random.default_rng().random() + 1) * (np.arange(x.size) == 0)"


@pytest.fixture
def builds(project, monkeypatch):
    """Runs the tests on a build with these edits, against the base with `both` of them."""
    monkeypatch.setenv("AUTOSCAN_CACHE", str(project.path / "cache"))
    project.makepyfile(test_device=TESTS)
    table = '[nnadapter.mine]\nonnx_backend = "mine"\nspecial_values = false\npythonpath = "{}"'
    project.makefile(".toml", places=table.format("new"), base=table.format("old"))

    def write(folder, edits):
        text = DEVICE.format(version="1")
        for old, new in edits:
            assert old in text
            text = text.replace(old, new)
        (project.path / folder).mkdir(exist_ok=True)
        (project.path / folder / "mine.py").write_text(text)

    def run(*arguments, edits=(), both=(), base="old"):
        write("old", both)
        write("new", (*both, *edits))
        monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
        words = ("--place", "nnadapter.mine", "--scan-base", base, "-p", "no:cacheprovider")
        ran = project.runpytest(*words, *arguments)
        path = project.path / "autoscan-out/results.json"
        records = json.loads(path.read_text())["results"] if path.exists() else []
        ran.records = {r["test"].split("::")[1].removeprefix("Test"): r for r in records}
        return ran

    return run


def failed(ran):
    return {name for name, record in ran.records.items() if record["status"] == "failed"}


def test_what_the_base_fails_too_is_no_failure(builds):
    ran = builds("--scan-no-known")
    assert ran.ret == 0
    assert ran.records["Neg"]["checks"]["preexisting"] and ran.records["Neg"]["checks"]["match"]
    assert ran.records["Ceil"]["status"] == "xfailed"
    assert "is the build under test" not in ran.stdout.str()


def test_other_values_another_error_and_a_new_refusal_are_new(builds):
    edits = [
        ("np.float32(1)", "np.float32(2)"),
        ("no kernel", "no room"),
        ("def relu", "def _relu"),
    ]
    assert failed(builds("--scan-shrink-seconds=0", edits=edits)) == {"Neg", "Ceil", "Relu"}


def test_a_new_bug_behind_an_old_one_is_shrunk_to_where_the_base_is_right(builds, project):
    ran = builds("-k", "Neg", edits=[("    y = -x", "    y = -x + np.float32(x.size in (3, 4))")])
    (folder,) = ran.records["Neg"]["failures"]
    assert "float[3] x" in (project.path / "autoscan-out" / folder / "report.txt").read_text()


def test_a_result_that_varies_on_the_base_is_held_to_its_spread(builds):
    both = [("np.maximum(x, 0)\n    return y", f"np.maximum(x, 0)\n    return {STRAY}")]
    options = ("-k", "Relu", "--scan-examples=1", "--scan-shrink-seconds=0")
    assert builds(*options, both=both).records["Relu"]["checks"].keys() == {"preexisting"}
    beside = [("np.maximum(x, 0)", "np.maximum(x, 1)")]
    assert failed(builds(*options, both=both, edits=beside)) == {"Relu"}
    within = [("np.random.default_rng().random()", "7")]
    assert builds(*options, both=both, edits=within).records["Relu"]["checks"].keys() == {
        "undecided"
    }


def test_a_new_race_is_new(builds):
    edits = [("np.maximum(x, 0)\n    return y", f"np.maximum(x, 0)\n    return {STRAY}")]
    assert failed(builds("-k", "Relu", "--scan-shrink-seconds=0", edits=edits)) == {"Relu"}


def test_a_fix_is_reported(builds):
    ran = builds("-k", "Neg", edits=[("x.size > LIMIT", "False")])
    assert ran.ret == 0
    assert [each["kind"] for each in ran.records["Neg"]["base_outcomes"]] == ["fixed"]


def test_a_base_that_does_not_load_fails_the_run(builds):
    ran = builds("-k", "Relu", base="installed")
    assert ran.ret == 1
    ran.stdout.fnmatch_lines(["*The base, installed, does not load*"])
    assert "no folder" in builds(base="nowhere").stderr.str()


def test_a_base_that_is_the_build_under_test_is_named(builds):
    ran = builds("-k", "Relu", base="new")
    ran.stdout.fnmatch_lines(["*The base of nnadapter.mine is the build under test*"])


def test_only_what_a_change_can_affect_runs(builds, project):
    def changed(*edits):
        return builds("--scan-changed", "--scan-shrink-seconds=0", edits=edits)

    broken = ("np.maximum(x, 0)", "np.maximum(x, 1)")
    assert len(changed(broken).records) == 5, "nothing has run on the base yet"
    builds("--scan-config=base.toml")
    shutil.rmtree(project.path / "cache/scans", ignore_errors=True)  # as a long run would empty it
    ran = changed(broken)
    assert ran.records.keys() == failed(ran) == {"Relu"}
    ran = changed(("y = np.maximum(x, 0)", "y = np.maximum(0, x)"))
    assert ran.ret == 0 and ran.records.keys() == {"Relu"}
    ran.stdout.fnmatch_lines(["Programs reached 1 of 1 changed line."])
    ran = changed(("        return x\n", "        return -x\n"))
    assert ran.ret == 1 and not failed(ran)
    ran.stdout.fnmatch_lines(["Programs reached none of 1*", "Not reached: *new/mine.py:20"])
    ran = changed(("# an old bug", "# a comment"))
    assert ran.ret == 0 and not ran.records
    assert len(changed(("LIMIT = 4", "LIMIT = 5")).records) == 5
    for folder in ("old", "new"):
        (project.path / folder / "libmine.so").write_text(folder)
    assert len(changed().records) == 5


def test_an_error_from_another_source_file_is_the_same(builds):
    both = [("no kernel", "old.cc:7 Compute no kernel")]
    ran = builds("-k", "Ceil", both=both, edits=[("old.cc:7 Compute", "new.h:9 Run")])
    assert ran.records["Ceil"]["checks"].keys() == {"preexisting"}
