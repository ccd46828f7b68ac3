"""Plants an error under each recorded wrong-value issue, and counts those that hide it.

Each reproducer runs on its real backend, and the result of each of its runs is then spoilt in one
of four ways. An issue hides the error if one of them is not red.

python benchmarks/hidden_errors.py
python benchmarks/hidden_errors.py --base installed
"""

import argparse
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from unittest import mock

import ml_dtypes
import numpy as np

from autoscan.cli.common import add_base_option
from autoscan.engine.core import Engine
from autoscan.known.error_limits import WrongValues
from autoscan.known.traces import view_of
from autoscan.oracle.precision import is_real, is_text, magnitude, real
from autoscan.places import Selection, load_config
from autoscan.records.checks import Check
from autoscan.values import Array, Value

MOST_HIDDEN = 0.05
Spoil = Callable[[list[Value]], list[Value]]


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


def each(change: Callable[[Array], Array]) -> Spoil:
    return lambda values: [
        list(map(change, v)) if isinstance(v, list) else v if v is None else change(v)
        for v in values
    ]


def plantings(check: Check) -> Iterator[tuple[str, Spoil]]:
    yield "every element", each(spoilt)
    yield "the last element", each(spoilt_at_the_end)
    if expectation := check.expectation:
        yield "the right result", lambda _: each(spoilt)(expectation.outputs)
    zeros = replace(check, outputs=each(np.zeros_like)(check.outputs or []))
    if check.symptom != "shape" and WrongValues(zeros, view_of(zeros)).are_blank.any():
        yield "all zeros", each(np.zeros_like)


def hides(engine: Engine, check: Check, spoil: Spoil) -> bool:
    """The base, and the parts of the reproducer, give their real results."""
    execute = engine.execute

    def planted(case, *arguments, **options):
        execution = execute(case, *arguments, **options)
        if case.model is not check.case.model or not execution.run:
            return execution
        # An optimiser's model would be run, and these outputs ignored.
        evidence = replace(execution.run.evidence, rewritten=None)
        outputs = check.outputs if execution.run.evidence.rewritten else execution.run.outputs
        run = replace(execution.run, outputs=spoil(list(outputs)), evidence=evidence)
        return replace(execution, run=run, later=())

    with mock.patch.object(engine, "execute", planted):
        result = engine.check(check.case, check.place, check.inputs)
    return not result.failed and not result.agrees


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("ids", nargs="*", default=["*"], help="ids or globs; by default, all")
    add_base_option(parser)
    arguments = parser.parse_args()
    tried, hiding = 0, 0
    with Engine(load_config().with_base(arguments.base)) as engine, np.errstate(all="ignore"):
        listed = Selection(engine.config, []).listed_places()
        for issue in engine.known.issues:
            is_chosen = any(fnmatchcase(issue.id, pattern) for pattern in arguments.ids)
            if not is_chosen or not issue.symptoms & {"value", "special"}:
                continue
            if not (place := engine.matcher.home_of(issue, listed)):
                print(f"not run  {issue.id}")
                continue
            check = engine.matcher.reproduce(issue, place)
            if not issue.covers_failure(check) or not check.outputs:
                print(f"not live {issue.id}")
                continue
            tried += 1
            # A flipped boolean, or zeros, may be the very bug.
            new = [p for p in plantings(check) if repr(p[1](check.outputs)) != repr(check.outputs)]
            if ways := [way for way, spoil in new if hides(engine, check, spoil)]:
                hiding += 1
                print(f"hides    {issue.id}: an error in {'; '.join(ways)}", flush=True)
    print(f"{hiding} of {tried} wrong-value issues hide a gross error ({hiding / tried:.1%})")
    return hiding > MOST_HIDDEN * tried


if __name__ == "__main__":
    sys.exit(main())
