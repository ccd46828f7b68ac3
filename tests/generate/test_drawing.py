import itertools
import time
from random import Random

from hypothesis import strategies as st

from autoscan import PrecisionType
from autoscan.generate.drawing import draw_random, shrink
from autoscan.generate.features import features_of
from autoscan.generate.novelty import chosen_programs
from autoscan.ops import Choices, spec_of
from autoscan.programs.instance import Instance


def numbers(draw):
    return draw(st.lists(st.integers(0, 100), min_size=3, max_size=3))


def test_shrinking_finds_the_smallest_failing_draw():
    best = shrink(numbers, (40, 90, 70), lambda xs: xs[1] >= 17, time.monotonic() + 600)
    assert best.value == [0, 17, 0]


def test_past_its_deadline_shrinking_keeps_the_failure():
    assert shrink(numbers, (40, 90, 70), lambda xs: True, time.monotonic()).value == [40, 90, 70]


def test_a_test_that_raises_on_smaller_draws_keeps_its_failure():
    def sample(draw):
        return 100 // draw(st.integers(0, 100))

    assert shrink(sample, (50,), lambda _: True, time.monotonic() + 600).choices == (1,)


def conv(draw, seed):
    return Instance(
        spec_of("Conv").draw_program(draw, PrecisionType.FP32), PrecisionType.FP32, seed
    )


def test_chosen_programs_cover_more_features_than_as_many_random_ones():
    chosen = plain = 0
    for seed in range(12):
        programs = itertools.islice(chosen_programs(conv, seed), 8)
        chosen += len(set().union(*(program.features for program in programs)))
        random = Random(seed)
        drawn = [draw_random(lambda draw: conv(draw, 0), random).value for _ in range(8)]
        plain += len(set().union(*map(features_of, drawn)))
    assert chosen > 1.05 * plain


def test_a_strategy_with_few_programs_ends():
    program = draw_random(lambda draw: conv(draw, 0), Random(0)).value

    def sample(draw, seed):
        draw(st.booleans())
        return program

    assert len(list(chosen_programs(sample, 0))) == 2


def test_bold_draws_take_rare_turns_together_but_never_impossible_ones():
    def sample(draw):
        choices = Choices(draw)
        return choices.chance(0.01) and choices.chance(0.01), choices.chance(0)

    def counts(bold):
        random = Random(0)
        drawn = [draw_random(sample, random, bold=bold).value for _ in range(200)]
        return [sum(column) for column in zip(*drawn, strict=True)]

    assert counts(bold=False) == [0, 0]
    rare, impossible = counts(bold=True)
    assert rare > 10
    assert impossible == 0
