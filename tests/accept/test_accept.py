import sys
import tomllib
from pathlib import Path

import pytest
from support import case_of, device, results_in

from autoscan import Place
from autoscan.accept import shares
from autoscan.accept.acceptor import Acceptor, CannotAccept
from autoscan.accept.file import AcceptedFile, Entry
from autoscan.cli import main
from autoscan.records.labels import Severity
from autoscan.triage.reduce import Steps, reduce
from autoscan.triage.shrink_values import crop_tensors

PLACE = Place.parse("nnadapter.d-fp32-nchw-t1")
NEG = "g (float[{0}] x) => (float[{0}] y) {{ y = Neg(x) }}"
ZEROS = """format = 1
[[issue]]
id = "zeros"
title = "Softmax gives zeros"
backend = "nnadapter.d"
ops = ["Softmax"]
when = "input.size >= 9"
kind = "mismatch"
symptoms = ["value", "special"]
wrong_values = [0]
reproducer = '''<ir_version: 10, opset_import: ["" : 21]>
g (float[9] x) => (float[9] y) { y = Softmax(x) }'''
"""


def check(engine, size):
    case, inputs = case_of(NEG.format(size))
    return engine.check(case, PLACE, inputs)


def cropped(engine, failed):
    return reduce(engine, failed, [crop_tensors], Steps(100))


def accepted(engine, size):
    acceptor = Acceptor(engine, AcceptedFile(engine.config.accepted_file))
    acceptor.accept(check(engine, size))
    return [tomllib.loads(entry.text) for entry in acceptor.file.entries]


def test_an_issue_covers_only_the_sizes_and_values_that_were_seen_to_fail(engine_with):
    engine = engine_with(device("d", "zeros", extra="max_elements = 64", min_size=9))
    ((issue,),) = (entry["issue"] for entry in accepted(engine, 10))
    assert issue["when"].startswith("X.size >= 9")
    assert issue["wrong_values"] == [0]
    assert [check(engine, size).verdict for size in (8, 30)] == ["match", "known"]


@pytest.mark.parametrize(
    ("fault", "kind"),
    [("stray", ["mismatch", "crash"]), ("tame", ["mismatch", "crash"]), ("777", "mismatch")],
)
def test_a_result_from_stray_memory_may_crash_next_time(engine_with, fault, kind):
    engine = engine_with(device("d", fault, extra="max_elements = 16", min_size=9))
    ((issue,),) = (entry["issue"] for entry in accepted(engine, 10))
    assert issue["kind"] == kind


def test_a_biased_generator_is_not_described_by_the_sizes_that_passed_by_luck(engine_with):
    engine = engine_with(device("d", "biased", extra="max_elements = 4000"))
    graph = "g (float[{0}] x) => (float[{0}] y) {{ y = RandomNormalLike(x) }}"
    case, inputs = case_of(graph.format(3000))
    acceptor = Acceptor(engine, AcceptedFile(engine.config.accepted_file))
    acceptor.accept(engine.check(case, PLACE, inputs))
    for size in (1000, 3999):
        case, inputs = case_of(graph.format(size))
        assert engine.check(case, PLACE, inputs).verdict == "known"


def test_an_operator_that_never_works_is_one_gap(engine_with):
    engine = engine_with(device("d", "unsupported", extra="gaps = []", min_size=0))
    gap = {"title": "It lacks Neg", "backend": "nnadapter.d", "ops": ["Neg"]}
    assert accepted(engine, 3) == [{"gap": [gap]}]


def test_no_entry_is_written_whose_reproducer_passes(engine_with, monkeypatch):
    engine = engine_with(device("d", "zeros", extra="max_elements = 16", min_size=9))
    too_small = f'<ir_version: 10, opset_import: ["" : 21]> {NEG.format(1)}'
    monkeypatch.setattr(
        "autoscan.accept.acceptor.reproducers", lambda _: [{"reproducer": too_small}]
    )
    with pytest.raises(CannotAccept, match="its reproducer"):
        accepted(engine, 10)


