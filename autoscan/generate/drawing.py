"""Drawing and shrinking with Hypothesis.

`@given` runs each example as it is drawn, and mixes in constants from whichever modules are
imported. We draw many programs to compile few, and must repeat exactly, so we drive its
generator and shrinker directly.
"""

import contextlib
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any, Generic, TypeVar

import hypothesis
from hypothesis.control import BuildContext
from hypothesis.errors import StopTest, UnsatisfiedAssumption
from hypothesis.internal.conjecture.data import ConjectureData, Status
from hypothesis.internal.conjecture.engine import ConjectureRunner, RunIsComplete
from hypothesis.internal.conjecture.providers import HypothesisProvider
from hypothesis.internal.conjecture.shrinker import StopShrinking
from hypothesis.internal.escalation import InterestingOrigin

from autoscan.ops.choices import Draw

T = TypeVar("T")
ChoiceSequence = tuple[Any, ...]
_UNIFORM_SPAN, _FEW_OPTIONS = 1024, 8
_BOLD_CHANCE, _REDRAWN_SHARE = 0.35, 0.3


class Unwanted(UnsatisfiedAssumption):
    """Our own rejection of a whole draw, which the test's strategy accepted."""


class _RepeatableProvider(HypothesisProvider):
    def _maybe_draw_constant(self, choice_type: Any, constraints: Any, *, p: float = 0.05) -> None:
        return None

    def draw_integer(
        self, min_value: int | None = None, max_value: int | None = None, **options: Any
    ) -> int:
        # Hypothesis favours small numbers, which would starve the later options of a choice.
        if (
            self._random is not None
            and min_value is not None
            and max_value is not None
            and max_value - min_value <= _UNIFORM_SPAN
            and not options.get("weights")
        ):
            return self._random.randint(min_value, max_value)
        return super().draw_integer(min_value, max_value, **options)


class _BoldProvider(_RepeatableProvider):
    """Rare turns become common, so that they meet: an empty tensor that is a constant, say."""

    def draw_boolean(self, p: float = 0.5) -> bool:
        return super().draw_boolean(max(p, _BOLD_CHANCE) if p else p)


class _SmallProvider(_RepeatableProvider):
    """Sizes that are drawn apart, and then assumed to be equal, mostly meet at small numbers."""

    def draw_integer(
        self, min_value: int | None = None, max_value: int | None = None, **options: Any
    ) -> int:
        if self._random is not None and min_value is not None and max_value is not None:
            span = max_value - min_value
            if span > _FEW_OPTIONS:
                return min(min_value - 1 + int((span + 2) ** self._random.random()), max_value)
        return super().draw_integer(min_value, max_value, **options)


@dataclass(frozen=True)
class Drawn(Generic[T]):
    value: T
    choices: ChoiceSequence
    nodes: tuple[Any, ...]  # each choice with the range that it was made from


def draw_random(
    sample: Callable[[Draw], T], random: Random, *, bold: bool = False
) -> Drawn[T] | None:
    """None if the draw was rejected, by `assume` or a filter."""
    provider = _BoldProvider if bold else _RepeatableProvider
    return _run(sample, ConjectureData(random=random, provider=provider))


def draw_small(sample: Callable[[Draw], T], random: Random) -> Drawn[T] | None:
    return _run(sample, ConjectureData(random=random, provider=_SmallProvider))


def draw_near(sample: Callable[[Draw], T], random: Random, nodes: Sequence[Any]) -> Drawn[T] | None:
    """The draw that had these nodes, with some of its choices made anew."""
    provider = ConjectureData(random=random, provider=_RepeatableProvider).provider
    prefix = [
        getattr(provider, f"draw_{node.type}")(**node.constraints)
        if not node.was_forced and random.random() < _REDRAWN_SHARE
        else node.value
        for node in nodes
    ]
    return _run(sample, ConjectureData(random=random, provider=_RepeatableProvider, prefix=prefix))


def draw_again(sample: Callable[[Draw], T], choices: ChoiceSequence) -> Drawn[T] | None:
    return _run(sample, ConjectureData.for_choices(choices, provider=_RepeatableProvider))


def _run(sample: Callable[[Draw], T], data: ConjectureData) -> Drawn[T] | None:
    try:
        with BuildContext(data, wrapped_test=sample):
            return Drawn(sample(data.draw), data.choices, data.nodes)
    except (StopTest, UnsatisfiedAssumption):
        return None


def shrink(
    sample: Callable[[Draw], T],
    choices: ChoiceSequence,
    still_fails: Callable[[T], bool],
    deadline: float,
) -> Drawn[T] | None:
    """The simplest draw that still fails by `deadline` (monotonic); None if `choices` doesn't."""
    origin = InterestingOrigin.from_exception(AssertionError())

    def test(data: ConjectureData) -> None:
        try:
            with BuildContext(data, wrapped_test=sample):
                value = sample(data.draw)
        except Exception:  # `assume`, or a fault of the test, which must not cost us the failure
            data.mark_invalid()
        # Only after drawing: Hypothesis takes a run that ends early for a flaky strategy.
        if runner.interesting_test_cases and time.monotonic() > deadline:
            raise RunIsComplete
        if still_fails(value):
            data.mark_interesting(origin)

    def fails(result: Any) -> bool:
        return bool(result.status == Status.INTERESTING)

    settings = hypothesis.settings(
        database=None,
        deadline=None,
        backend="hypothesis",
        phases=[hypothesis.Phase.shrink],
        verbosity=hypothesis.Verbosity.quiet,
    )
    runner = ConjectureRunner(test, settings=settings, random=Random(0), ignore_limits=True)
    with contextlib.suppress(RunIsComplete):
        first: Any = runner.cached_test_function(choices)
        if fails(first):
            # The full shrinker opens with a slow search for other branches, which would use up
            # a short budget before anything got smaller.
            greedy = runner.new_shrinker(first, fails)
            with contextlib.suppress(StopShrinking):
                greedy.greedy_shrink()
            runner.shrink(greedy.shrink_target, fails)
    best = runner.interesting_test_cases.get(origin)
    return draw_again(sample, best.choices) if best else None
