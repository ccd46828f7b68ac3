import json
import shutil
import subprocess
import sys

import onnx
import pytest
from support import device, relu_test, results_in

from autoscan.cli import main
from autoscan.folders import suites_folder


def place(name):
    return f"nnadapter.{name}-fp32-nchw-t1"


def run(project, places, *arguments, **test):
    project.makefile(".toml", places=places)
    project.makepyfile(test_relu=relu_test(**test))
    result = project.runpytest_inprocess(*arguments)
    return result, results_in(project.path)


def test_a_correct_backend_passes_and_is_recorded(project):
    result, records = run(project, device("good"), "--scan-examples=4", "--junitxml=junit.xml")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["operator*nnadapter.good-fp32-nchw-t1", "Relu*ok"])
    wanted = {
        "test": "test_relu.py::TestRelu::test",
        "status": "passed",
        "ops": ["Relu"],
        "programs": 4,
        "checks": {"match": 12},
        "failures": [],
    }
    assert wanted.items() <= records[place("good")].items()
    assert f"test[{place('good')}]" in (project.path / "junit.xml").read_text()


@pytest.mark.parametrize(("fault", "verdict"), [("last", "mismatch"), ("abort", "crash")])
def test_a_wrong_backend_fails_with_a_shrunk_program_that_replays(project, capsys, fault, verdict):
    result, records = run(project, device("bad", fault, min_size=5) + device("good"))
    result.assert_outcomes(failed=1, passed=1)
    result.stdout.fnmatch_lines(
        [f"{verdict} on {place('bad')}*", "*y = Relu (x)", "Replay: autoscan replay *"]
    )
    assert len(result.stdout.lines) < 45
    folder = project.path / "autoscan-out" / records[place("bad")]["failures"][0]
    facts = json.loads((folder / "failure.json").read_text())
    assert (facts["format"], facts["place"], facts["verdict"]) == (1, place("bad"), verdict)
    onnx.checker.check_model(folder / "model.onnx")
    x = onnx.numpy_helper.to_array(onnx.load_tensor(folder / "test_data_set_0" / "input_0.pb"))
    assert x.size in (5, 6)
    assert set(x.ravel()) <= {0, 1}
    assert main(["replay", str(folder)]) == 1
    assert f"{verdict} on" in capsys.readouterr().out
    assert "autoscan" not in (folder / "repro.py").read_text().replace(str(project.path), "")
    assert subprocess.run([sys.executable, folder / "repro.py"], capture_output=True).returncode
    assert main(["replay", str(folder), "--place", "nnadapter.good"]) == 0


@pytest.mark.parametrize("ci", ["", "true"])
def test_a_failure_is_printed_once(project, monkeypatch, ci):
    monkeypatch.setenv("CI", ci)
    result, _ = run(project, device("bad", "last"), "--junitxml=junit.xml")
    assert result.stdout.str().count("Replay: autoscan replay") == 1
    assert "y = Relu (x)" in (project.path / "junit.xml").read_text()


def test_shrinking_gives_up_on_a_program_that_is_far_slower(project, monkeypatch):
    monkeypatch.setattr("autoscan.triage.pipeline.PATIENCE_SECONDS", 0.2)
    slow = device("bad", "slower", extra="timeout = 500", min_size=2)
    _, records = run(project, slow, "--scan-shrink-seconds=3")
    assert (project.path / "hanging.pid").exists()
    assert records[place("bad")]["checks"].keys() <= {"match", "mismatch"}
    assert records[place("bad")]["seconds"] < 500


def test_a_failure_that_does_not_repeat_is_flaky(project):
    result, _ = run(project, device("bad", "once"))
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["Flaky:*"])


def test_a_rerun_tries_the_earlier_failure_first(project):
    places = device("bad", "last", min_size=300)
    _, first = run(project, places, "--scan-examples=100")
    assert first[place("bad")]["programs"] > 1
    _, second = run(project, places, "--scan-examples=1", "--lf")
    assert (second[place("bad")]["status"], second[place("bad")]["programs"]) == ("failed", 1)


