"""The summary that ends a run: operators × places, and the totals."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

from autoscan.report.results import Record

_MAX_PLACE_COLUMNS = 5
_WORDS = {"failed": "FAIL", "passed": "ok", "xfailed": "known", "skipped": "skip"}


def summary(records: Sequence[Record]) -> list[str]:
    checks: Counter[str] = Counter()
    for record in records:
        checks.update(record["checks"])
    programs = sum(record["programs"] for record in records)
    counts = ", ".join(f"{count:,} {verdict}" for verdict, count in checks.most_common())
    lines = [*_matrix(records), "", f"{programs:,} programs; checks: {counts or 'none'}"]
    covered = {feature for record in records for feature in record.get("covered", ())}
    missed = {feature for record in records for feature in record.get("not_covered", ())} - covered
    if covered or missed:
        lines.append(
            f"Features: {len(covered):,} matched on some place; {len(missed):,} did not "
            '(see "not_covered" in results.json)'
        )
    if known := {issue for record in records for issue in record.get("known", ())}:
        lines.append(
            f"Known issues met: {len(known)}"
            + (f" ({', '.join(sorted(known))})" if len(known) <= 3 else "")
        )
    unavailable = {
        r["place"].partition("-")[0]: r["reason"] for r in records if r.get("unavailable")
    }
    lines += [f"Unavailable on {table}: {reason}" for table, reason in unavailable.items()]
    return lines + list(dict.fromkeys(text for r in records for text in r.get("remarks", ())))


def _matrix(records: Sequence[Record]) -> list[str]:
    ran = [record for record in records if record["checks"] or record["status"] == "failed"]
    by_place = len({record["place"] for record in ran}) <= _MAX_PLACE_COLUMNS
    column_of: Callable[[str], str] = str if by_place else lambda place: place.partition("-")[0]
    cells: dict[str, dict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
    for record in ran:
        cells[row_name(record)][column_of(record["place"])][record["status"]] += 1
    columns = sorted({column for row in cells.values() for column in row})
    rows = [[name, *(_cell(row[c]) for c in columns)] for name, row in sorted(cells.items())]
    corner = "operator" if by_place else "operator (places)"
    return aligned([[corner, *columns], *rows]) if rows else []


def row_name(record: Record) -> str:
    """A test of one operator goes by it; any other by its own name."""
    if subject := record.get("subject"):
        return str(subject)
    if len(record["ops"]) == 1:
        return str(record["ops"][0])
    parts = record["test"].partition("[")[0].split("::")
    return str(parts[-2] if len(parts) > 2 else parts[-1]).removeprefix("Test")


def _cell(statuses: Counter[str]) -> str:
    if statuses.total() == 1:
        return _WORDS[next(iter(statuses))]
    return ", ".join(f"{statuses[s]} {word}" for s, word in _WORDS.items() if statuses[s]) or "-"


def aligned(rows: Iterable[Sequence[str]]) -> list[str]:
    table = list(rows)
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
