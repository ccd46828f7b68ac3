"""Programs that almost match a pattern. A pass may fire on them or not; the result must hold."""

import contextlib

from autoscan.ops.choices import Choices, Draw
from autoscan.ops.graph import DoesNotFit, GraphBuilder
from autoscan.ops.patterns import variations
from autoscan.ops.patterns.draft import Draft
from autoscan.places import PrecisionType
from autoscan.programs.config import ProgramConfig

NEAR_MISS = "near miss"
_ATTEMPTS = 10


def is_near_miss(program: ProgramConfig) -> bool:
    return any(tag.startswith(NEAR_MISS) for tag in program.tags)


def near_miss(
    draw: Draw,
    program: ProgramConfig,
    precision: PrecisionType = PrecisionType.FP32,
    *,
    within: GraphBuilder | None = None,
    fixed: frozenset[str] = frozenset(),
    once: bool = False,
) -> ProgramConfig:
    """A valid program that differs from `program` in a few drawn ways, which its tags name.

    If it is a part of the graph `within`, it keeps that opset, and the inputs in `fixed` stay.
    With `once` it differs in one way only: a fusion that overlooks one oddity may see a second.
    """
    choices = Choices(draw)
    draft = Draft.of(program, precision, within, fixed)
    done: list[str] = []

    def attempt(variation: variations.Variation) -> None:
        nonlocal draft
        with contextlib.suppress(DoesNotFit):
            changed = draft.copy()
            variation(changed, choices)
            changed.require_valid()
            draft = changed
            done.append(variation.__name__.replace("_", " "))

    # Most wrong axes, ranks and orders give a valid program only when the sizes agree.
    if choices.chance(0.4):
        attempt(variations.equal_sizes)
    wanted = len(done) + (1 if once else choices.one_of((1, 1, 2, 2, 3)))
    for _ in range(0 if is_near_miss(program) and choices.chance() else _ATTEMPTS):
        if len(done) < wanted:
            attempt(choices.one_of(variations.VARIATIONS))
    return draft.program((*program.tags, NEAR_MISS, *(f"{NEAR_MISS}: {each}" for each in done)))