@pytest.mark.parametrize("text", ['a "b" \\d', "it's\n'''", "x\n[[gap]]\ny", "\x00\x7f é😀"])
def test_any_text_survives_the_file(tmp_path, text):
    file = AcceptedFile(tmp_path / "a.toml")
    file.entries.append(Entry.of("gap", {"title": text, "backend": "d"}, file.path))
    file.save()
    assert [entry.rule.title for entry in AcceptedFile(file.path).entries] == [text]


def test_a_wrong_call_writes_nothing(project, capsys):
    Path("results.json").write_text('{"format": 1, "results": []}')
    for words in ([], ["nowhere"], [".", "--only", "Conv"]):
        assert main(["accept", *words]) == 2
    assert "--only Conv selects no failure" in capsys.readouterr().err
    assert not Path("autoscan-accepted.toml").exists()


def test_two_writers_keep_each_others_changes(tmp_path):
    a, b, c = (
        Entry.of("gap", {"title": name, "backend": "d"}, tmp_path / "a.toml") for name in "abc"
    )
    first = AcceptedFile(tmp_path / "a.toml")
    first.entries.append(a)
    first.save()
    second = AcceptedFile(first.path)
    first.entries[:] = [b]
    second.entries.append(c)
    first.save()
    second.save()
    assert AcceptedFile(first.path).entries == [b, c]
    assert list(tmp_path.iterdir()) == [first.path]


def test_a_variant_that_is_invalid_and_refused_is_no_evidence(engine_with):
    engine = engine_with(device("d", "unsupported", extra="gaps = []", min_size=0))
    case, inputs = case_of(
        "g (float[1,1,2,2] x, float[1,5] r) => (float[1,1,1,1] y)"
        "{ y = MaxRoiPool <pooled_shape = [1, 1]> (x, r) }"
    )
    acceptor = Acceptor(engine, AcceptedFile(engine.config.accepted_file))
    acceptor.accept(engine.check(case, PLACE, inputs | {"r": inputs["r"] * 0}))
    assert [entry.rule.title for entry in acceptor.file.entries] == ["It lacks MaxRoiPool"]


def test_two_processes_write_the_file_that_one_does(project, monkeypatch, capsys):
    monkeypatch.setattr(shares, "_FAILURES_PER_JOB", 1)
    claims = 'max_elements = 16\ndtypes = ["float32"]'
    project.makefile(".toml", places=device("d", "zeros", extra=claims, min_size=9))
    tests = [f"op_tests/test_unary.py::Test{op}" for op in ("Neg", "Abs")]
    scan = ["scan", *tests, "--place", PLACE.id, "--scan-shrink-seconds=0", "--scan-examples=12"]
    assert project.run(sys.executable, "-m", "autoscan", *scan).ret == 1
    written = []
    for jobs in "12":
        assert main(["accept", "autoscan-out", "--no-rerun", "--jobs", jobs]) == 0
        written.append((file := Path("autoscan-accepted.toml")).read_text())
        file.unlink()
    assert written[0] == written[1] and '["Neg"]' in written[0] and '["Abs"]' in written[0]
    assert capsys.readouterr().out.count("in 2 processes") == 1


def test_a_long_elementwise_reproducer_is_cropped(engine_with):
    engine = engine_with(device("d", "zeros", extra="max_elements = 5000", min_size=40))
    assert cropped(engine, check(engine, 4000)).inputs["x"].shape == (62,)


@pytest.mark.parametrize(
    "graph",
    [
        "g (float[3,700,50] x) => (float[3,700,50] y) { y = Softmax(x) }",
        "g (float[2,20000] x) => (float[2,5000] y, int64[2,5000] i) <int64[1] k = {5000}>"
        "{ y, i = TopK(x, k) }",
        "g (float[700,90] x, float[90,60] w) => (float[700,60] y) { y = MatMul(x, w) }",
    ],
)
def test_any_large_reproducer_is_cropped(engine_with, graph):
    engine = engine_with(device("d", "last", min_size=40))
    case, inputs = case_of(graph)
    small = cropped(engine, engine.check(case, PLACE, inputs))
    assert small.verdict == "mismatch"
    assert all(value.size <= 512 for value in small.inputs.values())


