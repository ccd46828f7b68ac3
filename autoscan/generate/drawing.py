"""Drawing and shrinking with Hypothesis.

`@given` runs each example as it is drawn. We draw programs ahead in batches, and must repeat
them exactly, so we drive Hypothesis's strategies and its shrinker directly.
"""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any, Generic, NamedTuple, TypeVar

import hypothesis
from hypothesis.control import BuildContext
from hypothesis.errors import StopTest, UnsatisfiedAssumption
from hypothesis.internal.conjecture.data import ConjectureData, Status
from hypothesis.internal.conjecture.engine import ConjectureRunner, RunIsComplete
from hypothesis.internal.conjecture.shrinker import StopShrinking, sort_key
from hypothesis.internal.escalation import InterestingOrigin

from autoscan.generate.provider import Provider, RareTurnsProvider, SmallProvider
from autoscan.ops.choices import Draw

T = TypeVar("T")
ChoiceSequence = tuple[Any, ...]
_REDRAWN_SHARE = 0.3  # enough to give another program, and little enough to keep it valid


class Unwanted(UnsatisfiedAssumption):
    """Our own rejection of a whole draw, which the test's strategy accepted."""


class Node(NamedTuple):
    """A choice, and the range that it was made from."""

    value: Any
    type: str
    constraints: dict[str, Any] | None  # None if the strategy forced the choice


@dataclass(frozen=True)
class Drawn(Generic[T]):
    value: T
    choices: ChoiceSequence
    nodes: tuple[Node, ...]


def draw_random(
    sample: Callable[[Draw], T],
    random: Random,
    *,
    favour_rare: bool = False,
    prefix: ChoiceSequence = (),
) -> Drawn[T] | None:
    """None if the draw was rejected, by `assume` or a filter. It begins with `prefix`."""
    return _Recorder((RareTurnsProvider if favour_rare else Provider)(random), tuple(prefix)).run(
        sample
    )


def draw_small(sample: Callable[[Draw], T], random: Random) -> Drawn[T] | None:
    return _Recorder(SmallProvider(random)).run(sample)


def draw_near(
    sample: Callable[[Draw], T], random: Random, nodes: Sequence[Node]
) -> Drawn[T] | None:
    """The draw that had these nodes, with some of its choices made anew."""
    provider = Provider(random)
    prefix = tuple(
        getattr(provider, f"draw_{node.type}")(**node.constraints)
        if node.constraints and random.random() < _REDRAWN_SHARE
        else node.value
        for node in nodes
    )
    return _Recorder(provider, prefix).run(sample)


def draw_again(sample: Callable[[Draw], T], choices: ChoiceSequence) -> Drawn[T] | None:
    return _Recorder(None, tuple(choices)).run(sample)


class _Recorder:
    """One draw: first the choices of `prefix`, then those of `provider`, if there is one.

    It stands in for Hypothesis's ConjectureData, whose bookkeeping would double the cost of a
    draw. Specs ask only for integers and booleans. At the first call for anything else, such as
    a strategy, a real ConjectureData takes over and goes on with the same sequence of choices.
    """

    def __init__(self, provider: Provider | None, prefix: ChoiceSequence = ()) -> None:
        self._provider, self._prefix = provider, prefix
        self._nodes: list[Node] = []
        self._data: ConjectureData | None = None

    def run(self, sample: Callable[[Draw], T]) -> Drawn[T] | None:
        self._context = BuildContext(self, wrapped_test=sample)  # type: ignore[arg-type]
        try:
            with self._context:
                value = sample(self.draw)
        except (StopTest, UnsatisfiedAssumption):
            return None
        finally:
            self._context.data = None  # type: ignore[assignment]  # or a cycle would keep it
        for node in self._data.nodes if self._data else ():
            constraints = None if node.was_forced else dict(node.constraints)
            self._nodes.append(Node(node.value, node.type, constraints))
        return Drawn(value, tuple(node.value for node in self._nodes), tuple(self._nodes))

    def draw(self, strategy: Any) -> Any:
        return self._hand_over().draw(strategy)

    def draw_integer(self, low: int, high: int) -> int:
        if self._data is None:
            at = len(self._nodes)
            if at < len(self._prefix):
                value = self._prefix[at]
            else:
                value = self._provider and self._provider.draw_integer(low, high)
            if type(value) is int and low <= value <= high:
                self._nodes.append(Node(value, "integer", {"min_value": low, "max_value": high}))
                return value
        return self._hand_over().draw_integer(low, high)

    def draw_boolean(self, p: float) -> bool:
        if self._data is None:
            at = len(self._nodes)
            if at < len(self._prefix):
                value = self._prefix[at]
            else:
                value = self._provider and self._provider.draw_boolean(p)
            if (value is True and p > 0) or (value is False and p < 1):
                self._nodes.append(Node(value, "boolean", {"p": p}))
                return value
        return self._hand_over().draw_boolean(p)

    def __getattr__(self, name: str) -> Any:
        """For what Hypothesis itself reads of the current draw, as `assume` does."""
        return getattr(self._hand_over(), name)

    def _hand_over(self) -> ConjectureData:
        if self._data is None:
            rest, provider = self._prefix[len(self._nodes) :], self._provider
            self._data = self._context.data = (
                ConjectureData(random=provider.random, provider=provider, prefix=rest)
                if provider
                else ConjectureData.for_choices(rest)
            )
        return self._data


def shrink(
    sample: Callable[[Draw], T],
    choices: ChoiceSequence,
    still_fails: Callable[[T], bool],
    is_over: Callable[[], bool] = lambda: False,
) -> Drawn[T] | None:
    """The simplest draw that still fails, until `is_over`. None if `choices` does not fail."""
    origin = InterestingOrigin.from_exception(AssertionError())
    failing: list[ConjectureData] = []

    def test(data: ConjectureData) -> None:
        try:
            with BuildContext(data, wrapped_test=sample):
                value = sample(data.draw)
        except Exception:  # `assume`, or a fault of the test, which must not cost us the failure
            data.mark_invalid()
        # Only after drawing: Hypothesis takes a run that ends early for a flaky strategy.
        if failing and is_over():
            raise RunIsComplete
        if still_fails(value):
            failing.append(data)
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
    best = min(failing, key=lambda data: sort_key(data.nodes), default=None)
    return draw_again(sample, best.choices) if best else None
