"""report.md, for a CI job's summary. Its lists are cut short, since those have a size limit."""

from collections.abc import Sequence

from autoscan.report import grid
from autoscan.report.outcome import Report
from autoscan.report.terminal import LEGEND, base_lists, totals
from autoscan.text import escaped, fenced, first_line, markdown_table, printable

_MAX_ROWS, _MAX_REPLAYS, _MAX_CELL = 50, 20, 4000
HEADING = "# autoscan: "


def markdown(report: Report) -> str:
    blocks = [f"{HEADING}{escaped(report.conclusion[1])}", escaped(report.settings())]
    blocks += [escaped(report.against())] if report.against() else []
    notices = [*report.holes, *report.warnings][:_MAX_ROWS]
    blocks += [f"> **Note:** {escaped(notice)}" for notice in notices]
    if report.records:
        blocks.append(_table(grid.coverage(report.records)))
    blocks.append(_table([["Totals"], *([line] for line in totals(report.records))]))
    for title, rows in report.tables().items():
        if rows:
            blocks += [f"## {title} ({len(rows):,})", _table([["Operator", "Place", ""], *rows])]
    for title, (rows, _) in base_lists(report.records).items():
        if rows:
            blocks += [f"## {title} ({len(rows):,})", _table([["Severity", "On", "", ""], *rows])]
    if replays := [
        printable(failure.replay) for failure in list(report.failures.values())[:_MAX_REPLAYS]
    ]:
        blocks += ["## Replay", fenced("\n".join(replays), "sh")]
    columns, words = grid.matrix(report.records)
    if columns:
        groups = [[*row, ", ".join(names)] for row, names in grid.alike(words)]
        table = _table([[*columns, "operators"], *groups], limit=4 * _MAX_ROWS)
        blocks += ["## Operators × places", table, LEGEND]
    return "\n\n".join(blocks) + "\n"


def _table(rows: Sequence[Sequence[str]], limit: int = _MAX_ROWS) -> str:
    shown = [[first_line(printable(cell), _MAX_CELL) for cell in row] for row in rows[: limit + 1]]
    more = len(rows) - len(shown)
    return markdown_table(shown) + (f"\n\nreport.html has {more:,} more." if more else "")
