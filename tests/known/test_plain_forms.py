"""A known issue is seen through branches, and through nodes that change nothing."""

import pytest
from support import case_of

from autoscan import Place

HOST = Place.parse("host-fp32-nchw-t1")
GRAPH = "g (bool c, double[2] x) => (double[2] y) <double low = {-1}, int64[1] one = {1}> { %s }"
IN_A_BRANCH = """y = If(c) <
    then_branch = a () => (double[2] p) { r = Relu(x) p = Clip(r, low) },
    else_branch = b () => (double[2] q) { q = Neg(x) }>"""
PAST_A_DETOUR = "r = Relu(x) e = Expand(r, one) y = Clip(e, low)"


@pytest.mark.parametrize("body", [IN_A_BRANCH, PAST_A_DETOUR])
def test_a_fusion_bug_is_known_in_another_setting(engine, body):
    case, inputs = case_of(GRAPH % body, c=True)
    assert engine.judge(case, HOST, inputs).verdict == "error"
    assert engine.check(case, HOST, inputs).known == ("ort-relu-clip-fusion-type",)


def test_a_wrong_shape_is_known_where_a_branch_makes_an_error_of_it(engine):
    pool = 'MaxPool<auto_pad="SAME_UPPER", dilations=[2], kernel_shape=[2]>(x)'
    case, inputs = case_of(
        f"""g (bool c, float[1,1,4] x) => (float[1,1,4] y) {{ y = If(c) <
        then_branch = a () => (float[1,1,4] p) {{ p = {pool} }},
        else_branch = b () => (float[1,1,4] q) {{ q = {pool} }}> }}""",
        c=True,
    )
    assert engine.judge(case, HOST, inputs).verdict == "error"
    assert engine.check(case, HOST, inputs).known == ("ort-pool-same-dilated",)
