"""A campaign's data sets. A run costs far less than a compile, so each build gets many."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from autoscan.generate.trials import AIMED, Trial, TrialFactory
from autoscan.programs.config import ProgramConfig
from autoscan.programs.data import Values
from autoscan.programs.instance import Instance
from autoscan.values import Array, Feeds, is_float

# Finite data that random numbers never give: a range or a variance of 0, long sums in which
# nothing cancels, and squares that do not fit 16 bits.
_EXTREMES: tuple[Callable[[Array], Array], ...] = (
    np.zeros_like,
    np.ones_like,
    lambda x: np.asarray(x.astype(np.float64) * 100).astype(x.dtype) if is_float(x.dtype) else x,
)


@dataclass(frozen=True)
class CampaignTrialFactory(TrialFactory):
    def instance(self, program: ProgramConfig, seed: int) -> Instance:
        """Never quantised: a graph for an int8 place may pass through floats on purpose."""
        return Instance(program, self.place.precision, seed)

    def trial(self, instance: Instance) -> Trial:
        trial = super().trial(instance)
        if self.data_sets == 1 or not instance.seed & AIMED:
            return trial
        return replace(
            trial, data_sets=[*trial.data_sets, *_extremes(instance, trial.data_sets[0])]
        )


def _extremes(instance: Instance, plain: Feeds) -> list[Feeds]:
    """Of its first input, if that may hold any number."""
    name, tensor = next(iter(instance.program.inputs.items()), ("", None))
    if not tensor or not tensor.is_generated or tensor.dtype.kind in "OU":
        return []
    if replace(tensor.values, special=True) != Values():
        return []
    return [plain | {name: extreme(np.asarray(plain[name]))} for extreme in _EXTREMES]
