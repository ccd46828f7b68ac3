"""Measuring a process against `memory_mb`."""

import contextlib
import resource
import sys

import psutil

from autoscan.places import Table

_MAXRSS_PER_MB = 2**20 if sys.platform == "darwin" else 2**10


def limit_mb(table: Table) -> float:
    return float(table.memory_mb or psutil.virtual_memory().total / 2**21)


def resident_mb(pid: int) -> float:
    """What it holds now, with its descendants."""
    total = 0
    with contextlib.suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        for member in (process, *process.children(recursive=True)):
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
