"""What changed since an earlier run."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from autoscan.findings.checks import FAILURES
from autoscan.report.grid import state_of
from autoscan.report.results import Record

_TIMING_RATIO = 1.25
# By key: its name, and the change in seconds below which it is noise.
_TIMINGS = {"median_run_seconds": ("run", 1e-4), "compile_seconds": ("compile", 0.1)}


@dataclass(frozen=True)
class Change:
    record: Record  # the baseline's, if this run lacks the item
    what: str


@dataclass(frozen=True)
class Changes:
    new_failures: list[Change]
    no_longer_checked: list[Change]
    fixed: list[Change]
    timing: list[Change]

    def by_title(self) -> dict[str, list[Change]]:
        return {
            "New failures": self.new_failures,
            "No longer checked": self.no_longer_checked,
            "Fixed": self.fixed,
            "Timing changes": self.timing,
        }


def compare(baseline: Sequence[Record], records: Sequence[Record]) -> Changes:
    before, after = ({(r["test"], r["place"]): r for r in each} for each in (baseline, records))
    new, lost, fixed = [], [], []
    timing: list[tuple[float, Change]] = []
    for key in sorted(before.keys() | after.keys()):
        old, now = before.get(key), after.get(key)
        was, state = (state_of(record) if record else "absent" for record in (old, now))
        change = Change(now or before[key], f"{was} → {state}")
        if state == "failed" and was != "failed":
            new.append(change)
        elif old and now and state == "failed":
            if kinds := _failing_verdicts(now) - _failing_verdicts(old):
                new.append(Change(now, f"failed → also {', '.join(sorted(kinds))}"))
            elif _ran(old) and not _ran(now):
                lost.append(Change(now, "failed → nothing ran"))
        elif state == "checked":
            if was in ("failed", "known"):
                fixed.append(change)
        elif was == "checked" or (old and was == "failed" and _ran(old) and state != "known"):
            lost.append(change)
        if old and now:
            timing += _timing_changes(old, now)
    timing.sort(key=lambda entry: -entry[0])
    return Changes(new, lost, fixed, [change for _, change in timing])


def _failing_verdicts(record: Record) -> set[str]:
    return {name for name, count in record["checks"].items() if count and name in FAILURES}


def _ran(record: Record) -> bool:
    return bool(record["checks"].get("match") or _failing_verdicts(record))


def _timing_changes(old: Record, now: Record) -> Iterator[tuple[float, Change]]:
    """Each with its size, to sort by."""
    before, after = old.get("timing", {}), now.get("timing", {})
    if bool(before.get("emulated")) != bool(after.get("emulated")):
        return
    for key, (name, noise) in _TIMINGS.items():
        first, second = before.get(key), after.get(key)
        if first and second and abs(second - first) >= noise:
            ratio = max(first, second) / min(first, second)
            if _TIMING_RATIO <= ratio < math.inf:
                what = (
                    f"{name} {duration(first)} → {duration(second)}, "
                    f"{ratio:.2f}× {'slower' if second > first else 'faster'}"
                )
                yield ratio, Change(now, what + (" (emulated)" if after.get("emulated") else ""))


def duration(seconds: float) -> str:
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{seconds:,.2f} s"
