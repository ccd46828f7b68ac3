import sys
from importlib.util import find_spec

import pytest
from support import case_of

from autoscan import Place
from autoscan.triage.isolate import attempt

pytestmark = pytest.mark.skipif(not find_spec("openvino"), reason="the openvino extra is absent")
PLACE = Place.parse("nnadapter.intel_openvino-fp32-nchw-t1")


def test_a_convolution_matches_in_float32(engine):
    case, inputs = case_of(
        "g (float[1,8,6,6] x, float[8,8,3,3] w) => (float[1,8,4,4] y) { y = Conv(x, w) }"
    )
    check = engine.check(case, PLACE, inputs)
    assert check.verdict == "match"
    assert check.evidence.facts == {"kernels": ["Convolution"], "dtypes": ["f32"], "threads": 1}


def test_a_missing_operator_is_unsupported(engine):
    case, inputs = case_of(
        "g (float[2] x) => (string[2] y) { s = Cast<to=8>(x) y = StringConcat(s, s) }"
    )
    assert engine.check(case, PLACE, inputs).verdict == "unsupported"


def test_an_error_that_says_unsupported_is_no_failure(engine):
    case, inputs = case_of(
        'g (float[2] x) => (float[3] y) <int64[2] p = {1, 0}> { y = Pad<mode="wrap">(x, p) }'
    )
    check = engine.check(case, PLACE, inputs)
    assert (check.verdict, check.message) == ("unsupported", "Unsupported padding mode: [wrap]")
    assert not check.failed


def test_an_error_begins_with_its_cause(engine):
    case, inputs = case_of(
        "g (float[2,2] x, float[1,2] s) => (uint8[2,2] y)"
        "{ y = QuantizeLinear<axis = 0, block_size = 2>(x, s) }",
        s=[[1, 1]],
    )
    assert "Requested output shape" in engine.check(case, PLACE, inputs).message.splitlines()[0]


def test_activations_are_not_quantised(engine):
    """Only a CPU with VNNI would show it in a result, so this asks the compiled model."""

    def group_size(table, model):
        from autoscan.backends.openvino import OpenVinoBackend

        compiled = OpenVinoBackend(table).build(model, PLACE, 1)
        return compiled.get_property("DYNAMIC_QUANTIZATION_GROUP_SIZE")

    case, _ = case_of("g (float[4,4] x) => (float[4,4] y) { y = MatMul(x, x) }")
    table = engine.config.tables[PLACE.table]
    assert engine.pool.request(PLACE, "call", group_size, table, case.model) == 0


def test_the_telemetry_package_is_never_loaded(engine):
    def loaded():
        return {name for name, module in sys.modules.items() if module and "openvino" in name}

    modules = engine.pool.request(PLACE, "call", loaded)
    assert "openvino" in modules
    assert not [name for name in modules if "telemetry" in name]


@pytest.mark.parametrize(
    ("name", "number"), [("int4", 22), ("uint4", 21), ("float8e4m3fn", 17), ("float8e5m2", 19)]
)
def test_types_that_numpy_lacks_go_in_and_come_out(engine, name, number):
    case, inputs = case_of(
        f"g ({name}[3,3] a, float[3] b) => (float[3,3] y, {name}[3] z)"
        f"{{ y = Cast<to=1>(a) z = Cast<to={number}>(b) }}",
        b=[1, 6, 3],
    )
    assert engine.check(case, PLACE, inputs).verdict == "match"


def test_strings_go_in_and_come_out(engine):
    case, inputs = case_of(
        "g (string[2] x) => (string[4] y) { y = Concat<axis=0>(x, x) }", x=["a", "çé"]
    )
    assert engine.check(case, PLACE, inputs).verdict == "match"


def test_a_type_that_it_lacks_is_unsupported(engine):
    case, inputs = case_of("g (float8e4m3fnuz[2] x) => (float[2] y) { y = Cast<to=1>(x) }")
    assert engine.check(case, PLACE, inputs).verdict == "unsupported"


def test_the_plain_call_fails_where_the_adapter_does(engine):
    case, inputs = case_of("g (float[3] x) => (float[3] y) { y = Neg(x) }", x=[1, 2, 3])
    wrong = engine.judge(case.held_to([inputs["x"]]), PLACE, inputs)
    request = case.model.SerializeToString(), PLACE, case.options
    (call,) = engine.pool.request(PLACE, "plain_calls", *request)
    assert attempt(engine.pool, wrong, call).check.outputs[0].tolist() == [-1, -2, -3]
