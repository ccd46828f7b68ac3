"""Measuring a process against `memory_mb`."""

import contextlib
import math
import resource
import sys
import time

import psutil

from autoscan.places import Table

_MAXRSS_PER_MB = 2**20 if sys.platform == "darwin" else 2**10
_LISTING_SECONDS = 1.0  # finding its children reads every process of the machine


def limit_mb(table: Table) -> float:
    return float(table.memory_mb or psutil.virtual_memory().total / 2**21)


class Family:
    """A process and its descendants."""

    def __init__(self, pid: int) -> None:
        self._pid, self._listed_at = pid, -math.inf
        self._members: list[psutil.Process] = []

    def resident_mb(self) -> float:
        total = 0
        with contextlib.suppress(psutil.NoSuchProcess):
            if time.monotonic() - self._listed_at > _LISTING_SECONDS:
                process = psutil.Process(self._pid)
                self._members = [process, *process.children(recursive=True)]
                self._listed_at = time.monotonic()
        for member in self._members:
            with contextlib.suppress(psutil.NoSuchProcess, psutil.AccessDenied):
                total += member.memory_info().rss
        return total / 2**20


def peak_mb() -> float:
    """The most that this process, or a finished child of it, ever held. No poll can miss it."""
    who = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    return max(resource.getrusage(each).ru_maxrss for each in who) / _MAXRSS_PER_MB


def over_limit(used: float, limit: float) -> str | None:
    if used <= limit:
        return None
    return f"out of memory: {used:,.0f} MB, over memory_mb = {limit:,.0f}"
