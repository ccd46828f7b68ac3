from dataclasses import replace

import numpy as np
import onnx
import pytest
from support import CASES, case_of

from autoscan import Place
from autoscan.backends.ort import OrtBackend
from autoscan.backends.protocol import BuildOptions
from autoscan.places import load_config
from autoscan.records.checks import Case, ExpectedOps
from autoscan.triage.isolate import isolate

HOST = Place.parse("host-fp32-nchw-t1")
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


def backend_of(tmp_path, table):
    (tmp_path / "places.toml").write_text(f"[nnadapter.gpu]\n{table}")
    return OrtBackend(load_config(tmp_path / "places.toml").tables["nnadapter.gpu"])


CUDA, TENSORRT = (f'provider = "{name}ExecutionProvider"\n' for name in ("CUDA", "Tensorrt"))
NO_TF32 = {"NVIDIA_TF32_OVERRIDE": "0"}


@pytest.mark.parametrize(
    ("table", "precision", "options", "environment"),
    [
        (CUDA, "fp32", {"use_tf32": 0}, {}),
        (CUDA + 'allow = ["tf32"]', "fp32", {}, {}),
        (CUDA + "options = {use_tf32 = 1}", "fp32", {"use_tf32": 1}, {}),
        (TENSORRT, "fp32", {}, NO_TF32),
        (TENSORRT + 'allow = ["tf32"]', "fp32", {}, {}),
        (TENSORRT, "fp16", {"trt_fp16_enable": True}, NO_TF32),
    ],
)
def test_nvidia_providers_are_told_the_precision(tmp_path, table, precision, options, environment):
    backend, place = backend_of(tmp_path, table), Place.parse(f"nnadapter.gpu-{precision}-nchw-t1")
    settings = backend.session_settings(place, BuildOptions())
    assert (settings["provider_options"], settings["environment"]) == (options, environment)
    call = backend.plain_calls(
        case_of(CONV.replace("T[", "float["))[0].model, place, BuildOptions()
    )
    assert all(name in call[0].imports + call[0].build for name in (*options, *environment))


def test_the_newest_versions_load_and_the_next_do_not(engine):
    ir_version, opset = OrtBackend(engine.config.tables["host"]).newest_versions()
    verdicts = []
    for versions in ((ir_version, opset), (ir_version + 1, opset), (ir_version, opset + 1)):
        case, inputs = case_of("g (float[2] x) => (float[2] y) { y = Neg(x) }")
        case.model.ir_version, case.model.opset_import[0].version = versions
        verdicts.append(engine.judge(case, HOST, inputs).verdict)
    assert verdicts == ["match", "unsupported", "unsupported"]


def test_transformers_and_rules_that_fired_are_named(engine):
    case, inputs = case_of(
        "g (float[2,3] x, float[3,2] w, float[2] b) => (float[2,2] y)"
        "{ i = Identity(x) p = MatMul(i, w) s = Add(p, b) y = Relu(s) }"
    )
    fired = engine.check(case, HOST, inputs).evidence.fired
    assert fired == ("EliminateIdentity", "MatMulAddFusion", "GemmActivationFusion")
    listed = OrtBackend(engine.config.tables["host"]).passes_and_rules()
    assert {*fired, "AttentionFusion"} <= set(listed)
    assert "BiasDropoutFusion" not in listed  # it acts only on GPUs


def shipped(name):
    path = CASES.with_name("shipped") / name
    model = onnx.parser.parse_model(path.with_suffix(".onnxtxt").read_text())
    return Case(model), dict(np.load(path.with_suffix(".npz")))


@pytest.mark.parametrize(
    ("name", "culprit"),
    [
        ("attention_broadcast_mask", "AttentionFusion"),
        ("dq_scale_outside_branch", "QDQSelectorActionTransformer"),
    ],
)
def test_the_pass_that_did_the_damage_is_blamed_not_one_that_enabled_it(engine, name, culprit):
    case, inputs = shipped(name)
    assert isolate(engine, engine.judge(case, HOST, inputs)).culprit.name == culprit


DILATED = 'Conv<auto_pad = "SAME_UPPER", dilations = [2, 2]>'
CUBIC = """g (float[1,3,3,2] x, int64[4] sizes) => (float[1,?,?,2] y) {
    t = Transpose<perm = [0, 3, 1, 2]>(x)
    r = Resize<mode = "cubic">(t, , , sizes)
    y = Transpose<perm = [0, 2, 3, 1]>(r)
}"""


def test_a_refusal_that_an_optimisation_causes_is_an_error_with_a_culprit(engine):
    case, inputs = case_of(CUBIC, 17, sizes=[1, 2, 2, 2])
    check = engine.judge(case, HOST, inputs)
    assert check.verdict == "error"
    assert "'Cubic' mode only supports" in check.message
    assert "outermost" in check.message
    assert isolate(engine, check).culprit.name == "TransposeOptimizer"


def test_a_refusal_that_the_plain_build_shares_as_it_runs_is_unsupported(engine):
    graph = CONV.replace("T[", "float[").replace("Conv", DILATED).replace("3,3", "4,4")
    case, inputs = case_of(graph)
    assert engine.check(case, HOST, inputs).verdict == "unsupported"
