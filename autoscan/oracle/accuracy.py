"""How far a model's tensors are from those of the same model in float64."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping

import numpy as np

from autoscan.oracle.precision import is_real, magnitude, real
from autoscan.oracle.walk import Walk
from autoscan.programs.dataflow import Dataflow
from autoscan.values import Array, Feeds, Value

# Two right computations differ by about as much as each differs from the truth. This leaves room
# for one that sums in a worse order.
MARGIN = 8.0
_DITHERED_SHARE = 1 / 8


def stepping(walk: Walk, flow: Dataflow) -> Iterator[int]:
    """The position of each node, while the walk holds its operands and its results."""
    for position in flow.order:
        walk.step(position)
        yield position
        walk.release(position)


def true_values(
    flow: Dataflow,
    inputs: Feeds,
    wanted: Collection[str],
    given: Mapping[str, Value] | None = None,
    *,
    change: Callable[[str, Array], Array] | None = None,
    rounded: bool = False,
) -> dict[str, Value]:
    """Those of the `wanted` tensors that the reference can compute, with no rounding between nodes.

    `given` replaces results, such as those of random nodes, and `change` may alter any.
    """
    walk, found = Walk(flow, inputs, bounded=False, rounded=rounded), {}
    computed = flow.producers.keys() & wanted
    for position in stepping(walk, flow) if computed else ():
        for name in flow.writes[position]:
            if given and name in given:
                walk.pin(name, given[name])
            if walk.has(name):
                value = walk.value(name)
                is_changing = change and isinstance(value, np.ndarray)
                if is_changing and (changed := change(name, value)) is not value:  # type: ignore[misc,arg-type]
                    walk.pin(name, changed.astype(walk.datum(name).dtype))  # type: ignore[union-attr]
                if name in wanted:
                    found[name] = value
        if len(found) == len(computed):
            break
    return found | {
        name: walk.value(name) for name in wanted if name not in found and walk.has(name)
    }


def dither(random: np.random.Generator, value: Array) -> Array:
    """Moves some elements by one step of eight bits, as an error before a quantisation may."""
    moves = random.choice((-1, 1), value.shape) * (random.random(value.shape) < _DITHERED_SHARE)
    if is_real(value.dtype):
        return value + moves * magnitude(value).max(initial=0.0) / 128
    if value.dtype.kind not in "iu":
        return value
    limits = np.iinfo(value.dtype)
    return np.clip(value.astype(np.int64) + moves, limits.min, limits.max)


def root_mean_square(x: Array) -> float:
    with np.errstate(all="ignore"):
        return math.sqrt(float(np.mean(np.square(real(x))))) if x.size else 0.0


def relative_error(actual: Value, truth: Value) -> float | None:
    """The error's RMS over the truth's. Infinite for a stray NaN; None for unlike tensors."""
    if not (isinstance(actual, np.ndarray) and isinstance(truth, np.ndarray)):
        return None
    if actual.shape != truth.shape or actual.dtype.kind in "OUSc":
        return None
    finite = np.isfinite(want := real(truth))
    error, size = (
        root_mean_square(real(actual)[finite] - want[finite]),
        root_mean_square(want[finite]),
    )
    if not math.isfinite(error):
        return math.inf
    return error / size if size else math.inf if error else 0.0


def decibels(error: float) -> float:
    """The signal-to-noise ratio for a relative error."""
    return -20 * math.log10(error) if error else math.inf