def test_keep_going_reports_each_distinct_failure(project):
    op = 'OpConfig(draw(st.sampled_from(["Relu", "Abs"])), ["x"], ["y"])'
    _, records = run(project, device("bad", "last"), "--scan-keep-going", op=op)
    assert len(records[place("bad")]["failures"]) == 2


def test_keep_duplicates_saves_each_failing_check_and_shrinks_one(project):
    _, records = run(project, device("bad", "last"), "--scan-keep-duplicates", "--scan-examples=4")
    folders = [project.path / "autoscan-out" / path for path in records[place("bad")]["failures"]]
    facts = [json.loads((folder / "failure.json").read_text()) for folder in folders]
    assert len(folders) > records[place("bad")]["checks"]["mismatch"] > 1
    assert [each["shrunk"] for each in facts] == [True] + [False] * (len(folders) - 1)
    assert main(["replay", str(folders[-1])]) == 1


def test_what_cannot_run_is_skipped_with_its_reason(project):
    declare = (
        "self.enable_testing_on_place(TargetType.NNAdapter, ['fp32', 'fp64']);"
        "self.enable_devices_on_nnadapter(['absent', 'refuses', 'broken'])"
    )
    places = device("refuses", "unsupported") + '[nnadapter.broken]\nonnx_backend = "nowhere"'
    result, records = run(project, places, declare=declare)
    result.assert_outcomes(skipped=6)
    assert "no [nnadapter.absent] table" in records[place("absent")]["reason"]
    assert "the planted refusal" in records[place("refuses")]["reason"]
    assert "does not list fp64" in records["nnadapter.refuses-fp64-nchw-t1"]["reason"]
    result, records = run(project, places, "--scan-require-places", declare=declare)
    result.assert_outcomes(skipped=5, failed=1)
    assert "cannot import nowhere" in records[place("broken")]["reason"]


def test_require_places_fails_when_nothing_matched(project):
    result, _ = run(project, device("refuses", "unsupported"), "--scan-require-places")
    assert result.ret == 1
    result.stdout.fnmatch_lines(["*nothing matched*"])


def test_a_refusal_outside_the_listed_gaps_is_lost_coverage(project):
    places = device("lists", "unsupported", 'gaps = ["Relu"]') + device(
        "lost", "unsupported", 'gaps = ["Abs"]'
    )
    result, records = run(project, places)
    assert [records[place(name)]["status"] for name in ("lists", "lost")] == ["skipped", "failed"]
    result.stdout.fnmatch_lines(["lost coverage (unsupported) on*"])


@pytest.mark.parametrize(
    "more",
    [
        "    def is_program_valid(self, program, config): return False",
        "    def test(self): pass",
    ],
    ids=["all invalid", "never run"],
)
def test_an_item_that_compared_nothing_fails(project, more):
    result, records = run(project, device("good"), more=more)
    result.assert_outcomes(failed=1)
    assert "Nothing was compared" in records[place("good")]["reason"]


def test_a_reason_excuses_its_own_kind_of_failure_alone(project):
    more = """
    def add_ignore_pass_case(self):
        teller = lambda program, config: config.precision() == PrecisionType.FP32
        self.add_ignore_check_case(teller, IgnoreReasons.ACCURACY_ERROR, "it is off")
"""
    places = device("wrong", "shape") + device("raises", "exception") + device("good")
    _, records = run(project, places, more=more)
    statuses = {name: records[place(name)]["status"] for name in ("wrong", "raises", "good")}
    assert statuses == {"wrong": "xfailed", "raises": "failed", "good": "passed"}
    result, _ = run(project, places, "--scan-no-known", "-k", "wrong", more=more)
    result.assert_outcomes(failed=1)


def test_an_option_beats_max_examples_which_beats_the_default(project):
    more = "    def test(self): self.run_and_statis(max_examples=3, min_success_num=25)"
    for arguments, programs in (([], 3), (["--scan-examples=2"], 2), (["--scan-profile=ci"], 25)):
        _, records = run(project, device("good"), *arguments, more=more)
        assert (records[place("good")]["programs"], records[place("good")]["status"]) == (
            programs,
            "passed",
        )


