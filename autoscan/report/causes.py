"""A run's failures, grouped by cause, with the worst first."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from autoscan.errors import UsageError
from autoscan.findings.folders import load_facts
from autoscan.findings.labels import Severity
from autoscan.report import grid
from autoscan.report.results import Record
from autoscan.text import first_line
from autoscan.triage.dedup import Seen
from autoscan.triage.signature import Signature

Facts = Mapping[str, Any]  # failure.json, of any release


@dataclass
class Group:
    """The failures of one cause. The first one stands for them."""

    facts: Facts
    paths: list[str] = field(default_factory=list)
    places: dict[str, None] = field(default_factory=dict)

    @property
    def title(self) -> str:
        plain = f"{self.facts.get('verdict')}: {self.facts.get('message')}"
        return first_line(str(self.facts.get("title") or plain), 100)

    def row(self, out: Path) -> list[str]:
        tables = ", ".join(dict.fromkeys(grid.axes_of(place).table for place in self.places))
        more = f" and {len(self.paths) - 1} more" if self.paths[1:] else ""
        return [Severity.of_facts(self.facts), tables, f"{out / self.paths[0]}{more}", self.title]


def by_cause(records: Iterable[Record], failures: Mapping[str, Facts]) -> list[Group]:
    """`failures` has the facts of each path that the records name."""
    places: dict[str, dict[str, None]] = {}
    for record in records:
        for path in filter(failures.__contains__, record["failures"]):
            places.setdefault(path, {})[record["place"]] = None
    signatures = {path: signature_in(failures[path]) for path in places}

    def order(path: str) -> tuple[int, bool, int, str]:
        """The failure that needs least explains the others."""
        facts, signature = failures[path], signatures[path]
        needed = len(signature.features) if signature else 0
        return Severity.of_facts(facts).rank, not facts.get("shrunk"), needed, path

    seen, groups = Seen(), dict[Signature | str, Group]()
    for path in sorted(places, key=order):
        signature = signatures[path]
        key = (signature and seen.explanation(signature)) or signature or path
        if key not in groups:
            groups[key] = Group(failures[path])
            seen.signatures += [signature] if signature else []
        groups[key].paths.append(path)
        groups[key].places |= places[path]
    return sorted(groups.values(), key=lambda g: (Severity.of_facts(g.facts).rank, g.title))


def facts_in(out: Path, records: Sequence[Record]) -> dict[str, Facts]:
    found: dict[str, Facts] = {}
    for path in {path for record in records for path in record["failures"]}:
        try:
            found[path] = load_facts(out / path)
        except UsageError as error:
            found[path] = {"title": str(error)}
    return found


def signature_in(facts: Facts) -> Signature | None:
    """Older folders have none."""
    try:
        return Signature.from_json(facts["signature"])
    except (KeyError, TypeError, ValueError, AttributeError):
        return None
