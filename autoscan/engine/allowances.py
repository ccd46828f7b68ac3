"""Judging a wrong value again, with the liberties that `allow` in places.toml can grant."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from autoscan.findings.checks import Case, Check
from autoscan.oracle import Comparison, Expectation, compare
from autoscan.places import Table
from autoscan.places.config import ALLOWANCES
from autoscan.values import Feeds


def may_be_allowed(case: Case, comparison: Comparison | None) -> bool:
    difference = comparison.difference if comparison else None
    return bool(difference and difference.symptom in ("value", "special") and not case.stored)


def compared_allowing(
    allow: Collection[str], case: Case, inputs: Feeds, outputs: Any, table: Table
) -> tuple[Expectation, Comparison]:
    expectation = case.reference.expect(inputs, allow=allow)
    rules: dict[str, Any] = {"tolerance": case.tolerance, "special_values": table.special_values}
    return expectation, compare(expectation, outputs, **rules)


def with_hint(check: Check, table: Table) -> Check:
    """Names the further values of `allow` that would explain a mismatch."""

    def explains(*more: str) -> bool:
        allow = (*table.allow, *more)
        expectation, found = compared_allowing(
            allow, check.case, check.inputs, check.outputs, table
        )
        return not expectation.disputed and not found.difference

    needed = [name for name in ALLOWANCES if name not in table.allow]
    if not (needed and may_be_allowed(check.case, check.comparison) and explains(*needed)):
        return check
    for name in reversed(list(needed)):
        if others := [other for other in needed if other != name]:
            needed = others if explains(*others) else needed
    listed = ", ".join(f'"{name}"' for name in (*table.allow, *needed))
    hint = f"If the device is meant to work so, allow = [{listed}] in [{table.name}] explains this."
    return replace(check, message=f"{check.message}\n{hint}")
