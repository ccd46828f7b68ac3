"""The summary that ends a run: operators × places, and the totals."""

import textwrap
from collections.abc import Sequence

from autoscan.report import grid
from autoscan.report.results import Record
from autoscan.report.text import aligned, counted, first_line, printable

_MAX_ROWS, _MAX_REMARKS, _WIDTH = 24, 12, 120
LEGEND = "ok: every item there was checked; some: some were; -: it has no item there"


def summary(records: Sequence[Record]) -> list[str]:
    lines = _matrix(records)
    if len({record["place"] for record in records}) > grid.MAX_PLACE_COLUMNS:
        lines += ["", *aligned(grid.coverage(records)), ""]
        matched = grid.axes_matched(records)
        lines += aligned([f"Matched on {table}:", axes] for table, axes in matched.items())
    return [*lines, "", *map(printable, totals(records))]


def check_counts(records: Sequence[Record]) -> str:
    checks = grid.total(records, "checks").most_common()
    programs = counted(sum(record["programs"] for record in records), "program")
    counts = ", ".join(f"{count:,} {verdict}" for verdict, count in checks)
    return f"{programs}; checks: {counts or 'none'}"


def totals(records: Sequence[Record]) -> list[str]:
    lines = [check_counts(records)]
    covered, missed = grid.features(records)
    if covered or missed:
        lines.append(
            f"Features: {len(covered):,} matched on some place; {len(missed):,} did not "
            "(autoscan report lists them)"
        )
    if known := grid.total(records, "known"):
        names = f" ({', '.join(sorted(known))})" if len(known) <= 3 else ""
        lines.append(f"Known issues met: {len(known)}{names}")
    said = remarks(records)
    if len(said) > _MAX_REMARKS:
        said[_MAX_REMARKS:] = [f"… and {counted(len(said) - _MAX_REMARKS, 'more remark')}"]
    return lines + said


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
