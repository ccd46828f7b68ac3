from importlib.util import find_spec

import pytest
from support import case_of

from autoscan import Place

pytestmark = pytest.mark.skipif(not find_spec("tract"), reason="the tract extra is absent")
PLACE = Place.parse("nnadapter.tract-fp32-nchw-t1")


@pytest.mark.parametrize(
    "graph",
    [
        "g (float[1,2,6,6] x, float[3,2,3,3] w) => (float[1,3,4,4] y) { y = Conv(x, w) }",
        "g (float[2,3] x) => (int64[2] y) { y = Shape(x) }",  # of its symbolic type
    ],
)
def test_a_program_matches(engine, graph):
    case, inputs = case_of(graph)
    assert engine.check(case, PLACE, inputs).verdict == "match"


def test_a_missing_operator_is_unsupported(engine):
    case, inputs = case_of("g (float[2,2] x) => (float y) { y = Det(x) }")
    check = engine.check(case, PLACE, inputs)
    assert (check.verdict, check.message) == ("unsupported", "Unimplemented(Det)")


def test_an_error_that_says_unsupported_is_no_failure(engine):
    case, inputs = case_of(
        'g (float[3] x) => (float[5] y) <int64[2] p = {1, 1}> { y = Pad<mode="wrap">(x, p) }'
    )
    check = engine.check(case, PLACE, inputs)
    assert (check.verdict, check.message) == ("unsupported", "Unsupported mode wrap")
    assert not check.failed


def test_an_error_begins_with_its_cause(engine):
    case, inputs = case_of(
        "g (float[2,3] x, int64[1] axes) => (float[N,M] y) { y = ReduceSum(x, axes) }", axes=[1]
    )
    check = engine.check(case, PLACE, inputs)
    cause, *_, last = check.message.splitlines()
    assert check.verdict == "error"
    assert "Caused by:" in check.message
    assert last.endswith(cause.removeprefix("TractError: "))
