"""Whether the operators left after optimisation are the expected ones."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from autoscan.backends.protocol import CONTROL
from autoscan.records.checks import Check, ExpectedOps
from autoscan.workers.pool import Pool


def wrong_operators(pool: Pool, check: Check) -> str | None:
    expected, evidence = check.case.expected_ops, check.evidence
    if not expected or not evidence:
        return None
    left = evidence.native_ops if expected.native else evidence.onnx_ops
    if left is None:
        return None
    missing, surplus = _difference(expected.names, left)
    if missing:
        if expected.native:
            pool.request(check.place, "require_operators", missing)
        return f"The optimised graph lacks {missing}. It has {list(left)}."
    if surplus and expected.exact:
        return (
            f"The optimised graph also has {surplus}. It should have only {list(expected.names)}."
        )
    control = evidence.facts.get(CONTROL)
    if expected.due_to_passes and control and _is_as_good(control, expected, evidence.native_ops):
        names = ", ".join(map(str, check.case.options.passes))
        without = list(control["native_ops"])
        return f"{names} did not fire. Without it the graph is no different: it has {without}."
    return None


def unproven_passes(pool: Pool, check: Check) -> str | None:
    """Why a right result says nothing about the passes that were asked for, if it does not."""
    case, evidence = check.case, check.evidence
    if not case.options.passes or not evidence:
        return None
    if expected := case.expected_ops:
        is_proven = (evidence.native_ops if expected.native else evidence.onnx_ops) is not None
    else:
        is_proven = pool.info(check.place).checks_passes or evidence.native_ops is not None
    if is_proven:
        return None
    names = ", ".join(map(str, case.options.passes))
    return f"the backend does not report its operators, so nothing shows that {names} ran"


def _is_as_good(
    control: Mapping[str, Any], expected: ExpectedOps, native_ops: Sequence[str] | None
) -> bool:
    """A fused Conv is still a Conv, so the passes may also show by what they took away."""
    ops = control["native_ops" if expected.native else "onnx_ops"]
    if ops is None:
        return False
    missing, surplus = _difference(expected.names, ops)
    _, taken_away = _difference(native_ops or (), control["native_ops"])
    return not missing and not (surplus if expected.exact and expected.native else taken_away)


def _difference(wanted: Sequence[str], present: Sequence[str]) -> tuple[list[str], list[str]]:
    """What is missing, and what is left over. A wanted name may be a glob."""
    missing, rest = [], list(present)
    for name in sorted(wanted, key=lambda name: "*" in name):
        if found := next((each for each in rest if fnmatchcase(each, name)), None):
            rest.remove(found)
        else:
            missing.append(name)
    return missing, rest
