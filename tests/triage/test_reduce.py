import pytest
from support import case_of, device

from autoscan import Place
from autoscan.programs.models import operators_in
from autoscan.triage.reduce import Steps
from autoscan.triage.reduce_nodes import fewest_nodes
from autoscan.triage.signature import fails_alike

CHAIN = """g (float[4,5] x) => (float[4,5] y) {
    a = Neg(x) b = Tanh(a) c = Abs(b) d = Sin(c) e = Add(d, a) f = Cos(e) y = Mul(f, x) }"""
PLACE = Place.parse("nnadapter.faulty-fp32-nchw-t1")


@pytest.mark.parametrize("fault", ["last", "exception"])
def test_of_two_faulty_nodes_the_earlier_is_kept(engine_with, fault):
    engine = engine_with(device("faulty", fault, op="Abs Cos"))
    case, inputs = case_of(CHAIN)
    whole = engine.check(case, PLACE, inputs)
    small = fewest_nodes(engine, whole, Steps(100))
    assert operators_in(small.case.model) == ["Abs"]
    assert fails_alike(small, whole)
    assert (small.inputs["b"] == case.reference.trace(inputs)["b"]).all()
    assert fewest_nodes(engine, whole, Steps(0)) is whole
