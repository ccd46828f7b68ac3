from support import case_of

from autoscan import Place
from autoscan.records.checks import Check, Verdict
from autoscan.records.failure_text import describe


def test_a_float16_constant_is_shown_by_its_values():
    graph = "g (float16[2] x) => (float16[2] y) <float16[2] w = {15360, 47104}> { y = Add(x, w) }"
    case, inputs = case_of(graph)
    check = Check(case, Place.parse("x86-fp16-nchw-t1"), inputs, Verdict.ERROR, "no")
    assert "w = [1, -0.5] (a constant)" in describe(check, "tvm").splitlines()
