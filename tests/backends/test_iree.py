from importlib.util import find_spec

import numpy as np
import pytest
from support import case_of

from autoscan import Place

pytestmark = pytest.mark.skipif(not find_spec("iree"), reason="the iree extra is absent")
PLACE = Place.parse("nnadapter.iree-fp32-nchw-t1")
TWO_RESULTS = """g (float[5,7] x, float[7,3] w, uint8[4] u) => (float[5,3] y, uint8[4] v) {
    y = MatMul(x, w)
    v = BitwiseNot(u)
}"""


@pytest.mark.parametrize("threads", [1, 4])
def test_a_program_matches_on_that_many_workers(engine, threads):
    case, inputs = case_of(TWO_RESULTS)
    check = engine.check(case, Place.parse(f"nnadapter.iree-fp32-nchw-t{threads}"), inputs)
    assert (check.verdict, check.evidence.facts["threads"]) == ("match", threads)
    assert check.outputs[1].dtype == np.uint8


def test_a_missing_operator_is_unsupported(engine):
    case, inputs = case_of("g (float[2] x) => (float[2] y) { y = StringNormalizer(x) }")
    check = engine.check(case, PLACE, inputs)
    assert (check.verdict, check.message) == (
        "unsupported",
        "failed to legalize onnx.StringNormalizer",
    )


def test_an_unknown_flag_is_named(engine_with):
    engine = engine_with("[nnadapter.iree]\noptions = { iree-no-such-flag = 1 }")
    assert "iree-no-such-flag" in engine.pool.why_unavailable(PLACE)
