"""Saying what a run will do and about how long it takes, and then how far it is."""

import time
from collections import Counter
from collections.abc import Mapping
from typing import Any

import pytest

from autoscan.text import counted

_EVERY_SECONDS = 60


def announcement(plan: Mapping[str, Any], processes: int) -> list[str]:
    items: Counter[str] = Counter(plan["items"])
    tables = ", ".join(f"{table} {count:,}" for table, count in items.items())
    on = counted(processes, "core")
    lines = [
        f"autoscan: {counted(items.total(), 'item')} ({tables}): "
        f"{_about(plan['seconds'] / processes)} on {on} with an empty cache."
    ]
    if plan["left_out"]:
        lines.append(left_out_line(plan["profile"], plan["left_out"]))
    return lines


def left_out_line(profile: str, count: int) -> str:
    line = f"The {profile} profile left out {count:,} items; dev runs them all."
    if profile == "standard":
        line += " Each operator runs on each target, and in other precisions and layouts on some."
    return line


def _about(seconds: float) -> str:
    minutes = round(seconds / 60)
    if minutes >= 100:
        return f"about {minutes / 60:.1f} hours"
    return f"about {counted(minutes, 'minute')}" if minutes else "under a minute"


class Progress:
    """xdist's controller collects nothing, so the plan comes with a worker's first report."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._plan: Mapping[str, Any] | None = None
        self._started = self._shown = time.monotonic()
        self._items = self._failed = 0
        self._seconds = 0.0  # as they were estimated

    def start(self, plan: Mapping[str, Any] | None) -> None:
        if not self._plan and plan and plan["items"]:
            self._plan = plan
            self._write(announcement(plan, len(getattr(self._config.option, "tx", ())) or 1))

    def add(self, report: pytest.TestReport) -> None:
        self.start(getattr(report, "autoscan_plan", None))
        if not self._plan or not hasattr(report, "autoscan"):
            return
        self._items, self._failed = self._items + 1, self._failed + report.failed
        self._seconds += getattr(report, "autoscan_seconds", 0.0)
        if (now := time.monotonic()) - self._shown >= _EVERY_SECONDS and self._seconds:
            self._shown = now
            left = (now - self._started) * (self._plan["seconds"] / self._seconds - 1)
            done = f"{self._items:,} of {sum(self._plan['items'].values()):,} items"
            self._write([f"autoscan: {done}, {self._failed:,} failed, {_about(left)} left."])

    def _write(self, lines: list[str]) -> None:
        if terminal := self._config.pluginmanager.get_plugin("terminalreporter"):
            if terminal._tw.width_of_current_line:  # it is in the middle of a row of dots
                terminal.write("\n")
            for line in lines:
                terminal.write(f"{line}\n")
