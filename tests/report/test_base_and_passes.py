"""The summary of a run that had a base build, fired passes, or a table that was asked for."""

from dataclasses import replace

import pytest
from report_support import X86, item, write_run
from support import case_of, device, relu_test

from autoscan import Place
from autoscan.backends.protocol import Evidence
from autoscan.cli import main
from autoscan.engine.result import Result
from autoscan.records.checks import Check, Verdict
from autoscan.report import terminal

PLACE = Place.parse(X86)


def check(verdict, body="y = Abs(x)", base=None, **more):
    case, inputs = case_of(f"g (float[2] x) => (float[2] y) {{ {body} }}")
    own = Check(case, PLACE, inputs, Verdict(verdict), **more)
    return replace(own, base=base and replace(own, verdict=Verdict(base)))


def result_of(*checks, name="test", **more):
    result = Result(name, PLACE, **more)
    for each in checks:
        result.add_program([each])
    return result


@pytest.mark.parametrize("verdict", ["preexisting", "undecided"])
def test_what_the_base_explains_is_no_failure(verdict):
    explained = check(verdict, base="mismatch", symptom="value")
    assert result_of(explained).conclusion() == ("xfailed", verdict)
    assert result_of(explained, check("match")).conclusion() == ("passed", "")


def test_outcomes_against_the_base_are_listed_by_cause(tmp_path):
    def wrong(body, **more):
        return check("preexisting", body, "mismatch", symptom="value", **more)

    def refused(op, size):
        message = f"ValueError: {op} cannot take {size} elements"
        return check("preexisting", f"y = {op}(x)", "error", message=message)

    results = [
        result_of(wrong("y = Abs(x)"), wrong("a = Neg(x) y = Abs(a)"), name="a"),
        result_of(wrong("y = Abs(x)"), refused("Sin", 2), refused("Cos", 30), name="b"),
        result_of(wrong("y = Exp(x)", known=("exp-1",)), known_titles={"exp-1": "Exp is off"}),
        result_of(check("match", "y = Tan(x)", "crash"), name="c"),
        result_of(check("undecided", "y = Erf(x)", "match", symptom="value"), name="d"),
    ]
    lines = terminal.failures([each.record() for each in results], tmp_path)
    assert [" ".join(line.split()) for line in lines if line] == [
        "Preexisting in the base, by cause (3):",
        "wrong x86 3 checks Abs gives wrong values",
        "wrong x86 1 check exp-1: Exp is off",
        "refusal x86 2 checks Each of Cos, Sin fails: ValueError: Cos cannot take 30 elements",
        "Fixed since the base, by cause (1):",
        "crash x86 1 check Tan crashes the process",
        "Undecided, since the base's own results vary, by cause (1):",
        "wrong x86 1 check Erf gives wrong values",
    ]


def test_one_error_is_one_cause_whenever_it_is_raised(tmp_path):
    source = f"/src/{'long/' * 50}tensor.h:12 T* Tensor::Data() const Tensor type mismatch."
    leads = ["Exception during initialization:", "Non-zero status code. Status Message:"]
    messages = (f"Fail: [ONNXRuntimeError] : 1 : FAIL : {lead} {source}" for lead in leads)
    result = result_of(*(check("preexisting", base="error", message=each) for each in messages))
    (row,) = terminal.failures([result.record()], tmp_path)[2:]
    assert row.endswith("2 checks  Abs fails: Tensor type mismatch.")


def test_the_summary_names_the_passes_that_seldom_or_never_fired():
    checks = [
        check("match", evidence=Evidence(fired=("Fuse", "Fold")[: 1 + (n < 2)])) for n in range(6)
    ]
    lines = terminal.totals([result_of(*checks, passes=["Fuse", "Fold", "Tile"]).record()])
    assert lines[1:] == [
        "Passes and rules of x86: 2 of 3 fired",
        "  Fewer than 5 times: Fold (2)",
        "  Never: Tile",
    ]


def test_features_count_against_all_of_the_operators():
    result = result_of(features_wanted={*"abcd"}, features_covered={"a"}, features_failed={*"ab"})
    own = result.record()
    assert (own.covered, own.failed_features, own.not_covered) == (["a"], ["b"], [*"bcd"])
    assert "Features on x86: 1 of 4 matched, 1 failed, 2 not tried" in terminal.totals([own])


def test_a_named_table_that_compares_nothing_fails_the_run(project):
    project.makefile(".toml", places=device("good") + device("idle", "unsupported"))
    project.makepyfile(test_relu=relu_test())
    words = ["--scan-examples=1", "--place=nnadapter.good"]
    run = project.runpytest_inprocess(*words, "--place=nnadapter.idle")
    assert (run.ret, run.parseoutcomes()) == (1, {"passed": 1, "skipped": 1})
    run.stdout.fnmatch_lines(["*--place names nnadapter.idle, and nothing was compared there*"])
    assert main(["report", "autoscan-out"]) == 1
    assert project.runpytest_inprocess(*words).ret == 0


def test_a_named_table_may_compare_nothing_in_one_shard(report, tmp_path):
    idle = item("Abs", "unsupported", required=True)
    one = write_run(tmp_path / "1", idle, shard=[1, 2])
    two = write_run(tmp_path / "2", item("Neg", required=True, compared_checks=3), shard=[2, 2])
    assert report(one, two).status == 0
