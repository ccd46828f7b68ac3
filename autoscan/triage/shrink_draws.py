"""Shrinking the draws that made a failing program, while it stays the same failure."""

from collections.abc import Callable
from dataclasses import dataclass

from hypothesis.database import choices_to_bytes

from autoscan.engine.core import Engine
from autoscan.errors import UsageError
from autoscan.generate import drawing
from autoscan.generate.features import Features
from autoscan.generate.stream import DrawnProgram, Sample
from autoscan.generate.trials import Trial
from autoscan.ops.choices import Draw
from autoscan.programs.instance import Instance
from autoscan.programs.models import operators_in
from autoscan.records.checks import Check
from autoscan.triage.dedup import Seen
from autoscan.triage.features import risky_features, setting_features, tag_features
from autoscan.triage.reduce import Reducer, Steps
from autoscan.triage.signature import fails_alike

# A smaller shape has other data, so shrinking tries more of it before giving up on one.
THOROUGH_DATA_SETS = 15
# Most draws of a long graph are turned down before they cost a step, and yet take time.
_CHOICES_PER_STEP = 400


@dataclass(frozen=True)
class Draws:
    """How a program was drawn, and how to draw others like it."""

    chosen: DrawnProgram
    sample: Sample
    # With THOROUGH_DATA_SETS. None for a program that the test calls invalid.
    trial: Callable[[Instance], Trial | None]


def stored_draws(chosen: DrawnProgram) -> bytes:
    return bytes(choices_to_bytes((chosen.instance.seed, *chosen.choices)))


def shrink_draws(
    engine: Engine,
    check: Check,
    draws: Draws,
    seen: Seen,
    steps: Steps,
    needed: Features | None = None,
) -> tuple[DrawnProgram, Check]:
    """It must not drift to another cause: other operators, risky features, or one in `seen`.

    With `needed`, it keeps those of its settings, and gains no setting and no tag.
    """
    chosen, place = draws.chosen, check.place
    if not chosen.choices or steps.are_over():
        return chosen, check
    operators = {op.type for op in chosen.instance.program.ops}
    risks = risky_features(check.case.model, check.inputs)
    reducer, backend = Reducer(engine, check, fails_alike, steps), engine.pool.info(place).name
    outcomes: dict[str, Check | None] = {}

    first = draws.trial(chosen.instance)
    most = _traits(first, chosen.instance.program.tags) if first else frozenset()
    least = most & (needed or frozenset())

    def run(trial: Trial, tags: tuple[str, ...]) -> Check | None:
        if not risky_features(trial.case.model, trial.data_sets[0]) <= risks:
            return None
        if needed is not None and not least <= _traits(trial, tags) <= most:
            return None
        if steps.are_over() or not reducer.attempt(trial.case, *trial.data_sets, screened=True):
            return None
        return None if seen.explains(reducer.best, backend, tags) else reducer.best

    def outcome(instance: Instance) -> Check | None:
        if not {op.type for op in instance.program.ops} <= operators:
            return None
        try:
            if (trial := draws.trial(instance)) and trial.digest not in outcomes:
                outcomes[trial.digest] = run(trial, instance.program.tags)
        except UsageError:  # a fault of the test must not cost us the failure in hand
            return None
        return outcomes[trial.digest] if trial else None

    if first:
        outcomes[first.digest] = check
    draws_left = _CHOICES_PER_STEP * steps.left / len(chosen.choices)

    def sample(draw: Draw) -> Instance:
        nonlocal draws_left
        draws_left -= 1
        return draws.sample(draw, chosen.instance.seed)

    best = drawing.shrink(
        sample,
        chosen.choices,
        lambda i: bool(outcome(i)),
        lambda: steps.are_over() or draws_left < 0,
    )
    if best and (smaller := outcome(best.value)):
        return DrawnProgram.of(best), smaller
    return chosen, check


def _traits(trial: Trial, tags: tuple[str, ...]) -> Features:
    model = trial.case.model
    return setting_features(model, trial.data_sets[0]) | tag_features(tags, operators_in(model))
