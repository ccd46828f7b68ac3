"""The summary that ends a run: operators × places, and the totals."""

import os
import textwrap
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from autoscan.oracle.results import share_compared
from autoscan.records import Record
from autoscan.records.results import fired_passes
from autoscan.report import grid
from autoscan.text import abridged, aligned, counted, first_line, printable

_MAX_ROWS, _MAX_REMARKS, _MAX_CAUSES, _WIDTH = 24, 12, 30, 120
_MAX_PASSES = 40  # with more left out, the run was not one of passes
_SELDOM = 5  # a pass that changed fewer programs has hardly been tested
# By kind: the title, and the rows shown. Old bugs are many, and seldom the reader's concern.
_BASE_LISTS = {
    "undecided": ("Undecided, since the base's own results vary", 15),
    "fixed": ("Fixed since the base", 30),
    "preexisting": ("Preexisting in the base", 10),
}
LEGEND = "ok: every item there was checked; some: some were; -: it has no item there"


def summary(records: Sequence[Record]) -> list[str]:
    lines = _matrix(records)
    if len({record.place for record in records}) > grid.MAX_PLACE_COLUMNS:
        lines += ["", *aligned(grid.coverage(records)), ""]
        matched = grid.axes_matched(records)
        lines += aligned([f"Matched on {table}:", axes] for table, axes in matched.items())
    return [*lines, "", *map(printable, totals(records))]


def failures(records: Sequence[Record], out: Path) -> list[str]:
    """One line for each cause, the worst first. `out` holds the folders."""
    lines = [
        line
        for title, (rows, limit) in base_lists(records).items()
        for line in listing(title, rows, limit)
    ]
    if not any(record.failures for record in records):
        return lines
    from autoscan.report import causes  # it loads onnx, which xdist's controller is spared

    groups = causes.by_cause(records, causes.facts_in(out, records))
    shown = Path(os.path.relpath(out)) if out.absolute().is_relative_to(Path.cwd()) else out
    titles = {
        causes.OnBase.NO_BASE: "Failures by cause",
        causes.OnBase.PASSED: "New since the base, which passes these, by cause",
        causes.OnBase.OTHER_FAILURE: "New since the base, which fails in another way, by cause",
        causes.OnBase.NOT_RUN: "New since the base, which cannot run these, by cause",
    }
    for on_base, title in titles.items():
        rows = [group.row(shown) for group in groups if causes.OnBase.of(group.facts) is on_base]
        lines += listing(title, rows, _MAX_CAUSES)
        if len(rows) > _MAX_CAUSES:
            counts = Counter(row[0] for row in rows[_MAX_CAUSES:])
            lines[-1] += f": {', '.join(f'{count} {name}' for name, count in counts.items())}"
    return [*lines, "Each folder has a repro.py and an issue.md. Run one: autoscan replay FOLDER"]


def base_lists(records: Sequence[Record]) -> dict[str, tuple[list[list[str]], int]]:
    """By title: a row for each cause that is no failure, and how many of them to show."""
    if not any(record.base_outcomes for record in records):
        return {}
    from autoscan.report.causes import base_causes

    return {
        f"{_BASE_LISTS[kind][0]}, by cause": ([c.row() for c in own], _BASE_LISTS[kind][1])
        for kind, own in reversed(base_causes(records).items())
    }


def check_counts(records: Sequence[Record]) -> str:
    checks = grid.total(record.checks for record in records).most_common()
    programs = counted(sum(record.programs for record in records), "program")
    counts = ", ".join(f"{count:,} {verdict}" for verdict, count in checks)
    line = f"{programs}; checks: {counts or 'none'}"
    if elements := grid.total(record.elements for record in records):
        share = share_compared(elements["compared"], elements["masked"])
        line += f"; elements compared in the matches: {share}"
    return line


def totals(records: Sequence[Record]) -> list[str]:
    lines = [check_counts(records), *_features(records), *_passes(records), *_tested(records)]
    lines += _left_out_by_claims(records)
    if known := grid.total(record.known for record in records):
        names = f" ({', '.join(sorted(known))})" if len(known) <= 3 else ""
        lines.append(f"Known issues met: {len(known)}{names}")
    said = remarks(records)
    if len(said) > _MAX_REMARKS:
        said[_MAX_REMARKS:] = [f"… and {counted(len(said) - _MAX_REMARKS, 'more remark')}"]
    return lines + said


