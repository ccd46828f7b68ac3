"""Judging a wrong value again, with the liberties that `allow` in places.toml can grant."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from autoscan.oracle import Comparison, Expectation, settle
from autoscan.places import Table, TargetType
from autoscan.places.config import ALLOWANCES
from autoscan.records.checks import Case, Check
from autoscan.values import Feeds


def may_be_allowed(case: Case, comparison: Comparison | None) -> bool:
    difference = comparison.difference if comparison else None
    return bool(difference and difference.symptom in ("value", "special") and not case.stored)


def compared_allowing(
    allow: Collection[str], case: Case, inputs: Feeds, outputs: Any, table: Table
) -> tuple[Expectation, Comparison]:
    rules: dict[str, Any] = {"tolerance": case.tolerance, "special_values": table.special_values}
    return settle(case.reference.expect(inputs, allow=allow), outputs, **rules)


def _may_have_tf32(table: Table) -> bool:
    """It is a mode of GPUs. Only a provider or a plug-in, of which we know little, may be one."""
    if table.target is not TargetType.NNAdapter:
        return table.target is TargetType.CUDA
    device = table.settings.get("provider") or table.settings.get("device") or ""
    is_packaged = table.backend.startswith("autoscan.")
    return not (is_packaged or device.upper().startswith("CPU"))


def with_hint(check: Check, table: Table) -> Check:
    """Names the further values of `allow` that would explain a mismatch."""

    def explains(*more: str) -> bool:
        allow = (*table.allow, *more)
        expectation, found = compared_allowing(
            allow, check.case, check.inputs, check.outputs, table
        )
        return not expectation.disputed and not found.difference

    needed = [name for name in ALLOWANCES if name not in table.allow]
    needed = [name for name in needed if name != "tf32" or _may_have_tf32(table)]
    if not (needed and may_be_allowed(check.case, check.comparison) and explains(*needed)):
        return check
    for name in reversed(list(needed)):
        if others := [other for other in needed if other != name]:
            needed = others if explains(*others) else needed
    listed = ", ".join(f'"{name}"' for name in (*table.allow, *needed))
    hint = f"If the device is meant to work so, allow = [{listed}] in [{table.name}] explains this."
    return replace(check, message=f"{check.message}\n{hint}")
