import numpy as np
import onnx
from onnx.parser import parse_model

from autoscan.programs.dataflow import Dataflow
from autoscan.programs.models import to_text

FUNCTIONS = """
<ir_version: 10, opset_import: ["" : 21, "local" : 1]>
g (float[2] x) => (float[2] y) { t = local.Outer(x) y = Abs(t) }
<domain: "local", opset_import: ["" : 21]> Inner (a) => (b) { b = Neg(a) }
<domain: "local", opset_import: ["local" : 1]> Outer (a) => (b) { b = local.Inner(a) }
"""


def keep_nodes(model, kept, trace):
    return Dataflow(model).cut(kept, trace.__getitem__)


def test_a_part_keeps_and_shows_only_the_functions_that_it_calls():
    trace = dict.fromkeys("xty", np.ones(2, np.float32))
    caller, other = (keep_nodes(parse_model(FUNCTIONS), [n], trace)[0] for n in (0, 1))
    assert [function.name for function in caller.functions] == ["Inner", "Outer"]
    assert not other.functions
    assert "b = Neg (a)" in to_text(caller)
    assert parse_model(to_text(caller)).functions == caller.functions


def test_an_empty_sequence_keeps_its_type():
    model = parse_model(
        """<ir_version: 10, opset_import: ["" : 21]> g (int64[1] x) => (int64 n) {
        s = SequenceConstruct(x) e = SequenceErase(s) n = SequenceLength(e) }"""
    )
    part, _ = keep_nodes(model, [1], {"s": [np.ones(1, np.int64)], "e": []})
    element = part.graph.output[0].type.sequence_type.elem_type
    assert element.tensor_type.elem_type == onnx.TensorProto.INT64


def test_an_optional_stays_one():
    model = parse_model(
        """<ir_version: 10, opset_import: ["" : 21]> g (float[1] x) => (bool y) {
        o = Optional(x) y = OptionalHasElement(o) }"""
    )
    for position in (0, 1):
        part, _ = keep_nodes(
            model, [position], dict.fromkeys("xo", np.ones(1, np.float32)) | {"y": np.array(True)}
        )
        onnx.checker.check_model(part, full_check=True)
