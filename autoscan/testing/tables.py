"""CaseTableTest: one item for each named case and place."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, ClassVar

from autoscan.errors import UsageError
from autoscan.places import Place
from autoscan.programs.cases import FixedCase
from autoscan.testing.base import AutoScanTest


class CaseTableTest(AutoScanTest):
    """Set `cases`, or override `list_cases` if they are costly to make."""

    cases: ClassVar[Iterable[FixedCase]] = ()

    def list_cases(self) -> Iterable[FixedCase]:
        return self.cases

    def test(self, scan_case: FixedCase) -> None:  # type: ignore[override]
        self.run_case(scan_case)

    def collect_cases(self, declared: list[Place]) -> list[tuple[FixedCase, list[Place]]]:
        cases: list[Any] = list(self.list_cases())
        if not cases or not all(isinstance(case, FixedCase) for case in cases):
            raise UsageError("cases must list at least one FixedCase, and nothing else.")
        table = [(case, list(filter(case.runs_on, declared))) for case in cases]
        for case, places in table:
            if not places:
                raise UsageError(
                    f"{case.name} is for {case.places}, which the test does not declare."
                )
        items = Counter((case.name, place) for case, places in table for place in places)
        for (name, place), count in items.items():
            if count > 1:
                raise UsageError(f"{count} cases on {place} have the name {name}.")
        return table
