"""What changed since an earlier run."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from autoscan.records import FailureFacts, Record, RunSettings
from autoscan.records.checks import FAILURES, Verdict
from autoscan.records.stored import StoredSignature
from autoscan.report.causes import signature_of
from autoscan.report.grid import EXPLAINED, row_name, state_of
from autoscan.text import abridged
from autoscan.triage.dedup import Seen
from autoscan.triage.signature import wording_of

# Matches may fall by this factor: with the same programs, and with those of another seed.
_FALL, _FALL_WITH_ANOTHER_SEED = 2, 5
_FEWEST_LOST, _FEWEST_LOST_WITH_ANOTHER_SEED = 4, 30
# In standard errors. Among thousands of items, chance alone must not reach it.
_SIGNIFICANT = 4.0
_TIMING_RATIO = 1.25
# By key: its name, and the change in seconds below which it is noise.
_TIMINGS = {"median_run_seconds": ("run", 1e-4), "compile_seconds": ("compile", 0.1)}


@dataclass(frozen=True)
class Side:
    """The baseline, or the run that is held against it."""

    parts: Sequence[RunSettings]
    records: Sequence[Record]
    facts_of: Callable[[Record], list[FailureFacts]]


@dataclass(frozen=True)
class Change:
    record: Record  # the baseline's, if this run lacks the item
    what: str
    new_paths: tuple[str, ...] = ()  # those of its failures that the baseline lacks


@dataclass(frozen=True)
class Changes:
    new_failures: list[Change] = field(default_factory=list)
    no_longer_checked: list[Change] = field(default_factory=list)
    checked_less: list[Change] = field(default_factory=list)
    lost_features: list[Change] = field(default_factory=list)
    untried_features: list[Change] = field(default_factory=list)
    excused: list[Change] = field(default_factory=list)
    fixed: list[Change] = field(default_factory=list)
    timing: list[Change] = field(default_factory=list)

    def by_title(self) -> dict[str, list[Change]]:
        return {
            "New failures": self.new_failures,
            "No longer checked": self.no_longer_checked,
            "Checked less": self.checked_less,
            "Features that no longer match": self.lost_features,
            "Features not tried this time": self.untried_features,
            "Now excused": self.excused,
            "Fixed": self.fixed,
            "Timing changes": self.timing,
        }


def compare(baseline: Side, run: Side) -> Changes:
    before, after = ({r.key: r for r in s.records} for s in (baseline, run))
    changes = Changes()
    limits = _limits_of_a_fall(baseline.parts, run.parts)
    timing: list[tuple[float, Change]] = []
    for key in sorted(before.keys() | after.keys()):
        old, now = before.get(key), after.get(key)
        was, state = (state_of(record) if record else "absent" for record in (old, now))
        change = Change(now or before[key], f"{was} → {state}")
        if state == "failed" and was != "failed":
            changes.new_failures.append(replace(change, new_paths=tuple(change.record.failures)))
        elif old and now and state == "failed":
            paths = _new_paths(old, now, baseline.facts_of(old), run.facts_of(now))
            if kinds := _failing_verdicts(now) - _failing_verdicts(old):
                changes.new_failures.append(
                    Change(now, f"failed → also {', '.join(sorted(kinds))}", paths)
                )
            elif _has_new_cause(old, now.signatures, baseline.facts_of(old), run.facts_of(now)):
                changes.new_failures.append(Change(now, "failed → fails in another way", paths))
            elif _ran(old) and not _ran(now):
                changes.no_longer_checked.append(Change(now, "failed → nothing ran"))
        elif old and now and (was, state) == ("checked", "checked"):
            if fall := _fall(old, now, limits):
                changes.checked_less.append(Change(now, fall))
        elif old and now and was in ("failed", *EXPLAINED) and state in ("checked", *EXPLAINED):
            _sort_out_fixed(old, now, change, changes)
        elif was == "checked" or (old and was == "failed" and _ran(old)):
            changes.no_longer_checked.append(change)
        if old and now:
            timing += _timing_changes(old, now)
    changes.timing.extend(change for _, change in sorted(timing, key=lambda entry: -entry[0]))
    _compare_features(before, run.records, changes, limits == (_FALL, _FEWEST_LOST))
    return changes


def _compare_features(
    before: dict[tuple[str, str], Record],
    records: Sequence[Record],
    changes: Changes,
    is_same_draw: bool,
) -> None:
    """A feature that matched must match again: an old failure may stand in front of a new one."""
    told = {change.record.key for change in (*changes.new_failures, *changes.no_longer_checked)}
    on_table: dict[tuple[str, str], set[str]] = {}
    for now in records:
        on_table.setdefault((row_name(now), now.table), set()).update(now.covered)
    for now in records:
        if now.key in told or now.key not in before:
            continue
        gone = set(before[now.key].covered) - set(now.covered)
        if now.covered or now.not_covered:  # another release may name its features otherwise
            gone &= set(now.not_covered)
        # Other draws in an item that ran to its end leave out other features, by chance.
        lost = gone if is_same_draw or now.status == "failed" else gone & set(now.failed_features)
        if lost:
            changes.lost_features.append(Change(now, abridged(sorted(lost), 3)))
        elif untried := gone - on_table[row_name(now), now.table]:
            changes.untried_features.append(Change(now, abridged(sorted(untried), 3)))


def _sort_out_fixed(old: Record, now: Record, change: Change, changes: Changes) -> None:
    """An item is fixed only if no known issue has taken its failure over."""
    earlier, excuses = old.known.keys(), now.known.keys()
    has_excuse = any(now.checks.get(verdict) for verdict in EXPLAINED)
    is_excused = state_of(now) in EXPLAINED or (has_excuse and not excuses)
    if state_of(old) in EXPLAINED:
        if not is_excused and not earlier & excuses:
            changes.fixed.append(change)
    elif is_excused or excuses - earlier:
        how = next((verdict for verdict in EXPLAINED if now.checks.get(verdict)), "known")
        ids = ", ".join(sorted(excuses - earlier or excuses))
        changes.excused.append(Change(now, f"failed → {how}: {ids}".removesuffix(": ")))
    else:
        changes.fixed.append(change)


def _has_new_cause(
    old: Record,
    signatures: Sequence[StoredSignature | None],
    old_facts: list[FailureFacts],
    facts: list[FailureFacts],
) -> bool:
    earlier, present = (
        [*filter(None, map(signature_of, each))] for each in (old.signatures, signatures)
    )
    if earlier and not all(map(Seen(earlier).explanation, present)):
        return True
    # The folders say less, but those of every release have this much.
    is_worded = bool(earlier and present)
    return bool(old_facts) and not all(
        any(_may_be_the_same(each, new, is_worded) for each in old_facts) for new in facts
    )


def _new_paths(
    old: Record, now: Record, old_facts: list[FailureFacts], facts: list[FailureFacts]
) -> tuple[str, ...]:
    def is_new(each: FailureFacts) -> bool:
        return each.verdict in _failing_verdicts(now) - _failing_verdicts(old) or (
            _has_new_cause(old, [each.signature], old_facts, [each])
        )

    return tuple(path for path, each in zip(now.failures, facts, strict=True) if is_new(each))


def _may_be_the_same(old: FailureFacts, new: FailureFacts, is_worded: bool) -> bool:
    if old.verdict != new.verdict:
        return False
    if new.verdict == Verdict.ERROR and not is_worded:
        return wording_of(old.message) == wording_of(new.message)
    if all(facts.symptom in ("value", "special") for facts in (old, new)):
        return bool(new.special_values or not old.special_values)
    return old.symptom == new.symptom


def _limits_of_a_fall(
    before: Sequence[RunSettings], after: Sequence[RunSettings]
) -> tuple[int, int] | None:
    """The factor and the number of matches. None if the two runs did not try equally hard."""

    def efforts(parts: Sequence[RunSettings]) -> set[str]:
        # Under the standard profile, --place also decides how deep each place goes.
        return {
            repr(
                [
                    part.command,
                    part.profile,
                    part.examples,
                    part.profile == "standard" and part.places,
                ]
            )
            for part in parts
        }

    seeds = [{repr(part.seed) for part in parts} for parts in (before, after)]
    is_timed = any(part.command == "fuzz" for part in before)
    if is_timed or efforts(before) != efforts(after) or len(seeds[0]) != len(seeds[1]):
        return None
    if seeds[0] == seeds[1]:
        return _FALL, _FEWEST_LOST
    return _FALL_WITH_ANOTHER_SEED, _FEWEST_LOST_WITH_ANOTHER_SEED


def _fall(old: Record, now: Record, limits: tuple[int, int] | None) -> str | None:
    first, second = (record.checks.get("match", 0) for record in (old, now))
    if limits and second * limits[0] < first and first - second >= limits[1]:
        return f"{first:,} → {second:,} matches"
    # Whatever the profile, the share of the programs that match should hold.
    (a, m), (b, n) = _matched_share(old), _matched_share(now)
    if m and n and b / n * _FALL < a / m:
        pooled = (a + b) / (m + n)
        if a / m - b / n > _SIGNIFICANT * math.sqrt(pooled * (1 - pooled) * (1 / m + 1 / n)):
            return f"{a:,} of {m:,} matched → {b:,} of {n:,}"
    return None


def _matched_share(record: Record) -> tuple[int, int]:
    if record.matched_programs:
        return min(record.matched_programs, record.programs), record.programs
    return record.checks.get("match", 0), sum(record.checks.values())


def _failing_verdicts(record: Record) -> set[str]:
    return {name for name, count in record.checks.items() if count and name in FAILURES}


def _ran(record: Record) -> bool:
    return bool(record.checks.get("match") or _failing_verdicts(record))


def _timing_changes(old: Record, now: Record) -> Iterator[tuple[float, Change]]:
    """Each with its size, to sort by."""
    before, after = old.timing, now.timing
    if not before or not after or before.emulated != after.emulated:
        return
    for key, (name, noise) in _TIMINGS.items():
        first, second = getattr(before, key), getattr(after, key)
        if first and second and abs(second - first) >= noise:
            ratio = max(first, second) / min(first, second)
            if _TIMING_RATIO <= ratio < math.inf:
                what = (
                    f"{name} {duration(first)} → {duration(second)}, "
                    f"{ratio:.2f}× {'slower' if second > first else 'faster'}"
                )
                yield ratio, Change(now, what + (" (emulated)" if after.emulated else ""))


def duration(seconds: float) -> str:
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{seconds:,.2f} s"
