"""Programs that share a build must get the verdicts that they get alone."""

import pytest
from support import case_of

from autoscan import Place
from autoscan.engine.core import NEEDS_ITS_BATCH
from autoscan.generate.trials import Trial

PLACE = Place.parse("nnadapter.mine-fp32-nchw-t1")


@pytest.fixture
def checks_with(engine_with):
    def checks(fault, extra="", sizes=(2, 3, 50_000)):
        engine = engine_with(
            '[nnadapter.mine]\nbackend = "planted.batching_backend:Backend"\n'
            f'options = {{fault = "{fault}"}}\n{extra}'
        )
        graph = "g (float[{0}] x) => (float[{0}] y) {{ y = Relu(x) }}"
        cases = [case_of(graph.format(size), x=[1.0] * size) for size in sizes]
        trials = [Trial(case, [inputs]) for case, inputs in cases]
        return [check for (check,) in engine.checks_of_each(trials, PLACE)]

    return checks


def built(checks):
    return [(check.verdict, check.evidence.facts["built"]) for check in checks]


def test_the_first_program_and_a_large_one_are_built_alone(checks_with):
    assert built(checks_with("none")) == [("match", how) for how in ("alone", "batched", "alone")]
    assert built(checks_with("none", "batch_size = 1")) == [("match", "alone")] * 3


def test_a_failure_in_a_batch_is_judged_alone(checks_with):
    assert built(checks_with("always")) == [("mismatch", "alone")] * 3


def test_a_failure_that_needs_its_batch_says_so(checks_with):
    _, batched, _ = checks_with("only_in_a_batch")
    assert batched.verdict == "mismatch" and NEEDS_ITS_BATCH in batched.message


def test_a_result_that_varies_in_a_batch_is_held_to_the_spread_of_the_base(checks_with):
    checks = checks_with("strays_in_a_batch", 'base = "."', sizes=(2, 3))
    assert [check.verdict for check in checks] == ["match", "preexisting"]


def test_a_batch_that_crashes_costs_no_verdict(checks_with):
    assert built(checks_with("crashes")) == [("match", "alone")] * 3
