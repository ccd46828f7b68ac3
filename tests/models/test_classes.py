"""Case tables, pinned cases and model tests, under pytest."""

import json
from pathlib import Path

import onnx
from network_support import HEADER, planted
from support import device

WORKLOADS = Path(__file__).parents[2] / "op_tests" / "test_workloads.py"
TABLE = """
import numpy as np
from autoscan import *

TILES, NEAR_50 = [(8, 4), (16, 8), (6, 3)], Values(mean=50, deviation=1)
PRODUCT = FixedCase.of_operator("tiled", "MatMul", [32, 24], [24, 16], tiles=TILES)
ROWS = ProgramConfig([OpConfig("Abs", "x", "y")], inputs={"x": TensorConfig(["n", 3])}, outputs="y")

class TestTable(CaseTableTest):
    data_sets = 1
    cases = [
        PRODUCT,
        FixedCase("named", ROWS, dynamic={"n": 10}, places="nnadapter", note="ten rows"),
        FixedCase.of_operator("freed", "Abs", [10], dynamic=True, places="nnadapter"),
        FixedCase.of_operator("wrong", "Add", [4], np.ones(4), values=NEAR_50, places="nnadapter"),
    ]
    def __init__(self):
        self.enable_testing_on_place([TargetType.X86, TargetType.NNAdapter])

class TestPinned(AutoScanTest):
    def __init__(self):
        self.enable_testing_on_place(TargetType.X86)
    def sample_program_configs(self, draw):
        return PRODUCT.program
    def pinned_programs(self):
        return [PRODUCT]
"""
MODELS = """
import hypothesis.strategies as st
from autoscan import *

class TestModel(AutoScanTest):
    excused = ()
    def __init__(self):
        self.enable_testing_on_place(TargetType.NNAdapter)
    def is_model_test(self):
        return True
    def get_model(self):
        return "m.onnxtxt"
    def prepare_input_data(self, draw):
        return {"x": TensorConfig([draw(st.integers(1, 9)), 2])}
    def add_ignore_pass_case(self):
        teller = lambda program, _: any(op.type in self.excused for op in program.ops)
        self.add_ignore_check_case(teller, IgnoreReasons.ACCURACY_ERROR, "ours")

class TestOneExcused(TestModel):
    excused = ["Abs"]

class TestBothExcused(TestModel):
    excused = ["Abs", "Sin"]
"""


def records_in(project):
    records = json.loads((project.path / "autoscan-out" / "results.json").read_text())["results"]
    return {(r["test"].partition("::")[2], r["place"].partition("-")[0]): r for r in records}


def test_a_table_gives_one_item_for_each_case_and_place(project):
    project.makepyfile(test_table=TABLE)
    project.makefile(".toml", places=device("mine", "last", op="Add"))
    run = project.runpytest("-v", "--scan-timing", "--scan-examples=1", "--scan-shrink-seconds=0")
    run.assert_outcomes(passed=5, failed=1)
    run.stdout.fnmatch_lines(["*TestTable::test?tiled-x86-fp32-nchw-t1? PASSED*"])
    records = records_in(project)
    for test in ("TestTable::test[tiled]", "TestPinned::test"):
        record = records[test, "x86"]
        assert list(record["evidence"]["tiled_loops"].values()) == [
            [[4, 2, 4], [1, 2, 8], [4, 2, 3]]
        ]
        assert record["timing"]["compile_seconds"] > 0
    named, freed, wrong = (
        records[f"TestTable::test[{name}]", "nnadapter.mine"]
        for name in ("named", "freed", "wrong")
    )
    assert named["notes"] == ["ten rows", "dynamic shapes"]
    assert (named["elements"]["compared"], freed["elements"]["compared"]) == (30 + 18, 10 + 6)
    data = project.path / "autoscan-out" / wrong["failures"][0] / "test_data_set_0"
    assert abs(onnx.numpy_helper.to_array(onnx.load_tensor(data / "input_0.pb")) - 50).max() < 6


def test_cases_of_one_name_are_an_error(project):
    project.makepyfile(test_table=TABLE.replace('"named"', '"freed"'))
    project.runpytest("--co").stdout.fnmatch_lines(["*2 cases on * have the name freed*"])


def test_a_model_test_finds_the_node_that_its_own_issues_do_not_excuse(project):
    project.makepyfile(test_models=MODELS)
    project.makefile(
        ".onnxtxt",
        m="""<ir_version: 10, opset_import: ["" : 21]> g (float[n,2] x) => (float[n,2] y)
        { a = Neg(x) b = Abs(a) c = Cos(b) d = Sin(c) y = Neg(d) }""",
    )
    project.makefile(".toml", places=device("good") + device("bad", "last", op="Abs Sin"))
    project.runpytest("--scan-examples=3").assert_outcomes(passed=3, failed=2, xfailed=1)
    records = records_in(project)
    assert records["TestModel::test", "nnadapter.good"]["checks"] == {"match": 3}
    assert records["TestModel::test", "nnadapter.bad"]["first_wrong_node"] == "b"
    assert records["TestOneExcused::test", "nnadapter.bad"]["first_wrong_node"] == "d"


def test_a_model_test_without_data_runs_several_sizes_on_one_build(project):
    start, end = MODELS.index("    def prepare_input_data"), MODELS.index("    def add_ignore")
    project.makepyfile(test_models=MODELS[:start] + MODELS[end : MODELS.index("class TestOne")])
    graph = "g (float[n,2] x) => (float y) { y = ReduceSum<keepdims = 0>(x) }"
    project.makefile(".onnxtxt", m=HEADER + graph)
    project.makefile(".toml", places=planted("good", "") + planted("bad", "keeps_shape = true"))
    project.runpytest().assert_outcomes(passed=1, failed=1)
    assert records_in(project)["TestModel::test", "nnadapter.bad"]["failing_data_set"] == "n=1"


def test_workloads_are_off_until_their_marker_is_named(project):
    for name in (WORKLOADS.name, "workloads.jsonl"):
        (project.path / name).write_text(WORKLOADS.with_name(name).read_text())
    project.runpytest().stdout.fnmatch_lines(["*collected 0 items", "Workloads are off*"])
    run = project.runpytest("-mworkload", "--place=host", "-k", "argmax_32x10_fp32 or momentum")
    run.assert_outcomes(passed=2, deselected=184)
