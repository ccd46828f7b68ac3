"""ONNX Runtime's own operators: the reference agrees with it, and sees a planted fault."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from support import case_of

from autoscan.backends.ort_session import open_session, run_session
from autoscan.oracle import Reference, arbitrate, compare
from autoscan.oracle.contrib.bodies import _BODIES

RNG = np.random.default_rng(0)


def f(*shape, scale=1.0):
    return (scale * RNG.standard_normal(shape)).astype(np.float32)


def u8(*shape, high=256):
    return RNG.integers(0, high, shape, np.uint8)


def i8(*shape):
    return RNG.integers(-64, 64, shape, np.int8)  # larger ones saturate on CPUs without VNNI


def i32(*values):
    return np.array(values, np.int32)


def q(scale, zero=None):
    return np.array(scale, np.float32), np.array(120 if zero is None else zero, np.uint8)


def case(op, *inputs, outputs="y", **attributes):
    return pytest.param(op, inputs, outputs.split(","), attributes, id=op)


X, W, G = f(2, 3, 16), f(16, 48, scale=0.25), f(16)
MASK, IDS = i32([1, 1, 1], [1, 1, 0]), i32([4, 0, 2], [1, 3, 3])
TURNS = np.cos(angles := f(12, 8, scale=3)), np.sin(angles)
NARROW_TURNS = [cache[:, :4].copy() for cache in TURNS]
QKV, PAST = (f(2, 3, 64), f(2, 3, 32), f(2, 3, 32)), (f(2, 2, 5, 16), f(2, 2, 5, 16))
ONE, NO_PAST = [x[:, :1].copy() for x in QKV], (None, None)
GQA = {"outputs": "y,k,v", "num_heads": 4, "kv_num_heads": 2}
NO_KEYS, SHARED = [f(1, 0, 32)] * 2, [cache[:1] for cache in PAST]
NBITS = {"K": 48, "N": 5, "block_size": 16}
SCALE, IMAGE = np.array(0.02, np.float32), u8(2, 3, 6, 6)
TABLES = f(5, 16), f(4, 16), f(2, 16), G, f(16)
CASES = [
    case("GroupQueryAttention", QKV[0][:1], *NO_KEYS, *SHARED, i32(4), np.int32(5), **GQA),
    case("GroupQueryAttention", ONE[0], *[f(2, 0, 32)] * 2, *PAST, i32(4, 4), np.int32(5), **GQA),
    case(
        "GroupQueryAttention",
        *(QKV[0][:1], *NO_KEYS, *SHARED, i32(4), np.int32(5), *TURNS),
        do_rotary=1,
        **GQA,
    ),
    case("Gelu", X),
    case("BiasGelu", X, G),
    case("FastGelu", X),
    case("FastGelu", X, G),
    case("QuickGelu", X),
    case("QuickGelu", X, alpha=1.0),
    case("FusedConv", f(1, 2, 5, 5), f(3, 2, 3, 3), f(3), f(1, 3, 3, 3), activation="Relu"),
    case(
        "FusedConv", f(1, 2, 5, 5), f(3, 2, 3, 3), activation="Clip", activation_params=[0.0, 6.0]
    ),
    case(
        "FusedConv",
        f(1, 2, 5),
        f(2, 1, 3),
        activation="HardSigmoid",
        activation_params=[0.1, 0.4],
        group=2,
        pads=[1, 0],
    ),
    case(
        "FusedGemm", f(3, 4), f(5, 4), f(5), activation="LeakyRelu", activation_alpha=0.3, transB=1
    ),
    case("FusedMatMul", f(2, 4, 3), f(2, 5, 4), alpha=0.3, transA=1, transB=1),
    case("FusedMatMul", f(3, 2, 4), f(5, 2, 4), transBatchA=1, transBatchB=1, transB=1),
    case("TransposeMatMul", f(4, 3), f(4, 5), transA=1),
    case("SimplifiedLayerNormalization", X, G, axis=-1, epsilon=0.1),
    case("LayerNormalization", X, G, f(16), axis=-1, epsilon=0.1),
    case("SkipLayerNormalization", X, f(3, 16), G, f(16), f(16), outputs="y,,,sum", epsilon=0.1),
    case("SkipLayerNormalization", X, f(2, 3, 16), G),
    case("SkipSimplifiedLayerNormalization", X, f(2, 3, 16), G, f(16), outputs="y,,,sum"),
    case("EmbedLayerNormalization", IDS, MASK, *TABLES, MASK, outputs="y,lengths,sum"),
    case(
        "EmbedLayerNormalization",
        IDS,
        None,
        *TABLES[:2],
        None,
        G,
        G,
        None,
        i32([3, 1, 0]),
        outputs="y,lengths",
    ),
    case(
        "QEmbedLayerNormalization",
        IDS,
        MASK,
        *(u8(*t.shape) for t in TABLES),
        MASK,
        *[SCALE] * 5,
        *[q(1)[1]] * 5,
        outputs="y,lengths",
    ),
    case("Attention", X, W, f(48), MASK, num_heads=2),
    case("Attention", X, W, f(48), i32(3, 2), None, f(1, 2, 3, 3), num_heads=2, scale=0.2),
    case("Attention", X, W, f(48), i32(3, 3, 0, 1), num_heads=2, mask_filter_value=-2.0),
    case("Attention", X, W, f(48), num_heads=2, qkv_hidden_sizes=[12, 12, 24]),
    case(
        "Attention",
        X,
        W,
        f(48),
        None,
        f(2, 2, 2, 4, 8),
        outputs="y,present",
        num_heads=2,
        unidirectional=1,
    ),
    case(
        "QAttention", u8(2, 3, 16), i8(16, 48), f(48), SCALE, SCALE / 4, MASK, q(1)[1], num_heads=2
    ),
    case("MultiHeadAttention", X, f(2, 4, 16), f(2, 4, 8), f(40), i32(4, 2), num_heads=2),
    case("MultiHeadAttention", X, f(2, 2, 4, 8), f(2, 2, 4, 8), num_heads=2),
    case(
        "MultiHeadAttention",
        X,
        X,
        -X,
        None,
        None,
        f(2, 1, 3, 7),
        f(2, 2, 4, 8),
        f(2, 2, 4, 8),
        outputs="y,k,v",
        num_heads=2,
        unidirectional=1,
    ),
    case("GroupQueryAttention", *QKV, *NO_PAST, i32(2, 1), i32(3), **GQA),
    case("GroupQueryAttention", *ONE, *PAST, i32(5, 3), i32(6), *TURNS, do_rotary=1, **GQA),
    case(
        "GroupQueryAttention",
        *ONE,
        *PAST,
        i32(5, 5),
        i32(6),
        local_window_size=2,
        softcap=1.5,
        **GQA,
    ),
    case(
        "GroupQueryAttention",
        f(2, 3, 128),
        None,
        None,
        *NO_PAST,
        i32(2, 2),
        i32(3),
        *TURNS,
        do_rotary=1,
        rotary_interleaved=1,
        smooth_softmax=1,
        **GQA,
    ),
    case(
        "GroupQueryAttention",
        *ONE,
        *PAST,
        i32(5, 5),
        i32(6),
        *TURNS,
        np.array([[7], [2]]),
        f(1, 4, 1, 6),
        f(4),
        do_rotary=1,
        **GQA,
    ),
    case("GroupQueryAttention", *(x[:1] for x in (*QKV, *PAST)), i32(7), i32(8), **GQA),
    case("GroupQueryAttention", *QKV, *PAST, i32(7, 5), i32(8), *[None] * 9, i32(3, 2), **GQA),
    case(
        "GroupQueryAttention",
        *ONE,
        *PAST,
        i32(12, 10),
        i32(13),
        local_window_size=4,
        sliding_window_cache=1,
        **GQA,
    ),
    case("RotaryEmbedding", QKV[1], np.array([2]), *TURNS),
    case("RotaryEmbedding", f(2, 2, 3, 16), IDS.astype(np.int64), *TURNS, interleaved=1),
    case(
        "RotaryEmbedding",
        QKV[1],
        IDS.astype(np.int64),
        *NARROW_TURNS,
        num_heads=2,
        rotary_embedding_dim=8,
    ),
    case("MatMulNBits", f(2, 3, 48), u8(5, 3, 8), f(15), **NBITS),
    case("MatMulNBits", f(3, 40), u8(5, 3, 8), f(5, 3), u8(5, 2), None, f(5), **NBITS | {"K": 40}),
    case("MatMulNBits", f(3, 48), u8(5, 3, 8), f(5, 3), 8 + f(5, 3), **NBITS),
    case("MatMulNBits", f(3, 48), u8(5, 3, 16), f(5, 3), u8(5, 3), bits=8, **NBITS),
    case("MatMulNBits", f(3, 48), u8(5, 3, 8), f(5, 3), accuracy_level=4, **NBITS),
    case("GatherBlockQuantized", u8(5, 16), IDS, f(5, 2), u8(5, 1), block_size=16),
    case("GatherBlockQuantized", u8(4, 16), IDS, f(4, 2), block_size=16),  # one is out of range
    case("GatherBlockQuantized", f(5, 8).astype(ml_dtypes.float8_e5m2), IDS, f(1, 1), block_size=0),
    case("GatherBlockQuantized", u8(5, 32), IDS, f(5, 2), block_size=16, bits=8),
    case(
        "GatherBlockQuantized",
        (i8(32, 5) // 8).astype(ml_dtypes.int4),
        IDS,
        f(2, 5),
        block_size=16,
        quantize_axis=0,
    ),
    case("MatMulIntegerToFloat", u8(2, 3, 16), i8(16, 5), SCALE, f(5), q(1)[1], i8(5), f(5)),
    case("DynamicQuantizeMatMul", X, i8(16, 5), SCALE, i8(), f(5)),
    case("QuantizeLinear", X, *q(0.03)),
    case("DequantizeLinear", IMAGE, f(3), u8(3), axis=1),
    case("QLinearAdd", u8(256, 1), *q(0.03), u8(1, 256), *q(0.011, 7), *q(0.04)),
    case("QLinearMul", u8(256, 1), *q(0.03), u8(1, 256), *q(0.011, 7), *q(0.09)),
    case("QLinearSigmoid", IMAGE, *q(0.03), *q(1 / 256, 0)),
    case("QLinearLeakyRelu", IMAGE, *q(0.03), *q(0.021, 50), alpha=0.2),
    case("QLinearSoftmax", IMAGE, *q(0.03), *q(1 / 256, 0), opset=13, axis=1),
    case("QLinearSoftmax", IMAGE, *q(0.03), *q(1 / 256, 0), opset=11, axis=2),
    case("QLinearAveragePool", IMAGE, *q(0.03), *q(0.021), kernel_shape=[2, 3], pads=[1] * 4),
    case("QLinearGlobalAveragePool", IMAGE, *q(0.03), *q(0.011), channels_last=1),
    case("QLinearConcat", *q(0.04), IMAGE, *q(0.03), IMAGE, *q(0.011, 3), axis=1),
    case("QLinearWhere", IMAGE > 99, IMAGE, *q(0.03), 255 - IMAGE, *q(0.011, 3), *q(0.04)),
    case(
        "QLinearConv",
        IMAGE,
        *q(0.03),
        i8(4, 6, 2, 2),
        SCALE,
        np.zeros((), np.int8),
        *q(0.3),
        channels_last=1,
    ),
    case("NhwcMaxPool", IMAGE, kernel_shape=[2, 2]),
    case(
        "QGemm",
        u8(3, 16),
        *q(0.03),
        i8(5, 16),
        abs(f(5)) / 50,
        i8(5),
        i32(*range(0, 5000, 999))[:5],
        *q(0.3),
        transB=1,
    ),
    case("QGemm", u8(16, 3), *q(0.03), i8(16, 5), SCALE, i8(), i32(900), transA=1, alpha=0.5),
]


def model_of(op, inputs, outputs, attributes):
    names = ["" if value is None else f"x{index}" for index, value in enumerate(inputs)]
    domain = "" if op in ("LayerNormalization", "SimplifiedLayerNormalization") else "com.microsoft"
    graph = helper.make_graph(
        [helper.make_node(op, names, outputs, domain=domain, **attributes)],
        "one",
        [],
        [onnx.ValueInfoProto(name=name) for name in outputs if name],
        [
            numpy_helper.from_array(np.asarray(x), n)
            for n, x in zip(names, inputs, strict=True)
            if n
        ],
    )
    opsets = [helper.make_opsetid("", 14), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


@pytest.mark.parametrize(("op", "inputs", "outputs", "attributes"), CASES)
def test_onnx_runtime_matches_and_a_slight_fault_does_not(op, inputs, outputs, attributes):
    model = model_of(op, inputs, outputs, attributes)
    actual = run_session(open_session(model.SerializeToString(), 1, optimize=False), {})
    expectation = Reference(model).expect({})
    comparison = compare(expectation, actual)
    assert comparison.verdict == "match", comparison.reason or comparison.difference.message
    assert comparison.compared > 3 * comparison.masked
    for index, y in enumerate(actual):
        factor = 1.05 if attributes.get("accuracy_level") else 1.001
        wrong = y * np.float32(factor) if y.dtype.kind == "f" else y ^ 2
        assert compare(expectation, [*actual[:index], wrong, *actual[index + 1 :]]).difference


def test_every_operator_has_a_case():
    tested = {each.id for each in CASES}
    assert tested == {name.removeprefix("com.microsoft.") for name in _BODIES}


def test_a_variant_that_the_reference_lacks_is_named():
    model = model_of("Attention", (X, W, f(48)), ["y"], {"num_heads": 2, "do_rotary": 1})
    reason = "there is no reference for com.microsoft.Attention with do_rotary"
    assert Reference(model).expect({}).disputed == reason


def test_a_mask_filter_beyond_float16_leaves_a_fully_masked_row_finite():
    case, inputs = case_of(
        "g (float16[1,2,1] x, int32[1,2] m) => (float16[1,2,1] y) { y = com.microsoft."
        "MultiHeadAttention<num_heads=1, unidirectional=1, mask_filter_value=-1e30>"
        "(x, x, x, , m) }",
        opset='21, "com.microsoft" : 1',
        x=[1, 2],
        m=[0, 1],
    )
    assert case.expect(inputs).outputs[0].ravel().tolist() == [1, 2]


def verdict_on_onnx_runtime(op, *inputs, outputs="y", **attributes):
    model = model_of(op, inputs, outputs.split(","), attributes)
    actual = run_session(open_session(model.SerializeToString(), 1, optimize=False), {})
    expectation = Reference(model).expect({})
    return arbitrate(expectation, actual, compare(expectation, actual), None)


def test_what_no_text_settles_is_not_blamed_on_onnx_runtime():
    keys = f(2, 5, 16)
    crossed = verdict_on_onnx_runtime(
        "MultiHeadAttention", X, keys, keys, num_heads=2, unidirectional=1
    )
    operands = *QKV, *NO_PAST, i32(2, 2), np.int32(3)
    no_window = verdict_on_onnx_runtime(
        "GroupQueryAttention", *operands, local_window_size=0, **GQA
    )
    for comparison in (crossed, no_window):
        assert comparison.verdict == "disputed"
        assert "no text says" in comparison.reason


@pytest.mark.parametrize("op", ["LayerNormalization", "SimplifiedLayerNormalization"])
@pytest.mark.parametrize("types", [("f2", "f4"), ("f4", "f2")])
def test_onnx_runtimes_own_layer_norms_give_the_type_of_their_scale(op, types):
    model = model_of(op, (X.astype(types[0]), G.astype(types[1])), ["y"], {})
    expectation = Reference(model).expect({})
    assert expectation.outputs[0].dtype == types[1]
    same = model_of(op, (X.astype(types[0]), G.astype(types[0])), ["y"], {})
    np.testing.assert_allclose(
        expectation.outputs[0], Reference(same).expect({}).outputs[0], 3e-3, 1e-4
    )


def test_int8_accuracy_allows_for_roundings_that_all_go_one_way():
    a = np.tile(np.float32([127, *[10.45] * 31]), (1, 8))
    weights, scales = np.full((2, 8, 16), 0xCC, np.uint8), np.ones(16, np.float32)
    attributes = {"K": 256, "N": 2, "block_size": 32, "accuracy_level": 4}
    model = model_of("MatMulNBits", (a, weights, scales), ["y"], attributes)
    expectation = Reference(model).expect({})
    rounded = np.full((1, 2), 4 * np.rint(a).sum(), np.float32)
    assert compare(expectation, [rounded]).verdict == "match"
    assert compare(expectation, [rounded * np.float32(0.97)]).verdict == "mismatch"


def test_int8_accuracy_may_scale_a_code_and_its_zero_point_apart():
    weights = np.tile(np.uint8([0x88, 0x99]), 8).repeat(16).reshape(16, 1, 16)
    attributes = {"K": 1, "N": 16, "block_size": 32, "accuracy_level": 4}
    found = verdict_on_onnx_runtime("MatMulNBits", f(9, 1), weights, f(16, 1), **attributes)
    assert found.verdict == "match"
