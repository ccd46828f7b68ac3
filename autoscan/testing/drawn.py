"""What a test knew when it drew a program.

Paddle-Lite runs each program as it is drawn, so its tests keep things such as `self.ops` for
their other hooks. We draw many programs ahead, and so each must bring its own.
"""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from autoscan.errors import UsageError
from autoscan.ops.choices import Draw
from autoscan.places import Place
from autoscan.programs.config import ProgramConfig
from autoscan.testing.predictors import Predictor, predictor_for, read_predictors


@dataclass(frozen=True)
class _Drawn:
    attributes: dict[str, Any]
    predictor: Predictor

    def __reduce__(self) -> tuple[Any, ...]:
        """It is no part of the program, whose pickle identifies it."""
        return tuple, ()


class DrawState:
    def __init__(self, test: Any, place: Place) -> None:
        self._test, self._place = test, place
        self._set_by_draws: set[str] = set()

    def recording(self, sample: Callable[[Draw], ProgramConfig]) -> Callable[[Draw], ProgramConfig]:
        def sample_and_record(draw: Draw) -> ProgramConfig:
            before = dict(vars(self._test))
            try:
                program = sample(draw)
            finally:  # a rejected draw leaves its marks too
                now = vars(self._test)
                self._set_by_draws |= {n for n in now if before.get(n, now) is not now[n]}
            if isinstance(program, ProgramConfig):
                predictors = read_predictors(self._test.sample_predictor_configs())
                program = copy.copy(program)
                program.drawn = _Drawn(dict(now), predictor_for(predictors, self._place))
            return program

        return sample_and_record

    @contextmanager
    def as_after(self, program: ProgramConfig) -> Iterator[None]:
        """Within it, the attributes that draws assign are as this program's draw left them."""
        drawn, now = getattr(program, "drawn", None), vars(self._test)
        names = self._set_by_draws & drawn.attributes.keys() & now.keys() if drawn else ()
        latest = {name: now[name] for name in names}
        now.update({name: program.drawn.attributes[name] for name in names})
        try:
            yield
        finally:
            now.update(latest)

    def predictor_of(self, program: ProgramConfig) -> Predictor:
        if drawn := getattr(program, "drawn", None):
            return drawn.predictor
        advice = "Pinned programs, fixed cases and models have no draw: give it a default."
        return predictor_for(predictors_before_any_draw(self._test, advice), self._place)


def predictors_before_any_draw(test: Any, advice: str) -> list[Predictor]:
    try:
        return read_predictors(test.sample_predictor_configs())
    except (AttributeError, LookupError) as error:
        raise UsageError(
            f"sample_predictor_configs raised {error!r}. Does it read what a draw sets? {advice}"
        ) from error
