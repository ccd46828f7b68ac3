from dataclasses import replace

import pytest
from support import case_of

from autoscan import Place
from autoscan.findings.checks import ExpectedOps

TYPES = {
    "fp32": "float", "fp16": "float16", "bf16": "bfloat16", "fp64": "double", "int8": "int8",
    "uint8": "uint8", "int16": "int16", "int32": "int32", "int64": "int64", "bool": "bool",
}  # fmt: skip
CONV = "g (T[1,2,4,4] x, T[2,2,2,2] w) => (T[1,2,3,3] y) { y = Conv(x, w) }"


@pytest.mark.parametrize("precision", TYPES)
def test_each_precision_is_in_the_evidence(engine, precision):
    graph = "g (T[2,3] x) => (T[3,2] y) { y = Transpose(x) }".replace("T[", f"{TYPES[precision]}[")
    case, inputs = case_of(graph)
    place = Place.parse(f"host-{precision}-nchw-t4")
    check = engine.check(case, place, inputs)
    assert check.verdict == "match"
    assert (check.evidence.facts["dtypes"], check.evidence.facts["threads"]) == (
        [place.precision.dtype_name],
        4,
    )


def test_float16_between_inserted_casts_is_a_fallback(engine):
    case, inputs = case_of(CONV.replace("T[", "float16["))
    check = engine.check(case, Place.parse("host-fp16-nchw-t1"), inputs)
    assert (check.verdict, check.failed) == ("fallback", False)
    assert "ran in float32" in check.message


def test_a_missing_kernel_is_unsupported(engine):
    case, inputs = case_of(CONV.replace("T[", "bfloat16["), opset=22)
    check = engine.check(case, Place.parse("host-bf16-nchw-t1"), inputs)
    assert (check.verdict, check.failed) == ("unsupported", False)


def test_a_provider_that_leaves_the_work_to_the_cpu_is_a_fallback(engine_with):
    # The standard build has this provider, which takes no ordinary operator.
    engine = engine_with('[nnadapter.idle]\nprovider = "AzureExecutionProvider"')
    case, inputs = case_of(CONV.replace("T[", "float["))
    check = engine.check(case, Place.parse("nnadapter.idle-fp32-nchw-t1"), inputs)
    assert check.verdict == "fallback"
    assert "Conv ran on the CPU" in check.message


def test_a_provider_that_is_not_built_in_is_unavailable(engine):
    reason = engine.pool.why_unavailable(Place.parse("nnadapter.nvidia_tensorrt-fp32-nchw-t1"))
    assert "no TensorrtExecutionProvider" in reason


# What ONNX Runtime does with OpenVINO's provider, which the standard build lacks.
COMPILING = """
from autoscan.backends import ort

class Backend(ort.OrtBackend):
    def __init__(self, table):
        super().__init__(table)
        real = ort.open_session

        def open_session(*arguments, save_to="", **settings):
            if save_to:
                raise RuntimeError("Unable to serialize model as it contains compiled nodes.")
            return real(*arguments, **settings)

        ort.open_session, ort.LocalSession._nodes_on_cpu = open_session, lambda *_: ""
"""


def test_a_provider_that_compiles_nodes_runs_float16(engine_with, tmp_path):
    (tmp_path / "compiling.py").write_text(COMPILING)
    engine = engine_with(
        '[nnadapter.ep]\nbackend = "compiling:Backend"\nprovider = "AzureExecutionProvider"\n'
        'precisions = ["fp16"]'
    )
    case, inputs = case_of(CONV.replace("T[", "float16["))
    for each in (case, replace(case, expected_ops=ExpectedOps(("Conv",)))):
        assert (
            engine.check(each, Place.parse("nnadapter.ep-fp16-nchw-t1"), inputs).verdict == "match"
        )
