"""Reading what `sample_predictor_configs` gives."""

import math
import numbers
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from autoscan.errors import UsageError
from autoscan.oracle import Tolerance
from autoscan.places import Place, TargetType
from autoscan.programs.schemas import require_operator
from autoscan.records.checks import ExpectedOps
from autoscan.testing.declaring import CxxConfig


@dataclass(frozen=True)
class Predictor:
    places: tuple[Place, ...] = ()
    op_list: Any = None
    tolerance: Tolerance | None = None

    def expected_ops(self, target: TargetType) -> ExpectedOps | None:
        names = for_target(self.op_list, target)
        is_native = isinstance(self.op_list, Mapping)
        for name in () if is_native else names:
            require_operator(name)
        return ExpectedOps(names, is_native) if names else None


def for_target(value: Any, target: TargetType) -> tuple[Any, ...]:
    """One name, a list for all targets, or a dict of these by target."""
    if isinstance(value, Mapping):
        value = {TargetType.parse(key): entry for key, entry in value.items()}.get(target)
    if value is None:
        return ()
    return tuple(value) if isinstance(value, list | tuple) else (value,)


def read_predictors(answer: Any) -> list[Predictor]:
    if answer is None:
        return []
    entries = list(answer) if isinstance(answer, Iterable) else [answer]
    is_one_triple = len(entries) == 3 and not all(_is_triple(entry) for entry in entries)
    return [_predictor(entry) for entry in ([entries] if is_one_triple else entries)]


def predictor_for(predictors: list[Predictor], place: Place) -> Predictor:
    """The one whose configs name the place; failing that, one that differs only in threads."""
    plain = replace(place, variant=None)
    for fits in (
        lambda other: other in (place, plain),
        lambda other: replace(other, threads=place.threads) in (place, plain),
    ):
        for predictor in predictors:
            if any(map(fits, predictor.places)):
                return predictor
    return predictors[0] if len(predictors) == 1 else Predictor()


def _is_triple(entry: Any) -> bool:
    return (
        isinstance(entry, tuple | list)
        and len(entry) == 3
        and not isinstance(entry[1], str | CxxConfig)
    )


def _predictor(entry: Any) -> Predictor:
    if not _is_triple(entry):
        raise UsageError("sample_predictor_configs must give (configs, op_list, (atol, rtol)).")
    configs, op_list, tolerances = entry
    configs = list(configs) if isinstance(configs, Iterable) else [configs] if configs else []
    if not all(isinstance(config, CxxConfig) for config in configs):
        raise UsageError("The configs of sample_predictor_configs must be CxxConfig objects.")
    places = tuple(place for config in configs for place in config.places())
    return Predictor(places, op_list, _tolerance(tolerances))


def _tolerance(pair: Any) -> Tolerance | None:
    if pair is None or (isinstance(pair, tuple | list) and list(pair) == [None, None]):
        return None
    if isinstance(pair, tuple | list) and len(pair) == 2:
        values = [0 if value is None else value for value in pair]
        if all(isinstance(v, numbers.Real) and 0 <= float(v) < math.inf for v in values):
            return Tolerance(*map(float, values))
    raise UsageError(f"The tolerances must be (atol, rtol), neither below 0, not {pair!r}.")
