"""Everything that a report says, in whichever form."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from autoscan.records import Record, RunSettings, StoredRun, unmet_tables
from autoscan.records.labels import Severity
from autoscan.report import grid
from autoscan.report.baseline import Changes, Side, compare
from autoscan.report.failures import FailureStore, FiledFailure, facts_by_path
from autoscan.report.merging import holes, merged
from autoscan.text import counted, first_line


@dataclass(frozen=True)
class Report:
    parts: list[RunSettings]
    records: list[Record]
    failures: dict[str, FiledFailure]
    holes: list[str]
    warnings: list[str]
    changes: Changes | None
    baseline: Side | None = None
    baseline_folder: Path | None = None

    @cached_property
    def failed(self) -> list[Record]:
        """The most severe first."""
        return sorted((r for r in self.records if r.status == "failed"), key=self._rank)

    def _rank(self, record: Record) -> int:
        ranks = (Severity.of_facts(self.failures[path].facts).rank for path in record.failures)
        return min(ranks, default=len(Severity))

    @cached_property
    def conclusion(self) -> tuple[int, str]:
        """The exit status, and the sentence that explains it."""
        changes = self.changes
        if changes:
            counts = (
                (len(changes.new_failures), "new failure", ""),
                (len(changes.no_longer_checked), "item", " no longer checked"),
                (len(changes.checked_less), "item", " checked less"),
                (len(changes.lost_features), "item", " with features that no longer match"),
            )
            problems = [counted(count, noun) + rest for count, noun, rest in counts if count]
        else:
            share = f"{len(self.failed):,} of {counted(len(self.records), 'item')} failed"
            problems = [share] if self.failed else []
        if problems or self.holes:
            text = "; ".join(problems + ["results are incomplete"] * bool(self.holes))
            return 1, text[0].upper() + text[1:]
        if all(record.status == "skipped" for record in self.records):
            return 2, "Nothing was compared"
        checked = sum(record.status == "passed" for record in self.records)
        text = f"Nothing failed; {checked:,} of {counted(len(self.records), 'item')} checked"
        as_before = f"{counted(len(self.failed), 'item')} failed as before"
        if changes and changes.untried_features:
            untried = counted(len(changes.untried_features), "item")
            return 0, f"{as_before if self.failed else text}; {untried} left features untried"
        return 0, f"No new failure; {as_before}" if self.failed else text

    def lists(self) -> dict[str, list[tuple[Record, str]]]:
        """Items that deserve a look, each with one line on why, under their headings."""
        found = self.changes.by_title() if self.changes else {}
        lists = {title: [(c.record, c.what) for c in each] for title, each in found.items()}
        new = {id(record) for record, _ in lists.get("New failures", ())}
        if new:
            lists["New failures"] = [
                (c.record, f"{c.what}: {self.why(c.record, c.new_paths)}")
                for c in sorted(found["New failures"], key=lambda c: self._rank(c.record))
            ]
        old = [(r, self.why(r, r.failures)) for r in self.failed if id(r) not in new]
        return lists | {"Failed as before" if self.changes else "Failures": old}

    def tables(self) -> dict[str, list[list[str]]]:
        """The lists as rows of operator, place and what happened."""
        return {
            title: [[grid.row_name(record), record.place, what] for record, what in entries]
            for title, entries in self.lists().items()
        }

    def why(self, record: Record, paths: Sequence[str]) -> str:
        """By the most severe of these failures of the item."""
        if not paths:
            counts = ", ".join(f"{count} {name}" for name, count in record.checks.items())
            return first_line(record.reason or counts or "no reason was recorded", 160)
        failure = min(
            (self.failures[path] for path in paths),
            key=lambda each: (Severity.of_facts(each.facts).rank, each.is_borrowed_by(record)),
        )
        words = [failure.facts.verdict, failure.facts.message]
        if failure.is_borrowed_by(record):
            words.insert(0, f"same cause as {'+'.join(failure.facts.ops)}")
        return first_line(": ".join(filter(None, words)), 160)

    def settings(self) -> str:
        return _settings(self.parts)

    def against(self) -> str:
        """Which baseline or base build, if there is one."""
        if not self.baseline:
            bases = dict.fromkeys(record.base for record in self.records if record.base)
            return f"Base: {', '.join(bases)}" if bases else ""
        return f"Baseline: {self.baseline_folder} ({_settings(self.baseline.parts)})"


def _settings(parts: Sequence[RunSettings]) -> str:
    words = [counted(len(parts), "run")]
    for key in ("profile", "seed"):
        if values := sorted({str(v) for part in parts if (v := getattr(part, key)) is not None}):
            words.append(f"{key} {', '.join(values[:4])}{', …' if values[4:] else ''}")
    if off := sum(part.use_known is False for part in parts):
        words.append("known issues off" + (f" in {off}" if off < len(parts) else ""))
    return " · ".join(words)


def gather(runs: Sequence[StoredRun], baseline: StoredRun | None, out: Path) -> Report:
    """This also copies the failure folders into `out`."""
    # Read first, since `out` may be the baseline's folder.
    earlier = facts_by_path(baseline) if baseline else {}
    store = FailureStore(out)
    records = merged(store.adopt(list(runs)))
    parts: list[RunSettings] = []
    for part in (part for run in runs for part in run.parts):
        if part not in parts:
            parts.append(part)
    missing = holes(parts)
    warnings = list(dict.fromkeys(store.warnings))
    report = Report(parts, records, store.filed, missing or unmet_tables(records), warnings, None)
    if not baseline:
        return report
    before = Side(
        baseline.parts,
        merged(baseline.records),
        lambda record: [earlier[path] for path in record.failures if path in earlier],
    )
    now = Side(parts, records, lambda record: [store.filed[p].facts for p in record.failures])
    changes = compare(before, now)
    return replace(report, changes=changes, baseline=before, baseline_folder=baseline.folder)
