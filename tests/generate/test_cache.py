import itertools
from contextlib import closing

import numpy as np
import pytest
from hypothesis import strategies as st

from autoscan import OpConfig, PrecisionType, ProgramConfig, TensorConfig
from autoscan.findings.checks import Case
from autoscan.generate import cache as recalling
from autoscan.generate.novelty import chosen_programs
from autoscan.oracle import Reference
from autoscan.programs.instance import Instance


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("AUTOSCAN_CACHE", str(tmp_path))
    monkeypatch.delenv("AUTOSCAN_CACHE_MB", raising=False)
    monkeypatch.setattr(recalling, "_WORTH_STORING_SECONDS", 0)


def instance(op, size, seed=0):
    program = ProgramConfig(
        [OpConfig(op, "x", "y")], inputs={"x": TensorConfig([size])}, outputs="y"
    )
    return Instance(program, PrecisionType.FP32, seed)


class Strategy:
    def __init__(self, op="Exp", longest=500):
        self.op, self.longest, self.draws = op, longest, 0

    def __call__(self, draw, seed):
        self.draws += 1
        return instance(self.op, draw(st.integers(1, self.longest)), seed)


def first(count, stream):
    with closing(stream):
        return [(c.instance.seed, c.choices, c.features) for c in itertools.islice(stream, count)]


def recalled(count, strategy):
    return first(count, recalling.recalled_programs(strategy, 7, "a test"))


def test_a_second_run_draws_only_the_programs_that_were_chosen():
    cold, warm = Strategy(), Strategy()
    assert recalled(10, cold) == recalled(10, warm) == first(10, chosen_programs(Strategy(), 7))
    assert (cold.draws >= 30, warm.draws) == (True, 10)


def test_a_longer_run_goes_on_where_the_stored_choice_ends():
    recalled(4, Strategy())
    assert recalled(9, Strategy()) == first(9, chosen_programs(Strategy(), 7))


@pytest.mark.parametrize("change", [{"op": "Tanh"}, {"longest": 900}])
def test_a_strategy_that_changed_is_drawn_anew(change):
    recalled(6, Strategy())
    assert recalled(6, Strategy(**change)) == first(6, chosen_programs(Strategy(**change), 7))


def expectations(program):
    data_sets = [program.data_set(index) for index in range(3)]
    return recalling.expectations_of(Case(program.model()), data_sets)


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
    monkeypatch.setattr(recalling, "_our_code", lambda: "edited")
    monkeypatch.setattr(Reference, "expect", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        expectations(instance("Exp", 40))


def test_a_result_that_is_quicker_made_than_stored_is_made_again(monkeypatch):
    monkeypatch.setattr(recalling, "_WORTH_STORING_SECONDS", 3600)
    assert [recalling.remembered("a number", lambda n=n: n) for n in (1, 2)] == [1, 2]


def test_a_random_result_keeps_its_law():
    for _ in range(2):
        assert expectations(instance("RandomNormalLike", 40))[0].expected[0].law