def _by_table(records: Iterable[Record]) -> dict[str, list[Record]]:
    tables: dict[str, list[Record]] = {}
    for record in records:
        tables.setdefault(record.table, []).append(record)
    return {table: tables[table] for table in grid.in_order(tables)}


def _features(records: Sequence[Record]) -> list[str]:
    """A table answers for all that the run knows of its operators, however few it tried."""
    of_row: dict[str, set[str]] = {}
    for record in records:
        of_row.setdefault(grid.row_name(record), set()).update(record.covered, record.not_covered)
    lines = []
    for table, own in _by_table(r for r in records if r.covered or r.not_covered).items():
        count = len(set[str]().union(*(of_row[row] for row in set(map(grid.row_name, own)))))
        matched, failed, _ = map(len, grid.features(own))
        lines.append(
            f"Features on {table}: {matched:,} of {count:,} matched, {failed:,} failed, "
            f"{count - matched - failed:,} not tried"
        )
    return lines


def _passes(records: Sequence[Record]) -> list[str]:
    lines = []
    for backend, counts in fired_passes(records).items():
        never = sorted(name for name, count in counts.items() if not count)
        seldom = sorted(f"{name} ({n})" for name, n in counts.items() if 0 < n < _SELDOM)
        lines.append(
            f"Passes and rules of {backend}: {len(counts) - len(never)} of {len(counts)} fired"
        )
        for label, names in ((f"Fewer than {_SELDOM} times", seldom), ("Never", never)):
            listed = (
                ", ".join(names)
                if len(names) <= _MAX_PASSES
                else f"{len(names)} (results.json names them)"
            )
            text = f"{label}: {listed}" if names else ""
            lines += textwrap.wrap(text, _WIDTH, initial_indent="  ", subsequent_indent="    ")
    return lines


def _left_out_by_claims(records: Sequence[Record]) -> list[str]:
    lines = []
    for table, own in _by_table(r for r in records if r.left_out_by_claims).items():
        lines.append(f"The claims of {table} left out {'; '.join(own[0].left_out_by_claims)}.")
        ran = {grid.row_name(record) for record in own if record.programs}
        if names := sorted({grid.row_name(record) for record in own if record.unclaimed} - ran):
            lines.append(f"  No program was left for {abridged(names, _MAX_REMARKS)}.")
    return lines


def _tested(records: Sequence[Record]) -> list[str]:
    tables: dict[str, dict[str, None]] = {}
    for record in records:
        if record.backend_path or record.base:
            source = f" from {record.backend_path}" * bool(record.backend_path)
            against = f" against the base {record.base}" * bool(record.base)
            tables.setdefault(f"{record.backend}{source}{against}", {})[record.table] = None
    return [f"Tested {what} on {', '.join(on)}" for what, on in tables.items()]


def remarks(records: Sequence[Record]) -> list[str]:
    unavailable = {r.table: first_line(r.reason, 400) for r in records if r.unavailable}
    lines = [f"Unavailable on {table}: {reason}" for table, reason in unavailable.items()]
    return lines + list(dict.fromkeys(text for record in records for text in record.remarks))


def _matrix(records: Sequence[Record]) -> list[str]:
    columns, rows = grid.matrix(records)
    if not columns:
        return []
    if len(rows) <= _MAX_ROWS:
        lines = aligned([["operator", *columns], *([name, *row] for name, row in rows.items())])
    else:
        lines = _grouped(columns, rows)
    return [*lines, LEGEND] if any("some" in row for row in rows.values()) else lines


def _grouped(columns: list[str], rows: dict[str, tuple[str, ...]]) -> list[str]:
    groups = grid.alike(rows)
    head, *starts = aligned([*words, "|"] for words in [columns, *(g[0] for g in groups)])
    width = max(_WIDTH - len(head) - 1, _WIDTH // 3)
    lines = [f"{head} {len(rows):,} operators"]
    for start, (_, names) in zip(starts, groups, strict=True):
        first, *rest = textwrap.wrap(printable(", ".join(names)), width) or [""]
        lines += [f"{start} {first}", *(f"{'|':>{len(head)}} {line}" for line in rest)]
    return lines


def listing(title: str, rows: Sequence[Sequence[str]], limit: int = 15) -> list[str]:
    if not rows:
        return []
    more = [f"  … and {len(rows) - limit:,} more"] if len(rows) > limit else []
    return ["", f"{title} ({len(rows):,}):", *(f"  {row}" for row in aligned(rows[:limit])), *more]
