"""An exception in our own code is never a verdict, and no check is dropped in silence."""

from dataclasses import replace

import pytest
from support import case_of, device

from autoscan import Place
from autoscan.backends.protocol import BuildOptions
from autoscan.engine.result import Result
from autoscan.generate.trials import Trial
from autoscan.records.checks import Check, ExpectedOps, Verdict

HOST = Place.parse("host-fp32-nchw-t1")
RELU = "g (float[4] x) => (float[4] y) { y = Relu(x) }"


@pytest.fixture
def plant(engine):
    """Runs a line of Python in the worker of host, where `ort` is our adapter."""
    yield lambda line: engine.pool.request(
        HOST, "call", exec, f"from autoscan.backends import ort\n{line}", {}
    )
    engine.pool.restart(HOST)


def test_a_slip_of_an_adapter_fails_the_run(engine, plant):
    plant("ort.types_in = None")
    case, inputs = case_of(RELU.replace("4", "41"))
    with pytest.raises(Exception, match=r"A bug in autoscan.*TypeError"):
        engine.check(case, HOST, inputs)
    with pytest.raises(Exception, match=r"A bug in autoscan.*TypeError"):
        list(engine.checks_of_each([Trial(case, [inputs])], HOST))


def test_a_slip_in_the_build_without_the_passes_does_not_drop_that_check(engine, plant):
    plant("ort.pass_settings = lambda options: 1 / 0 if options.without_passes else {}")
    case, inputs = case_of(RELU)
    expected = ExpectedOps(("Relu",), due_to_passes=True)
    case = replace(case, options=BuildOptions(passes=("ConvBNFusion",)), expected_ops=expected)
    with pytest.raises(Exception, match=r"A bug in autoscan.*ZeroDivisionError"):
        engine.check(case, HOST, inputs)


def test_passes_prove_nothing_on_a_backend_that_does_not_report_its_operators(engine_with):
    engine, place = engine_with(device("mine")), Place.parse("nnadapter.mine-fp32-nchw-t1")
    case, inputs = case_of(RELU)
    for expected in (None, ExpectedOps(("Relu",), due_to_passes=True)):
        asked = replace(case, options=BuildOptions(passes=("no_such_pass",)), expected_ops=expected)
        check = engine.check(asked, place, inputs)
        assert check.verdict == "fallback"
        assert "no_such_pass" in check.message


@pytest.mark.parametrize(("disputed", "status"), [(3, "passed"), (199, "failed")])
def test_one_match_among_many_disputed_programs_is_no_pass(disputed, status):
    case, inputs = case_of(RELU)
    result = Result("test", HOST)
    for verdict in [Verdict.MATCH] + [Verdict.DISPUTED] * disputed:
        result.add_program([Check(case, HOST, inputs, verdict)])
    assert result.conclusion()[0] == status
