import math
from random import Random

import pytest
from hypothesis import assume
from hypothesis import strategies as st

from autoscan import PrecisionType
from autoscan.generate.drawing import draw_again, draw_random, shrink
from autoscan.generate.stream import random_programs
from autoscan.ops import Choices, spec_of
from autoscan.programs.instance import Instance


def numbers(draw):
    return draw(st.lists(st.integers(0, 100), min_size=3, max_size=3))


def test_shrinking_finds_the_smallest_failing_draw():
    best = shrink(numbers, (40, 90, 70), lambda xs: xs[1] >= 17)
    assert best.value == [0, 17, 0]


def test_past_its_budget_shrinking_keeps_the_failure():
    assert shrink(numbers, (40, 90, 70), lambda xs: True, lambda: True).value == [40, 90, 70]


def test_a_test_that_raises_on_smaller_draws_keeps_its_failure():
    def sample(draw):
        return 100 // draw(st.integers(0, 100))

    assert shrink(sample, (50,), lambda _: True).choices == (1,)


def conv(draw, seed):
    return Instance(
        spec_of("Conv").draw_program(draw, PrecisionType.FP32), PrecisionType.FP32, seed
    )


def test_a_strategy_with_few_programs_ends():
    program = draw_random(lambda draw: conv(draw, 0), Random(0)).value

    def sample(draw, seed):
        draw(st.booleans())
        return program

    assert len(list(random_programs(sample, 0))) == 2


def test_bold_draws_take_rare_turns_together_but_never_impossible_ones():
    def sample(draw):
        choices = Choices(draw)
        return choices.chance(0.01) and choices.chance(0.01), choices.chance(0)

    def counts(favour_rare):
        random = Random(0)
        drawn = [draw_random(sample, random, favour_rare=favour_rare).value for _ in range(200)]
        return [sum(column) for column in zip(*drawn, strict=True)]

    assert counts(favour_rare=False) == [0, 0]
    rare, impossible = counts(favour_rare=True)
    assert rare > 10
    assert impossible == 0


def mixed(draw):
    choices = Choices(draw)
    first = choices.integers(3, 0, 9), choices.chance()
    assume(first[0][0] < 9)
    listed = draw(st.lists(st.builds(complex, st.floats(-1, 1)), min_size=1, max_size=3))
    return first, listed, choices.integer(0, 10**6), draw(st.text(max_size=3))


def test_a_draw_repeats_from_its_choices_here_and_under_hypothesis():
    random = Random(0)
    drawn = [each for _ in range(30) if (each := draw_random(mixed, random))]
    assert 20 < len(drawn) < 30
    for each in drawn:
        assert draw_again(mixed, each.choices).value == each.value
        assert shrink(mixed, each.choices, lambda _: True, lambda: True).value == each.value
        assert draw_again(mixed, each.choices[:-1]) is None


def test_a_stored_choice_that_no_longer_fits_becomes_the_simplest():
    def sample(draw):
        choices = Choices(draw)
        return choices.integer(2, 5), choices.chance(0), choices.integer(0, 9)

    assert draw_again(sample, (77, True, 4)).value == (2, False, 4)


def test_a_seed_gives_the_same_choices_with_every_release_of_hypothesis():
    def sample(draw):
        choices = Choices(draw)
        own = choices.integer(0, 99), choices.chance(), choices.integer(0, 2**31)
        return *own, draw(st.integers(0, 1000)), draw(st.integers()), draw(st.floats(0, 2))

    assert draw_random(sample, Random(1)).value == (13, False, 2127877499, 483, 4183701270156, 0.5)


@pytest.mark.parametrize(
    ("strategy", "holds", "edges"),
    [
        (st.integers(-5, 10**9), lambda x: -5 <= x <= 10**9, {-5, 0, 10**9}),
        (st.integers(max_value=-(10**30)), lambda x: x <= -(10**30), {-(10**30)}),
        (st.floats(0, 1, exclude_min=True), lambda x: 0 < x <= 1, {1.0}),
        (st.floats(min_value=1e10, width=64), lambda x: x >= 1e10, {1e10, math.inf}),
        (st.floats(0, 0), lambda x: math.copysign(1, x) == 1, {0.0}),
        (st.text("ab", min_size=1, max_size=2), lambda x: 1 <= len(x) <= 2, {"a", "bb"}),
        (st.binary(max_size=1), lambda x: len(x) <= 1, {b""}),
    ],
)
def test_strategies_keep_their_bounds_and_reach_them(strategy, holds, edges):
    random = Random(0)
    values = [draw_random(lambda draw: draw(strategy), random).value for _ in range(200)]
    assert all(map(holds, values))
    assert edges <= set(values)
