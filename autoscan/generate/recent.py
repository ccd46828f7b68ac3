"""The trials of the last programs, since the next item mostly draws them for other threads."""

import pickle

from autoscan.generate.trials import Recipe, Trial
from autoscan.programs.instance import Instance

_KEPT_TRIALS, _KEPT_BYTES = 256, 8 << 20


class RecentTrials:
    def __init__(self) -> None:
        self._trials: dict[bytes, Trial] = {}
        self._bytes = 0

    def trial(self, recipe: Recipe, instance: Instance) -> Trial:
        """As `recipe.trial`. Nobody may change its model or data."""
        if (key := _key_of(recipe, instance)) is None:
            return recipe.trial(instance)
        if (trial := self._trials.get(key)) is None:
            trial = self._trials[key] = recipe.trial(instance)
            self._bytes += len(key) + trial.nbytes
        while len(self._trials) > _KEPT_TRIALS or self._bytes > _KEPT_BYTES:
            oldest = next(iter(self._trials))
            self._bytes -= len(oldest) + self._trials.pop(oldest).nbytes
        return trial


def _key_of(recipe: Recipe, instance: Instance) -> bytes | None:
    """None if a function makes some of the data: nothing tells whether it would do the same."""
    program = instance.program
    tensors = program.tensors.values()
    if any(tensor.data_gen or tensor.values.sampler for tensor in tensors):
        return None
    if sum(tensor.data.nbytes for tensor in tensors if tensor.data is not None) > _KEPT_BYTES:
        return None
    try:
        return pickle.dumps((recipe.description, instance.precision.name, instance.seed, program))
    except (pickle.PicklingError, AttributeError, TypeError):
        return None
