"""Which places a run takes: places.toml's `enabled`, narrowed or widened by `--place`."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from autoscan.errors import UsageError, suggest
from autoscan.places.config import Config
from autoscan.places.place import Place, TargetType


class Selection:
    def __init__(self, config: Config, patterns: Iterable[str] = ()) -> None:
        self.config = config
        self.patterns = tuple(pattern.strip().lower() for pattern in patterns)
        self._used: set[str] = set()

    def selects(self, place: Place) -> bool:
        table = self.config.tables.get(place.table)
        enabled = table is None or table.enabled
        matching = [
            p for p in self.patterns if _matches(p, place) and (enabled or _asks_for(p, place))
        ]
        self._used.update(matching)
        return bool(matching) if self.patterns else enabled

    def selects_with_suites(self, place: Place) -> bool:
        """For a variant that the packaged suites take whenever they take its whole target."""
        table, own = self.config.tables.get(place.table), self.config.tables.get(place.target.value)
        is_taken = place.target.value in self.patterns if self.patterns else True
        return bool(table and table.with_suites and own and own.enabled and is_taken)

    def names(self, table: str) -> bool:
        """Whether it was asked for by its name, alone or at the head of an id."""
        return any(pattern.partition("-")[0] == table for pattern in self.patterns)

    def spells_out(self, place: Place) -> bool:
        """Whether an id or a glob selects it, and not just the name of its target or variant."""
        exact = (p for p in self.patterns if set(p) & set("-*?["))
        return any(_matches(pattern, place) for pattern in exact)

    def require_possible_patterns(self) -> None:
        """Catch a misspelt target or variant before any test is collected."""
        for pattern in self.patterns:
            head = pattern.partition("-")[0]
            is_plain = not set(head) & set("*?[")
            # A test may name a device that is not configured here.
            if is_plain and head not in self._names() and not head.startswith("nnadapter."):
                raise UsageError(
                    f"--place {pattern} selects nothing. {suggest(head, self._names())}"
                )

    def require_every_pattern_used(self, offered: Iterable[Place]) -> None:
        """Call it after `selects` has seen all of `offered`."""
        for pattern in self.patterns:
            if pattern not in self._used:
                raise UsageError(
                    f"--place {pattern} selects nothing. {self._why(pattern, offered)}"
                )

    def listed_places(self) -> list[Place]:
        """The selected places of places.toml, for commands that have no test to declare them."""
        listed = [place for table in self.config.tables.values() for place in table.places()]
        for pattern in self.patterns:
            try:
                exact = Place.parse(pattern)
            except UsageError:
                continue
            if exact not in listed and not self.config.why_unlisted(exact):
                listed.append(exact)
        selected = [place for place in listed if self.selects(place)]
        self.require_every_pattern_used(listed)
        return selected

    def _names(self) -> dict[str, None]:
        return dict.fromkeys([*(target.value for target in TargetType), *self.config.tables])

    def _why(self, pattern: str, offered: Iterable[Place]) -> str:
        names = self._names()
        if pattern in names:
            return "Nothing here declares or enables it."
        return suggest(pattern, sorted({p.id for p in offered}) if "-" in pattern else names)


def _matches(pattern: str, place: Place) -> bool:
    names = (place.id, place.table, place.target.value)
    return any(fnmatchcase(name, pattern) for name in names)


def _asks_for(pattern: str, place: Place) -> bool:
    """`arm.sve*` names arm.sve256; `arm`, `arm*` and `*-fp32-*` do not."""
    head = pattern.partition("-")[0]
    return head == place.table or "." in head
