import pytest
from support import case_of

from autoscan import Place


@pytest.mark.parametrize("target", ["x86", "arm"])
def test_a_write_past_a_tensor_fails_the_program_that_made_it(engine, target):
    # TVM's scan sets the first element before it looks at the length.
    graph = (
        "g (float[n] x) => (float[n] y) <int32 axis = {0}> { y = CumSum<exclusive = 1>(x, axis) }"
    )
    place = Place.parse(f"{target}-fp32-nchw-t1")
    case, inputs = case_of(graph, x=[1, 2])
    check = engine.judge(case, place, {"x": inputs["x"][:0]})
    assert (check.verdict, "wrote past the end" in check.message) == ("crash", True)
    assert engine.judge(case, place, inputs).verdict == "match"
