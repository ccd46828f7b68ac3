"""Tables and properties of the low-level IR, with planted faults."""

import json
import shlex

AS_TEXT = """
from autoscan import *
from autoscan.ops.ir import index_expression, loop_nest

COPY = '''
def main(A: T.Buffer((8,), "int32"), C: T.Buffer((8,), "int32")):
    for i in range(8):
        C[i] = A[%s]
'''

class TestTable(IrTableTest):
    rows = {
        "same": ("x + y + x", "y + 2 * x"),
        "differs": ("x + 1", "x + 2"),
        "needs the range": (Ir("x % 4", {"x": (0, 3)}), "x"),
        "same kernel": (COPY % "i + 8 - 8", COPY % "i"),
        "other kernel": (COPY % "i", COPY % "7 - i"),
        "no expression": ("x +", "x"),
    }

    def transform(self, ir, scope):
        return ir

class TestTruncates(IrPropertyTest):
    def sample_ir(self, draw):
        return index_expression(draw)

    def transform(self, ir, scope):
        import tvm_ffi
        from tvm import tirx
        return tvm_ffi.structural_map(ir, (tirx.FloorDiv, lambda e: tirx.truncdiv(e.a, e.b)))

    def test(self):
        self.run_and_statis(max_examples=200)

class TestSubtracts(IrPropertyTest):
    def sample_ir(self, draw):
        return loop_nest(draw, "reduction")

    def transform(self, ir, scope):
        import tvm_ffi
        from tvm import tirx
        return ir.with_body(tvm_ffi.structural_map(ir.body, (tirx.Add, lambda e: e.a - e.b)))
"""

AS_OBJECTS = """
from autoscan import *
from tvm import sym, tirx

x, y = tirx.Var("x", "int32"), tirx.Var("y", "int32")

class TestTable(IrTableTest):
    rows = [(x * 3 + y, y), (x * 3 + y, y + 1)]

    def transform(self, ir, scope):
        return sym.detect_linear_equation(ir, [x])[1]
"""


def outcomes(project):
    out = project.path / "autoscan-out"
    said = {}
    for record in json.loads((out / "results.json").read_text())["results"]:
        assert record["place"] == "x86-fp32-nchw-t1"
        reports = [(out / folder / "report.txt").read_text() for folder in record["failures"]]
        said[record["test"]] = "".join(reports) or record.get("reason") or record["status"]
    return said


def test_rows_and_properties_show_what_differs(project):
    project.makepyfile(test_text=AS_TEXT, test_with_objects=AS_OBJECTS)
    arguments = ("--scan-shrink-seconds=1", "-p", "no:cacheprovider")
    project.runpytest_subprocess("test_text.py", *arguments)
    said = {name.partition("::")[2]: text for name, text in outcomes(project).items()}
    assert said["TestTable::test[same]"] == said["TestTable::test[same kernel]"] == "passed"
    assert "expected x + 2\ngot      x + 1" in said["TestTable::test[differs]"]
    assert "expected x\ngot      x % 4" in said["TestTable::test[needs the range]"]
    assert "-        C[i] = A[7 - i]\n+        C[i] = A[i]" in said["TestTable::test[other kernel]"]
    assert "'x +' is no index expression" in said["TestTable::test[no expression]"]
    assert "elements are wrong" in said["TestSubtracts::test"]
    report = said["TestTruncates::test"]
    assert "T.Div(" in report

    # With the other file, TVM is now imported before either test runs.
    replay = shlex.split(report.partition("Replay: pytest ")[2])
    project.runpytest_subprocess(*replay, "test_with_objects.py", *arguments)
    said = outcomes(project)
    assert said["test_text.py::TestTruncates::test"] == report
    assert said["test_with_objects.py::TestTable::test[0]"] == "passed"
    assert "expected y + 1\ngot      y" in said["test_with_objects.py::TestTable::test[1]"]
