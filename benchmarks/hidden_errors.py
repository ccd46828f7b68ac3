"""Plants a gross error under each recorded wrong-value issue, and counts those that hide it.

Each reproducer runs on its real backend, and its result is then spoilt in three ways. An issue
hides the error if any of them is still `known`.
"""

import sys
from collections.abc import Callable, Iterator
from dataclasses import replace

import ml_dtypes
import numpy as np

from autoscan.backends.protocol import Evidence, Run
from autoscan.engine.core import Engine
from autoscan.engine.execution import Execution
from autoscan.findings.checks import Check, Verdict
from autoscan.oracle.precision import is_real, is_text, magnitude, real
from autoscan.places import Selection, load_config
from autoscan.values import Array, Value

MOST_HIDDEN = 0.05


def spoilt(tensor: Array) -> Array:
    """Off by 1000, or by 39% where that is more. A type too small for that gets its far end."""
    if tensor.dtype.kind == "b":
        return np.asarray(~tensor)
    if is_text(tensor.dtype):
        return tensor
    limits = (ml_dtypes.finfo if is_real(tensor.dtype) else ml_dtypes.iinfo)(tensor.dtype)
    # Backends give the largest float for infinity.
    x = np.where(np.abs(real(tensor)) < 3e38, real(tensor), 0.0)
    moved = np.where(magnitude(x) > 2000, 0.61 * x, x + 1000)
    far = 0.8 * np.where(x < (float(limits.min) + float(limits.max)) / 2, limits.max, limits.min)
    return np.where(moved <= float(limits.max), moved, real(far)).astype(tensor.dtype)


def spoilt_at_the_end(tensor: Array) -> Array:
    changed = tensor.copy()
    changed.reshape(-1)[-1:] = spoilt(tensor).reshape(-1)[-1:]
    return changed


def plantings(check: Check) -> Iterator[tuple[str, list[Value]]]:
    def each(change: Callable[[Array], Array], values: list[Value]) -> list[Value]:
        return [
            list(map(change, v)) if isinstance(v, list) else v if v is None else change(v)
            for v in values
        ]

    if check.outputs:
        yield "every element", each(spoilt, check.outputs)
        yield "the last element", each(spoilt_at_the_end, check.outputs)
    if check.expectation:
        yield "the right result", each(spoilt, check.expectation.outputs)


def hides(engine: Engine, check: Check, outputs: list[Value]) -> bool:
    """The backend gives these outputs for the reproducer. Its parts give their real ones."""
    # An optimiser's model would be run, and these outputs ignored.
    evidence = replace(check.evidence or Evidence(), rewritten=None)
    execution = Execution(check.expectation, 0.0, Run(outputs, evidence))
    with engine.repeating(False):
        planted = engine.check(check.case, check.place, check.inputs, execution)
    return planted.verdict is Verdict.KNOWN


def main() -> int:
    tried, hiding = 0, 0
    with Engine(load_config()) as engine, np.errstate(all="ignore"):
        listed = Selection(engine.config, []).listed_places()
        for issue in engine.known.issues:
            if issue.withdrawn or not issue.symptoms & {"value", "special"}:
                continue
            if not (place := engine.matcher.home_of(issue, listed)):
                print(f"not run  {issue.id}")
                continue
            check = engine.matcher.reproduce(issue, place)
            if not issue.covers_failure(check):
                print(f"not live {issue.id}")
                continue
            tried += 1
            # A flipped boolean may be the very bug.
            planted = [each for each in plantings(check) if repr(each[1]) != repr(check.outputs)]
            if ways := [way for way, outputs in planted if hides(engine, check, outputs)]:
                hiding += 1
                print(f"hides    {issue.id}: an error in {'; '.join(ways)}", flush=True)
    print(f"{hiding} of {tried} wrong-value issues hide a gross error ({hiding / tried:.1%})")
    return hiding > MOST_HIDDEN * tried


if __name__ == "__main__":
    sys.exit(main())
