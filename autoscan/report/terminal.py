"""The summary that ends a run: operators × places, and the totals."""

import os
import textwrap
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from autoscan.oracle.results import share_compared
from autoscan.report import grid
from autoscan.report.results import Record
from autoscan.text import aligned, counted, first_line, printable

_MAX_ROWS, _MAX_REMARKS, _MAX_CAUSES, _WIDTH = 24, 12, 30, 120
LEGEND = "ok: every item there was checked; some: some were; -: it has no item there"


def summary(records: Sequence[Record]) -> list[str]:
    lines = _matrix(records)
    if len({record["place"] for record in records}) > grid.MAX_PLACE_COLUMNS:
        lines += ["", *aligned(grid.coverage(records)), ""]
        matched = grid.axes_matched(records)
        lines += aligned([f"Matched on {table}:", axes] for table, axes in matched.items())
    return [*lines, "", *map(printable, totals(records))]


def failures(records: Sequence[Record], out: Path) -> list[str]:
    """One line for each cause, the worst first. `out` holds the folders."""
    if not any(record["failures"] for record in records):
        return []
    from autoscan.report import causes  # it loads onnx, which xdist's controller is spared

    groups = causes.by_cause(records, causes.facts_in(out, records))
    shown = Path(os.path.relpath(out)) if out.absolute().is_relative_to(Path.cwd()) else out
    rows = [group.row(shown) for group in groups]
    lines = listing("Failures by cause", rows, _MAX_CAUSES)
    if len(rows) > _MAX_CAUSES:
        counts = Counter(row[0] for row in rows[_MAX_CAUSES:])
        lines[-1] += f": {', '.join(f'{count} {name}' for name, count in counts.items())}"
    return [*lines, "Each folder has a repro.py and an issue.md. Run one: autoscan replay FOLDER"]


def check_counts(records: Sequence[Record]) -> str:
    checks = grid.total(records, "checks").most_common()
    programs = counted(sum(record["programs"] for record in records), "program")
    counts = ", ".join(f"{count:,} {verdict}" for verdict, count in checks)
    line = f"{programs}; checks: {counts or 'none'}"
    if elements := grid.total(records, "elements"):
        share = share_compared(elements["compared"], elements["masked"])
        line += f"; elements compared in the matches: {share}"
    return line


def totals(records: Sequence[Record]) -> list[str]:
    lines = [check_counts(records)]
    covered, missed = grid.features(records)
    if covered or missed:
        lines.append(
            f"Features: {len(covered):,} matched on some place; {len(missed):,} did not "
            "(autoscan report lists them)"
        )
    lines += _tested(records) + _left_out_by_claims(records)
    if known := grid.total(records, "known"):
        names = f" ({', '.join(sorted(known))})" if len(known) <= 3 else ""
        lines.append(f"Known issues met: {len(known)}{names}")
    said = remarks(records)
    if len(said) > _MAX_REMARKS:
        said[_MAX_REMARKS:] = [f"… and {counted(len(said) - _MAX_REMARKS, 'more remark')}"]
    return lines + said


def _left_out_by_claims(records: Sequence[Record]) -> list[str]:
    tables: dict[str, list[Record]] = {}
    for record in filter(lambda record: "left_out_by_claims" in record, records):
        tables.setdefault(grid.axes_of(record["place"]).table, []).append(record)
    lines = []
    for table, own in tables.items():
        lines.append(f"The claims of {table} left out {'; '.join(own[0]['left_out_by_claims'])}.")
        skipped = [record for record in own if "unclaimed" in record]
        ran = {grid.row_name(record) for record in own if record["programs"]}
        if names := sorted(set(map(grid.row_name, skipped)) - ran):
            more = f" and {len(names) - _MAX_REMARKS} more" * (len(names) > _MAX_REMARKS)
            lines.append(f"  No program was left for {', '.join(names[:_MAX_REMARKS])}{more}.")
    return lines


def _tested(records: Sequence[Record]) -> list[str]:
    tables: dict[tuple[str, str], dict[str, None]] = {}
    for record in records:
        if path := record.get("backend_path"):
            tables.setdefault((record["backend"], path), {})[
                grid.axes_of(record["place"]).table
            ] = None
    return [f"Tested {name} from {path} on {', '.join(on)}" for (name, path), on in tables.items()]


def remarks(records: Sequence[Record]) -> list[str]:
    unavailable = {
        grid.axes_of(record["place"]).table: first_line(record.get("reason", ""), 400)
        for record in records
        if record.get("unavailable")
    }
    lines = [f"Unavailable on {table}: {reason}" for table, reason in unavailable.items()]
    return lines + list(dict.fromkeys(text for r in records for text in r.get("remarks", ())))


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
