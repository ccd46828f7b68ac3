"""The worker's side of running a build: it guards the inputs, and can run them again."""

import time
from dataclasses import replace

import numpy as np

from autoscan.backends.protocol import Executable, Run
from autoscan.values import Feeds, Value


class RepeatableRun:
    def __init__(self, program: Executable, inputs: Feeds, threads: int) -> None:
        self._program, self._inputs, self._threads = program, inputs, threads
        self.first, self.seconds = self._run()
        # Taken now, as a backend may hand out the same buffer every time.
        self._content = _content_of_run(self.first)

    def again(self) -> Run | None:
        """None if it gives the first result again, bit for bit."""
        run, _ = self._run()
        return None if _content_of_run(run) == self._content else run

    def run_other(self, inputs: Feeds) -> None:
        self._program.run(inputs, self._threads)

    def _run(self) -> tuple[Run, float]:
        given = {name: _copy(value) for name, value in self._inputs.items()}
        started = time.perf_counter()
        run = self._program.run(dict(given), self._threads)
        seconds = time.perf_counter() - started
        changed = [n for n, value in given.items() if _content(value) != _content(self._inputs[n])]
        return replace(run, overwritten=tuple(changed)) if changed else run, seconds


def _copy(value: Value) -> Value:
    if isinstance(value, list):
        return [tensor.copy() for tensor in value]
    return None if value is None else value.copy(order="K")


def _content_of_run(run: Run) -> object:
    return _content(run.outputs), run.overwritten


def _content(value: object) -> object:
    """Equal for equal bits."""
    if isinstance(value, list | tuple):
        return tuple(map(_content, value))
    if not isinstance(value, np.ndarray | np.generic):
        return repr(value)
    data = repr(value.tolist()) if value.dtype == object else value.tobytes()
    return value.dtype, value.shape, data
