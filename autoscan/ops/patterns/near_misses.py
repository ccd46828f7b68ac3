"""Programs that almost match a pattern. A pass may fire on them or not; the result must hold."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

from autoscan.ops.choices import Choices, Draw
from autoscan.ops.graph import DoesNotFit, GraphBuilder
from autoscan.ops.inference import has_subgraph
from autoscan.ops.patterns import variations
from autoscan.ops.patterns.builder import NEAR_MISS as NEAR_MISS
from autoscan.ops.patterns.draft import Draft
from autoscan.ops.registry import Spec
from autoscan.places import PrecisionType
from autoscan.programs.config import CUT_TO_SHRINK, ProgramConfig
from autoscan.programs.schemas import schema_of

_ATTEMPTS = 5  # kinds of variation: about three in four fit a program
_EXPORTED_OPSETS = (13, 17, 18, 21, 23)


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
    kinds: Sequence[variations.Variation] = (),
) -> ProgramConfig:
    """A valid program that differs from `program` in a few drawn ways, which its tags name.

    If it is a part of the graph `within`, it keeps that opset, and the inputs in `fixed` stay.
    With `once` it differs in one way only: a fusion that overlooks one oddity may see a second.
    """
    choices = Choices(draw)
    draft = Draft.of(program, precision, within, fixed)
    done: list[str] = []

    def attempt(*steps: variations.Variation) -> bool:
        nonlocal draft
        with contextlib.suppress(DoesNotFit):
            changed = draft.copy()
            for variation in steps:
                variation(changed, choices)
                changed.require_valid()
            draft = changed
            done.extend(variation.__name__.replace("_", " ") for variation in steps)
            return True
        return False

    def vary(variation: variations.Variation) -> bool:
        """Most wrong axes, ranks and orders give a valid program only when the sizes agree."""
        return (
            attempt(variation)
            or attempt(variation)
            or any(attempt(variations.equal_sizes, variation) for _ in range(2))
        )

    if choices.chance(0.15):
        attempt(variations.equal_sizes)
    # Real models have dynamic axes, and with those an optimiser takes other paths.
    if not within and choices.chance(0.15):
        attempt(variations.symbolic_sizes)
    # Mostly one, since each further change makes it less likely that a fusion still fires.
    wanted = 1 if once else choices.one_of((1, 1, 2))
    kinds = kinds or (variations.LOCAL_VARIATIONS if within else variations.VARIATIONS)
    for _ in range(0 if is_near_miss(program) and choices.chance() else _ATTEMPTS):
        if wanted:
            wanted -= vary(choices.one_of(kinds))
    tags = (*program.tags, NEAR_MISS)
    try:
        return draft.program((*tags, *(f"{NEAR_MISS}: {each}" for each in done)))
    except DoesNotFit:
        return replace(program, tags=tags)


def in_surroundings(draw: Draw, spec: Spec, precision: PrecisionType) -> ProgramConfig:
    """One of the operator's programs as a model would hold it: quantised, say, or transposed.

    Optimisers move such neighbours across any operator, each by a rule of its own.
    """
    program, choices = spec.draw_program(draw, precision), Choices(draw)

    def versions(opset: int | None) -> list[int | None]:
        schemas = (schema_of(op.type, opset or 0) for op in program.ops)
        return [schema.version if schema else None for schema in schemas]

    # The operator stays the same, but its neighbours get their later versions.
    alike = [opset for opset in _EXPORTED_OPSETS if versions(opset) == versions(program.opset)]
    if alike and not any(map(has_subgraph, program.ops)):
        program.opset = choices.one_of(alike)
    program.tags = (*program.tags, CUT_TO_SHRINK)
    return near_miss(draw, program, precision, kinds=variations.SURROUNDINGS)