def test_a_tests_own_tolerances_replace_the_bound(project):
    more = "    def sample_predictor_configs(self): return [], None, (0, 0.01)"
    run(project, device("off", "off"), more=more)[0].assert_outcomes(passed=1)
    run(project, device("off", "off"))[0].assert_outcomes(failed=1)


@pytest.mark.parametrize(("op_list", "status"), [("Relu", "passed"), ("Conv", "failed")])
def test_op_list_must_remain_after_optimisation(project, op_list, status):
    more = f"    def sample_predictor_configs(self): return [], ['{op_list}'], None"
    declare = "self.enable_testing_on_place(TargetType.Host)"
    _, records = run(project, "", "--scan-shrink-seconds=0", declare=declare, more=more)
    assert records["host-fp32-nchw-t1"]["status"] == status


@pytest.mark.parametrize(
    ("op", "message"),
    [
        ('OpConfig("Rellu", ["x"], ["y"])', "no operator 'Rellu'. Did you mean 'Relu'?"),
        (
            'OpConfig("Elu", ["x"], ["y"], {"alfa": 1})',
            "no attribute 'alfa'. Did you mean 'alpha'?",
        ),
        ('OpConfig("Relu", ["z"], ["y"])', "Relu reads 'z', which is no input"),
        ('OpConfig("Relu", {"x": ["x"]}, ["y"])', "no operand 'x'. Did you mean 'X'?"),
        ('OpConfig("Relu", ["x"], ["z"])', "Nothing writes the output 'y'"),
    ],
)
def test_a_wrong_program_gets_one_message_with_the_tests_name(project, op, message):
    result, records = run(project, device("good"), op=op)
    assert message in records[place("good")]["reason"]
    assert "TestRelu" in records[place("good")]["reason"]
    result.stdout.no_fnmatch_line("*autoscan/*.py:*")


def test_xdist_gives_the_same_results(project):
    places = device("good") + device("bad", "last", min_size=5) + device("also")
    _, alone = run(project, places, "-p", "no:cacheprovider", "--scan-seed=7")
    shutil.rmtree(project.path / "autoscan-out")
    project.runpytest_subprocess("-n2", "--scan-seed=7").assert_outcomes(passed=2, failed=1)
    shared = results_in(project.path)
    for record in (*alone.values(), *shared.values()):
        del record["seconds"]
    assert shared == alone


def test_an_operator_that_is_listed_and_always_refused_fails(project):
    project.makepyfile(test_relu=relu_test())
    listed = 'operators = ["Relu"]'
    tables = device("never", "unsupported", listed) + device(
        "some", "unsupported", listed, min_size=9
    )
    project.makefile(".toml", places=tables)
    run = project.runpytest("--scan-profile=smoke")
    run.assert_outcomes(passed=1, failed=1)
    run.stdout.fnmatch_lines(["*nnadapter.never? lists Relu under `operators`, and refused all*"])


FIRST_SHAPE = """
import numpy as np

class Prepared:
    shape = None

    def run(self, inputs):
        y = np.add(*inputs)
        self.shape = y.shape if self.shape is None else self.shape
        return [np.resize(y, self.shape)]

def prepare(model):
    if len(model.graph.input) != 2:
        raise NotImplementedError
    return Prepared()
"""


def test_the_suites_catch_a_device_that_keeps_its_first_shape(project):
    project.makepyfile(first_shape=FIRST_SHAPE)
    config = project.makefile(".toml", places='[nnadapter.mine]\nonnx_backend = "first_shape"')
    test = f"{suites_folder()}/op_tests/test_dynamic_shapes.py::TestDynamicAdd"
    words = ("--place", "nnadapter.mine", f"--scan-config={config}", "--scan-shrink-seconds=0")
    run = project.runpytest(test, *words, "-p", "no:cacheprovider")
    run.assert_outcomes(failed=1)
    run.stdout.fnmatch_lines(["*has shape*"])
