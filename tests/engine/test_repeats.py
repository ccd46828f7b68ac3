"""Races, kept state and overwritten inputs fail, and their folders fail again."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import case_of, device

from autoscan import Place
from autoscan.generate.trials import Trial
from autoscan.records.folders import load_failure
from autoscan.triage.artifacts import file_failure
from autoscan.triage.pipeline import Budget, triage

RELU = "g (float[4] x) => (float[4] y) { y = Relu(x) }"
ONE, FOUR = (Place.parse(f"nnadapter.mine-fp32-nchw-t{count}") for count in (1, 4))


@pytest.fixture
def engine_for(engine_with):
    table = '[nnadapter.mine]\nbackend = "planted.stateful_backend:Backend"\noptions.fault = '
    return lambda fault: engine_with(f'{table}"{fault}"')


def trial(*rows, graph=RELU):
    return Trial(case_of(graph)[0], [{"x": np.array(row, np.float32)} for row in rows])


def filed_and_replayed(engine, check):
    assert check.failed
    finding = triage(engine, check, Budget(nodes=100, values=100))
    failure = file_failure(engine, finding, Path("out"))
    assert not finding.flaky
    saved = load_failure(failure.folder)
    engine.pool.restart(check.place)
    assert engine.check(saved.case, saved.place, saved.inputs).verdict is check.verdict
    return failure


@pytest.mark.parametrize(
    ("fault", "place", "words"),
    [
        ("overwrites", ONE, "overwrote its input x"),
        ("stale", ONE, "after a run on other inputs"),
        ("second", ONE, "on run 2"),
        ("second_crash", ONE, "on run 2"),
        ("race", FOUR, "on run 20"),
    ],
)
def test_one_check_shows_it(engine_for, fault, place, words):
    engine = engine_for(fault)
    case, inputs = case_of(RELU, x=[-1, 2, 3, 4])
    failure = filed_and_replayed(engine, engine.check(case, place, inputs))
    assert words in failure.text
    assert failure.facts.varies == (fault != "overwrites")


def test_a_crash_on_the_decoy_counts_against_nobody(engine_for):
    engine, fussy = engine_for("fussy"), trial([1, 2, 3, 4])
    assert engine.check(fussy.case, ONE, fussy.data_sets[0]).verdict == "match"
    results = engine.checks_of_each([fussy, trial([4, 4, 0, 0])], ONE)
    assert [check.verdict for checks in results for check in checks] == ["match"] * 2


def test_a_scan_repeats_its_runs_on_several_threads(engine_for):
    (checks,) = engine_for("second").checks_of_each([trial([1, 2, 3, 4], [4, 3, 2, 1])], FOUR)
    assert "on run 2" in checks[0].varies


def test_a_folder_holds_the_earlier_run_that_it_needs(engine_for):
    engine = engine_for("poisoned")
    rows = [1, 2, 3, 4], [5, 6, 7, 8], [99, 0, 0, 0], [4, 3, 2, 1]
    (checks,) = engine.checks_of_each([trial(*rows)], ONE)
    failure = filed_and_replayed(engine, checks[-1])
    assert "only after an earlier run" in failure.text
    ((model, inputs),) = load_failure(failure.folder).case.earlier
    assert (model, inputs["x"][0]) == (None, 99)


def test_the_search_for_fewer_earlier_runs_is_bounded(engine_for, monkeypatch):
    monkeypatch.setattr("autoscan.triage.confirm._STEPS_FOR_FEWER_RUNS", 0)
    engine = engine_for("poisoned")
    rows = [1, 2, 3, 4], [5, 6, 7, 8], [99, 0, 0, 0], [4, 3, 2, 1]
    (checks,) = engine.checks_of_each([trial(*rows)], ONE)
    failure = filed_and_replayed(engine, checks[-1])
    assert len(load_failure(failure.folder).case.earlier) >= 3


def test_a_folder_holds_the_other_program_that_it_needs(engine_for):
    engine = engine_for("other_program")
    square = trial([[1, 2], [3, 4]], graph=RELU.replace("4", "2,2"))
    *_, checks = engine.checks_of_each([square, trial([1, 2, 3, 4])], ONE)
    failure = filed_and_replayed(engine, checks[-1])
    assert [path.parent.name for path in failure.folder.glob("earlier_runs/*/model.onnx")] == ["0"]
    assert not json.loads((failure.folder / "failure.json").read_text())["flaky"]


def test_a_crash_after_a_known_overrun_is_tried_in_a_new_process(engine_with):
    Path("known.toml").write_text(
        'format = 1\n[[issue]]\nid = "overrun"\ntitle = "-"\nbackend = "nnadapter.mine"\n'
        'ops = ["Relu"]\nkind = "mismatch"\nsymptoms = ["shape"]\n'
        f"""reproducer = '<ir_version: 10, opset_import: ["" : 21]> {RELU}'"""
    )
    engine = engine_with(f'known_issues = ["known.toml"]\n{device("mine", "overrun")}')
    rows = trial([1, 2, 3, 4], [5, 6, 7, 8])
    (checks,) = engine.checks_of_each([rows], ONE)
    assert [check.verdict for check in checks] == ["known", "known"]
