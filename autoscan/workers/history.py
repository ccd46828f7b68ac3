"""The latest runs of a worker, since a failure may need the state that they left."""

from collections import deque
from collections.abc import Sequence

from autoscan.records.checks import Case, EarlierRun
from autoscan.values import Feeds, tensors_in

_MAX_RUNS, _MAX_BYTES = 256, 32 << 20


class History:
    def __init__(self) -> None:
        self._runs: deque[EarlierRun] = deque()
        self._sizes: deque[int] = deque()
        self._bytes = 0

    @property
    def runs(self) -> tuple[EarlierRun, ...]:
        return tuple(self._runs)

    def add(self, case: Case, data_sets: Sequence[Feeds]) -> None:
        for inputs in data_sets:
            size = 0
            if not self._runs or self._runs[-1].inputs is not inputs:  # a repeat takes no room
                tensors = (tensor for value in inputs.values() for tensor in tensors_in(value))
                size = case.nbytes + sum(tensor.nbytes for tensor in tensors)
            self._bytes += size
            self._runs.append(EarlierRun(case.model, inputs))
            self._sizes.append(size)
        while len(self._runs) > _MAX_RUNS or self._bytes > _MAX_BYTES:
            self._runs.popleft()
            self._bytes -= self._sizes.popleft()
