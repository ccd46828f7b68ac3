"""Splitting a run among processes. What is learnt of one operator says nothing of another."""

from collections import defaultdict
from collections.abc import Sequence

from autoscan.records.checks import GAPS
from autoscan.records.results import Record

_FAILURES_PER_JOB = 4  # fewer do not pay for a process's start


def shares_of(records: Sequence[Record], jobs: int) -> list[list[Record]]:
    """Of about equal work, or none. Operators whose programs hold others are left out."""
    by_operator = defaultdict(list)
    for record in records:
        if record.subject:
            by_operator[record.subject].append(record)
    groups = [
        group
        for operator, group in sorted(by_operator.items())
        if _work(group) and all(set(record.ops) <= {operator} for record in group)
    ]
    failures = sum(len(record.failures) for group in groups for record in group)
    count = min(jobs, len(groups), failures // _FAILURES_PER_JOB)
    if count < 2:
        return []
    shares: list[list[Record]] = [[] for _ in range(count)]
    for group in sorted(groups, key=_work, reverse=True):
        min(shares, key=_work).extend(group)
    return shares


def _work(records: Sequence[Record]) -> float:
    """An operator with many features has many programs to run again, and many bugs."""
    return sum(
        (bool(r.failures) + 0.25 * bool(r.checks.keys() & GAPS))
        * (1 + len(r.covered) + len(r.not_covered))
        for r in records
    )
