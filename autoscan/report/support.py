"""The support table: what each device was seen to run, by operator, opset and type."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from autoscan.records import Record
from autoscan.report import grid
from autoscan.text import escaped, markdown_table

COLUMNS = (
    *("Operator", "Support", "Programs"),
    *("Opsets", "Types", "Attributes", "Refusals", "Known bugs"),
)
HEADING, _EMPTY = "# Operator support", "These runs recorded none."
LEGEND = (
    "Each number in brackets counts programs. Opsets, types and attributes are those of the "
    "programs that matched the reference; what is not listed was not seen to work. The types are "
    "those of the first operand and the first result."
)
_OUTCOMES = {
    "matched": "matched",
    **{each: each for each in grid.EXPLAINED},
    "refusals": "refused",
    "failed": "failed",
}
_MAX_REFUSALS = 4
Aspects = defaultdict[str, Counter[str]]


class SupportTable(NamedTuple):
    device: str  # its table in places.toml
    backend: str  # with its version
    rows: list[list[str]]  # plain text, under COLUMNS


def support_tables(records: Sequence[Record]) -> list[SupportTable]:
    """Runs with different versions of a backend get a table each."""
    backends = {r.table: r.backend for r in records if r.backend}  # older campaigns name none
    found: dict[tuple[str, str], dict[str, Aspects]] = defaultdict(dict)
    for record in records:
        support = record.support
        if record.unclaimed and record.subject:
            support = {record.subject: {"unclaimed": {record.unclaimed: 1}}}
        for op, aspects in support.items():
            ops = found[record.table, record.backend or backends.get(record.table, "")]
            for aspect, counts in aspects.items():
                ops.setdefault(op, defaultdict(Counter))[aspect].update(counts)
    order = grid.in_order(device for device, _ in found)
    return [
        SupportTable(*key, [_row(op, aspects) for op, aspects in sorted(found[key].items())])
        for key in sorted(found, key=lambda key: (order.index(key[0]), key[1]))
    ]


def _row(op: str, aspects: Aspects) -> list[str]:
    programs, refusals = aspects["programs"], aspects["refusals"]
    commonest = dict(sorted(refusals.items(), key=lambda pair: (-pair[1], pair[0]))[:_MAX_REFUSALS])
    more = f"; and {len(refusals) - len(commonest)} more" * (len(refusals) > len(commonest))
    return [
        op,
        _word(programs),
        ", ".join(f"{programs[key]} {word}" for key, word in _OUTCOMES.items() if programs[key]),
        _counts(dict(sorted(aspects["opsets"].items(), key=lambda pair: pair[0].zfill(3)))),
        *(_counts(dict(sorted(aspects[key].items()))) for key in ("types", "attributes")),
        _counts(commonest, "; ") + more if programs else "; ".join(sorted(aspects["unclaimed"])),
        _counts(dict(sorted(aspects["known"].items()))),
    ]


def _word(programs: Counter[str]) -> str:
    if not programs:
        return "not claimed"
    if programs["failed"]:
        return "failing"
    if not programs["matched"]:
        return "no"
    return "partly" if programs.total() > programs["matched"] else "yes"


def _counts(counts: Mapping[str, int], separator: str = ", ") -> str:
    return separator.join(f"{name} ({count})" for name, count in counts.items())


def is_support_markdown(head: bytes) -> bool:
    starts = (f"{HEADING}\n\n{text[:40]}".encode() for text in (LEGEND, _EMPTY))
    return head.startswith(tuple(starts))


def support_markdown(records: Sequence[Record]) -> str:
    tables = support_tables(records)
    blocks = [HEADING, LEGEND if tables else _EMPTY]
    for device, backend, rows in tables:
        words = Counter(row[1] for row in rows)
        heading = device if backend in ("", device) else f"{device}: {backend}"
        totals = ", ".join(f"{word}: {count}" for word, count in sorted(words.items())[::-1])
        blocks += [f"## {escaped(heading)}", f"Operators: {totals}."]
        blocks.append(markdown_table([COLUMNS, *rows]))
    return "\n\n".join(blocks) + "\n"
