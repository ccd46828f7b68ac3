"""Our own exceptions fail the run. An invalid program is disputed."""

import numpy as np
import pytest
from oracle_support import expect, floats, model_of, normal

from autoscan.oracle import Reference, bounds, reference
from autoscan.oracle.corrections import basics


def broken(error):
    def fail(*_):
        raise error("planted")

    return fail


@pytest.mark.parametrize("error", [ValueError, IndexError, KeyError, TypeError])
def test_an_exception_in_a_correction_is_raised(error, monkeypatch):
    monkeypatch.setattr(basics, "by_rows", broken(error))
    inputs = {"x": floats(1, 2)}
    for evaluate in (Reference.expect, Reference.trace):
        with pytest.raises(Exception, match=r"bug in autoscan.*Softmax.*planted"):
            evaluate(Reference(model_of("y = Softmax(x)", inputs)), inputs)


def test_an_exception_in_a_bound_is_raised(monkeypatch):
    monkeypatch.setitem(bounds.RULES, "Exp", broken(ValueError))
    with pytest.raises(Exception, match=r"bug in autoscan.*Exp.*planted"):
        expect("y = Exp(x)", x=floats(1))


def test_an_exception_outside_any_node_is_raised(monkeypatch):
    monkeypatch.setattr(reference, "_stored", broken(KeyError))
    with pytest.raises(KeyError, match="planted"):
        expect("y = Exp(x)", x=floats(1))


@pytest.mark.parametrize(
    ("body", "inputs", "reason"),
    [
        ("y = Add(x, w)", {"x": normal(2), "w": normal(3)}, "failed on Add"),
        ("y = Conv(x, w)", {"x": normal(1, 2, 4), "w": normal(1, 3, 2)}, "failed on Conv"),
        ("y = Softmax<axis=4>(x)", {"x": normal(2)}, "failed on Softmax"),
        ("y = Reshape(x, s)", {"x": normal(2), "s": np.array([5])}, "failed on Reshape"),
        ("y = NoSuchOperator(x)", {"x": normal(2)}, "NoSuchOperator"),
        ("y = Neg(later) later = Neg(x)", {"x": normal(2)}, "'later' is read before"),
    ],
)
def test_an_invalid_program_is_disputed(body, inputs, reason):
    assert reason in expect(body, **inputs).disputed
