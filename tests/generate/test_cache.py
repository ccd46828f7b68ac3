import numpy as np
import pytest

from autoscan import OpConfig, PrecisionType, ProgramConfig, TensorConfig
from autoscan.generate import cache as recalling
from autoscan.oracle import Reference
from autoscan.programs.instance import Instance
from autoscan.records.checks import Case


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("AUTOSCAN_CACHE", str(tmp_path))
    monkeypatch.delenv("AUTOSCAN_CACHE_MB", raising=False)
    monkeypatch.setattr(recalling, "_WORTH_STORING_SECONDS", 0)
    monkeypatch.setattr(recalling, "_SMALLEST_STORED", 0)


def instance(op, size, seed=0):
    program = ProgramConfig(
        [OpConfig(op, "x", "y")], inputs={"x": TensorConfig([size])}, outputs="y"
    )
    return Instance(program, PrecisionType.FP32, seed)


def expectations(program):
    data_sets = [program.data_set(index) for index in range(3)]
    return [recalling.expectation_of(Case(program.model()), inputs) for inputs in data_sets]


@pytest.mark.parametrize("op", ["Exp", "Neg"])
def test_stored_results_are_the_references_own(op, monkeypatch):
    cold = expectations(instance(op, 40))
    monkeypatch.setattr(Reference, "expect", lambda *_: pytest.fail("computed again"))
    for stored, computed in zip(expectations(instance(op, 40)), cold, strict=True):
        for column in ("outputs", "bounds", "masks"):
            np.testing.assert_array_equal(getattr(stored, column), getattr(computed, column))
        assert stored.infer()[0].allows((40,))


def test_other_data_or_other_code_gets_other_results(monkeypatch):
    (before,) = expectations(instance("Exp", 40))[0].outputs
    assert (expectations(instance("Exp", 40, seed=1))[0].outputs[0] != before).all()
    monkeypatch.setattr(recalling, "our_code", lambda: "edited")
    monkeypatch.setattr(Reference, "expect", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        expectations(instance("Exp", 40))


def test_a_result_that_is_quicker_made_than_stored_is_made_again(monkeypatch):
    monkeypatch.setattr(recalling, "_WORTH_STORING_SECONDS", 3600)
    assert [recalling.remembered("a number", lambda n=n: n) for n in (1, 2)] == [1, 2]


def test_a_random_result_keeps_its_law():
    for _ in range(2):
        assert expectations(instance("RandomNormalLike", 40))[0].expected[0].law
