"""A sum is judged by its own terms: any usual order passes, and a few percent do not."""

import pickle

import numpy as np
import pytest
from oracle_support import expect, model_of, normal

from autoscan.oracle import Reference, compare
from autoscan.oracle.bounds import orders, unfolding
from autoscan.oracle.walk import Walk
from autoscan.programs.dataflow import Dataflow

COUNT = 1024


def uniform(*shape, low=0.0, high=1.0, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(low, high, shape)


def one_by_one(terms):
    return terms.cumsum(-1, terms.dtype)[..., -1]


ORDERS = {
    "forwards": one_by_one,
    "backwards": lambda t: one_by_one(t[..., ::-1]),
    "pairwise": lambda t: t.sum(-1),
    "blocks": lambda t: one_by_one(one_by_one(t.reshape(*t.shape[:-1], 4, -1))),
    **{
        f"{n} lanes": lambda t, n=n: one_by_one(
            one_by_one(t.reshape(*t.shape[:-1], -1, n).swapaxes(-1, -2))
        )
        for n in (2, 4, 16)
    },
}
NEAR_HALF, STEP = uniform(64, COUNT, low=0.4, high=0.6), np.repeat([-1.0, 1.0], COUNT // 2)
DATA = {
    "step": (NEAR_HALF, STEP),
    "alternating": (NEAR_HALF, np.tile([1.0, -1.0], COUNT // 2)),
    "sorted": (np.sort(normal(64, COUNT)), np.ones(COUNT)),
    "repeated": (uniform(64, 1).repeat(COUNT, 1), np.full(COUNT, 0.3)),
    "two values": (np.where(NEAR_HALF > 0.5, 0.11, 0.73) * uniform(64, 1), np.ones(COUNT)),
    "nearly equal": (uniform(64, 1) + NEAR_HALF * 1e-5, np.ones(COUNT)),
    "one large term": (np.hstack([np.ones((64, 1)), NEAR_HALF[:, 1:] * 1e-7]), np.ones(COUNT)),
}


def operands(name, dtype=np.float32):
    return [each.astype(dtype) for each in DATA[name]]


@pytest.mark.parametrize("most_terms", [orders._MOST_TERMS, 8 * COUNT], ids=["small", "large"])
@pytest.mark.parametrize("data", DATA)
def test_any_usual_order_matches_and_a_slight_fault_does_not(data, most_terms, monkeypatch):
    monkeypatch.setattr(orders, "_MOST_TERMS", most_terms)
    a, b = operands(data)
    product = expect("y = MatMul(a, b)", a=a, b=b)
    total = expect("y = ReduceSum<axes=[1], keepdims=0>(t)", opset=11, t=a * b)
    for expectation in (product, total):
        for name, added in ORDERS.items():
            assert compare(expectation, [added(a * b)]).verdict == "match", name
        off = one_by_one(a * b) * np.float32(1.001 if most_terms > a.size else 1.01)
        assert compare(expectation, [off]).verdict == "mismatch"


@pytest.mark.parametrize(
    ("body", "a_shape", "b_shape"),
    [
        ("y = Gemm<transB=1>(a, b)", (64, COUNT), (1, COUNT)),
        ("y = Conv(a, b)", (64, 32, 32), (1, 32, 32)),
        ("y = ConvTranspose(a, b)", (64, COUNT, 1), (COUNT, 1, 1)),
        ('y = Einsum<equation="...jk,jk">(a, b)', (64, 32, 32), (32, 32)),
        ("m = MatMul(a, b) n = Neg(m) y = Neg(n)", (64, COUNT), (COUNT,)),
    ],
)
def test_a_step_filter_matches_in_every_kind_of_product(body, a_shape, b_shape):
    a, b = operands("step")
    inputs = {"a": a.reshape(a_shape), "b": b.reshape(b_shape)}
    model = model_of(body, inputs)
    walk = Walk(flow := Dataflow(model), inputs)
    for position in flow.order:
        walk.step(position)
        walk.release(position)
    stored = pickle.loads(pickle.dumps(Reference(model).expect(inputs)))
    for expectation in (stored, walk.expectation("y")):
        y = one_by_one(a * b).reshape(expectation.outputs[0].shape)
        assert (np.abs(y - expectation.outputs[0]) > expectation.bounds[0]).any()
        assert compare(expectation, [y]).verdict == "match"
        assert compare(expectation, [y * np.float32(1.001)]).verdict == "mismatch"


@pytest.mark.parametrize(
    ("body", "a_shape", "b_shape"),
    [
        ("MatMul(a, b)", (2, 1, 3, 9), (4, 9, 5)),
        ("MatMul(a, b)", (9,), (4, 9, 5)),
        ("Gemm<transA=1, transB=1>(a, b)", (9, 3), (4, 9)),
        ("Conv<group=2, pads=[1,0,2,1], strides=[2,1]>(a, b)", (2, 4, 5, 6), (6, 2, 3, 2)),
        ("ConvTranspose<group=2, strides=[2], dilations=[2]>(a, b)", (2, 8, 5), (8, 3, 3)),
        ('Einsum<equation="i...jj,...kj->k...i">(a, b)', (2, 3, 9, 9), (4, 1, 2, 9)),
        ('Einsum<equation="ji,jk,j">(a, b, a2)', (9, 2), (9, 3)),
    ],
)
def test_the_unfolded_terms_add_up_to_the_result(body, a_shape, b_shape, monkeypatch):
    seen = []
    for name in ("of_matrices", "of_convolution", "of_einsum"):
        real = getattr(unfolding, name)
        monkeypatch.setattr(unfolding, name, lambda *a, f=real: seen.append(f(*a)) or seen[-1])
    inputs = {"a": normal(*a_shape), "b": normal(*b_shape), "a2": normal(9)}
    (y,) = expect(f"y = {body}", **inputs).at_second_look.outputs
    np.testing.assert_allclose(np.multiply(*seen[0]).sum(-1).reshape(y.shape), y, 1e-6)


def test_repeated_terms_may_have_been_scaled_first():
    a, scale = np.ones((64, COUNT), np.float32), uniform(64).astype(np.float32)
    expectation = expect("m = MatMul(a, b) y = Mul(m, s)", a=a, b=a[0], s=scale)
    assert compare(expectation, [one_by_one(a * scale[:, None])]).verdict == "match"


@pytest.mark.parametrize("size", [1, 16, 64])
@pytest.mark.parametrize("factor", [0.97, 1.03])
def test_500_positive_products_in_fp16_may_not_be_3_percent_off(size, factor):
    a, b = (uniform(size, 500, seed=seed).astype(np.float16) for seed in (1, 2))
    expectation = expect("y = MatMul(a, b)", a=a, b=b.T)
    assert compare(expectation, [one_by_one(a[:, None] * b)]).verdict == "match"
    assert compare(expectation, [expectation.outputs[0] * np.float16(factor)]).verdict == "mismatch"
