"""Holds one evaluation of the reference to a time and a memory limit.

A small evaluation pays for setting a timer, and no more.
"""

import contextlib
import functools
import math
import signal
import threading
import time
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from types import FrameType

import psutil

from autoscan import limits
from autoscan.oracle.errors import OverLimit
from autoscan.oracle.inference import Inferred
from autoscan.oracle.precision import wide_type
from autoscan.places.config import Table

_TICK_SECONDS = 0.05
_SMALL_ELEMENTS = 1 << 18


@dataclass(frozen=True)
class Limits:
    timeout: float = Table.timeout
    memory_mb: float | None = None  # by default, half of the machine's

    @classmethod
    def of(cls, table: Table) -> "Limits":
        return cls(table.timeout, table.memory_mb)


class Budget:
    def __init__(self, given: Limits | None = None) -> None:
        self._limits = given or Limits()
        self._started = time.monotonic(), time.process_time()

    @functools.cached_property
    def _resident_at_first(self) -> int:
        return int(psutil.Process().memory_info().rss)

    @contextlib.contextmanager
    def enforced(self) -> Iterator[None]:
        """Interrupts a slow node too. Other threads get no signals, and stop between nodes."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        _handle_ticks()
        _enforced.append(self)
        try:
            signal.setitimer(signal.ITIMER_VIRTUAL, _TICK_SECONDS, _TICK_SECONDS)
            yield
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            _enforced.pop()

    def require_time(self) -> None:
        """Both clocks must agree: a busy machine stretches one, and many threads the other."""
        (wall, cpu), timeout = self._started, self._limits.timeout
        if time.monotonic() - wall > timeout and time.process_time() - cpu > timeout:
            raise OverLimit(f"the reference took more than timeout = {timeout:g} s")

    def require_room(self, op_type: str, outputs: list[Inferred], *, batched: bool) -> None:
        """Refuses a node before its results are allocated."""
        for output in outputs:
            if output.dtype is None or output.shape is None:
                continue
            count = math.prod(size or 0 for size in output.shape)
            if count <= _SMALL_ELEMENTS:
                continue
            size = count * output.dtype.itemsize
            if size > limits.TENSOR_BYTES:
                raise OverLimit(
                    f"{op_type} gives a tensor of shape {list(output.shape)} and {size:,} bytes, "
                    f"over the limit of {limits.TENSOR_BYTES:,}"
                )
            wide = wide_type(output.dtype)
            if wide != output.dtype and not batched:
                size += count * wide.itemsize
            self._require_memory(size, f" for {op_type}'s result of shape {list(output.shape)}")

    def _require_memory(self, more: int = 0, purpose: str = "") -> None:
        before = self._resident_at_first
        needed = (psutil.Process().memory_info().rss - before + more) / 2**20
        allowed = self._limits.memory_mb or psutil.virtual_memory().total / 2**21
        if needed > allowed:
            raise OverLimit(
                f"the reference needs {needed:,.0f} MB or more{purpose}, "
                f"over memory_mb = {allowed:,.0f}"
            )

    def check(self, frame: FrameType | None) -> None:
        # An import that is cut short leaves its modules broken.
        names = (each.f_code.co_filename for each, _ in traceback.walk_stack(frame))
        if not any(name.startswith("<frozen importlib") for name in names):
            self.require_time()
            self._require_memory()


_enforced: list[Budget] = []


@functools.cache
def _handle_ticks() -> None:
    """Once, since it costs as much as a small node. pytest-timeout has the clock's timer."""
    signal.signal(signal.SIGVTALRM, _tick)


def _tick(_: int, frame: FrameType | None) -> None:
    if _enforced:
        _enforced[-1].check(frame)