def test_cropping_keeps_operands_fitting(engine_with):
    engine = engine_with(device("d", "exception"))
    case, inputs = case_of(
        "g (float[1,64,4,4] x, float[4,16,1,1] w) => (float[1,4,4,4] y)"
        "{ y = Conv <group = 4> (x, w) }"
    )
    x, w = cropped(engine, engine.check(case, PLACE, inputs)).inputs.values()
    assert x.shape[1] == 4 * w.shape[1]


def test_accepting_changes_no_choice_of_programs(project):
    project.makefile(".toml", places=device("d", "zeros", extra="max_elements = 64", min_size=9))
    project.makepyfile(
        """
        from autoscan import OperatorTest

        class TestSoftmax(OperatorTest):
            operator = "Softmax"
        """
    )

    def scan(status):
        options = ["--place", PLACE.id, "--scan-keep-going", "--scan-shrink-seconds=0"]
        assert project.runpytest(*options, "--cache-clear").ret == status
        record = results_in(project.path)[PLACE.id]
        return record["programs"], record["matched_programs"], record["covered"]

    before = scan(1)
    project.makefile(".toml", **{"autoscan-accepted": ZEROS})
    assert scan(0) == before


def test_an_item_that_passed_by_luck_is_accepted_on_a_further_seed(project):
    project.makefile(".toml", places=device("d", "zeros", min_size=9))
    project.makepyfile(
        """
        from autoscan import *

        class TestNeg(AutoScanTest):
            op, is_lucky = "Neg", False

            def __init__(self):
                self.enable_testing_on_place(TargetType.NNAdapter)

            def sample_program_configs(self, draw):
                x = TensorConfig(shape=[self.size])
                return ProgramConfig([OpConfig(self.op, ["x"], ["y"])], {}, {"x": x}, ["y"])

            def test(self, pytestconfig):
                self.size = 2 if self.is_lucky and not pytestconfig.getoption("scan_seed") else 9
                self.run_and_statis(max_examples=1)

        class TestAbs(TestNeg):
            op, is_lucky = "Abs", True
        """
    )
    project.runpytest("--place", PLACE.id).assert_outcomes(passed=1, failed=1)
    assert main(["accept", "autoscan-out"]) == 0
    assert project.runpytest("--place", PLACE.id, "--scan-seed=7").ret == 0


def test_an_ignored_attribute_gets_no_limit_on_its_value(engine_with):
    engine = engine_with(device("d", "last", extra="max_elements = 64", form="clip"))

    def clipped(limit):
        case, inputs = case_of(
            "g (float[1,1,1] x, float[1,1,1] w, float[1,1,1] r) => (float[1,1,1,1] y)"
            f"{{ y = RNN <hidden_size = 1, clip = {limit:f}> (x, w, r) }}"
        )
        return engine.check(case, PLACE, inputs)

    acceptor = Acceptor(engine, AcceptedFile(engine.config.accepted_file))
    acceptor.accept(clipped(2))
    assert [clipped(limit).verdict for limit in (0.01, 50)] == ["known", "known"]


def test_an_error_that_escapes_two_conditions_is_held_by_its_message_alone(engine_with):
    engine = engine_with(device("d", "exception", extra="max_elements = 64", min_size=9))
    acceptor = Acceptor(engine, AcceptedFile(engine.config.accepted_file))
    keys = {"title": "-", "backend": "nnadapter.d", "ops": ["Neg"], "kind": "error"}
    for size in (10, 11):
        reproducer = f'<ir_version: 10, opset_import: ["" : 21]> {NEG.format(size)}'
        own = {"id": f"neg-{size}", "when": f"X.shape == ({size},)", "reproducer": reproducer}
        entry = Entry.of("issue", keys | own | {"message": "planted"}, acceptor.file.path)
        acceptor.adopt(entry, Severity.REFUSAL)
    acceptor.accept(check(engine, "4,4"))
    last = acceptor.file.entries[-1].rule
    assert last.when is None and last.message.search("RuntimeError: the planted exception")
