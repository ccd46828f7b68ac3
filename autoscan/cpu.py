"""What this machine says of its CPU. Only Linux says much."""

import os
import platform
from functools import cache
from pathlib import Path


def core_count() -> int:
    """Those that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cpu_name() -> str:
    return _facts().get("model name") or _facts().get("CPU part") or platform.machine()


def cpu_features() -> frozenset[str]:
    """By Linux's names, such as avx2 and avx512_vnni. None are known on other systems."""
    return frozenset((_facts().get("flags") or _facts().get("Features", "")).split())


@cache
def _facts() -> dict[str, str]:
    try:
        lines = Path("/proc/cpuinfo").read_text().partition("\n\n")[0].splitlines()
    except FileNotFoundError:
        return {}
    return {key.strip(): value.strip() for key, _, value in (s.partition(":") for s in lines)}
