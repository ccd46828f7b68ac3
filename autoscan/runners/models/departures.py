"""Whether a model agrees with its source, and the first tensor at which it departs."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from autoscan.oracle import Tolerance
from autoscan.oracle.accuracy import MARGIN, decibels, relative_error, root_mean_square, stepping
from autoscan.oracle.estimate import Estimate
from autoscan.oracle.precision import distance, is_real, is_text, magnitude, precision_of, real
from autoscan.oracle.walk import Walk
from autoscan.programs.dataflow import is_random, label_of
from autoscan.programs.testdata import DataSet
from autoscan.runners.models.cases import Model, Source
from autoscan.runners.models.sources import DoesNotRun
from autoscan.values import Array, Value, tensors_in

# One shaken run tells the noise of a large tensor. A few elements, or a near tie, need several.
_ENOUGH_ELEMENTS, _SHAKEN_RUNS = 64, 8


def attach(model: Model, source: Source) -> None:
    """Extra sizes stay where the source takes them too. It may also take some that the model
    does not, which is the model's fault."""
    model.source = source
    for data in list(model.data_sets):
        try:
            source.tensors(data, model.flow.outputs)
        except DoesNotRun:
            if not data.is_extra:
                raise
            model.data_sets.remove(data)
            model.remarks.append(f"{source.name} does not run with {data.name}: that is left out.")
    for index, misfit in enumerate(model.misfits):
        if misfit.data in model.data_sets or misfit.complaint:
            continue
        try:
            source.tensors(misfit.data, model.flow.outputs)
        except DoesNotRun:
            continue
        complaint = (
            f"{source.name} runs with {misfit.data.name}, and the model does not: {misfit.reason}\n"
            "A size is baked into the export. Export it again without, or name the sizes that "
            "you need with --shape."
        )
        model.misfits[index] = replace(misfit, complaint=complaint)
        return


@dataclass(frozen=True)
class Departure:
    tensor: str
    message: str


def first_departure(
    model: Model,
    data: DataSet,
    seen: Mapping[str, Value],
    given: Mapping[str, Value],
    *,
    is_right: bool,
) -> Departure | None:
    """`seen` has a backend's tensors, and `is_right` tells that its errors are roundings alone.

    `given` has its results of the nodes that the reference cannot tell, such as random ones.
    """
    source, flow = model.source, model.flow
    assert source
    theirs = source.tensors(data, flow.outputs)
    if source.limit is not None:
        # A backend's bug is no fault of the model, so the reference then stands in for it.
        ours = seen if is_right else model.truth(data, flow.outputs, given)
        pairs = {}
        for name in (name for name in flow.outputs if name in ours and name in theirs):
            if isinstance(pair := _alike(ours[name], theirs[name]), str):
                return Departure(name, f"The output {name!r} {pair} ({source.name}).")
            pairs[name] = pair
        if isinstance(source.limit, Tolerance):
            return _beyond_tolerance(source, pairs, source.limit)
        return _below(source, pairs, source.limit)
    names = sorted(theirs, key=lambda name: flow.producers.get(name, -1))
    truth = {**seen, **model.truth(data, set(names), given)}
    names = [name for name in names if name in truth]
    shaken = _Shaken(model, data, given, theirs)
    for index, name in enumerate(names):
        pair = _alike(truth[name], theirs[name])
        if isinstance(pair, str):
            how = f"it {pair}"
        else:
            backend = flat(seen[name]) if is_right and name in seen else None
            how = _beyond_rounding(*pair, backend, shaken, name)
        if how:
            return Departure(name, _message(model, source, name, names[:index], how))
    return None


def flat(value: Value) -> Array:
    """The elements of a tensor, or of all tensors of a sequence."""
    return np.concatenate([np.ravel(each) for each in tensors_in(value)] or [np.zeros(0)])


def _alike(ours: Value, theirs: Value) -> tuple[Array, Array] | str:
    """Both as vectors, or how their forms differ."""
    own, other = ([list(t.shape) for t in tensors_in(value)] for value in (ours, theirs))
    # Exporters write a vector of predictions as a column.
    if own != other and not (len(other) == 1 == len(other[0]) and own == [[*other[0], 1]]):
        own, other = (shapes[0] if len(shapes) == 1 else shapes[:3] for shapes in (own, other))
        return f"has the shape {own}, and in the source {other}"
    a, b = flat(ours), flat(theirs)
    if is_text(a.dtype) != is_text(b.dtype):
        return f"holds {'text' if is_text(a.dtype) else 'numbers'}, and in the source it does not"
    return (a.astype(str), b.astype(str)) if is_text(a.dtype) else (a, b)


def _beyond_rounding(
    truth: Array, theirs: Array, ours: Array | None, shaken: "_Shaken", name: str
) -> str:
    """How the source's tensor differs from the true one, if rounding does not explain that."""
    ours = ours if ours is not None and ours.shape == truth.shape else None
    if not is_real(truth.dtype):
        wrong = truth != theirs
        for other in shaken.runs(name, _SHAKEN_RUNS) if wrong.any() else ():
            wrong &= truth == other.astype(truth.dtype)
            if not wrong.any():
                break
        first = int(wrong.argmax()) if wrong.any() else None
        if first is None:
            return ""
        count = f"{np.count_nonzero(wrong):,} of {wrong.size:,} elements differ"
        return f"{count}, the first being {truth[first]} where the source has {theirs[first]}"
    with np.errstate(over="ignore"):  # what overflows the source's type is infinite there
        truth = np.where(np.isinf(theirs) & (truth.astype(theirs.dtype) == theirs), theirs, truth)
    apart, size = root_mean_square(distance(truth, theirs)), root_mean_square(magnitude(truth))
    if not math.isfinite(apart):
        return "it is NaN or infinite where the source is not, or the other way round"
    allowed = 0.0 if ours is None else MARGIN * root_mean_square(magnitude(distance(ours, truth)))
    runs = 1 if truth.size >= _ENOUGH_ELEMENTS else _SHAKEN_RUNS
    for other in shaken.runs(name, runs) if apart > allowed else ():
        if apart <= (allowed := max(allowed, root_mean_square(magnitude(distance(other, truth))))):
            break
    if apart <= (allowed := max(allowed, MARGIN * shaken.unit * size)):
        return ""
    explained = f"{decibels(allowed / size):.0f} dB or more" if size else "none of that"
    snr = decibels(relative_error(truth, theirs) or math.inf)
    worst = float(distance(truth, theirs).max())
    return f"its SNR is {snr:.0f} dB, with errors up to {worst:.2g}; rounding explains {explained}"


class _Shaken:
    """Runs of the model in which every float is off by chance, by the margin times a rounding."""

    def __init__(
        self, model: Model, data: DataSet, given: Mapping[str, Value], theirs: Mapping[str, Value]
    ) -> None:
        self._flow, self._inputs, self._given = model.flow, data.inputs, given
        self._names, self._runs = set(theirs), list[dict[str, Value]]()
        types = [t.dtype for value in theirs.values() for t in tensors_in(value)]
        units = [precision_of(dtype).unit for dtype in types if is_real(dtype)]
        self.unit = max(units, default=0.0)  # the source's own, which may be coarser
        self._random = np.random.default_rng(0)

    def runs(self, name: str, count: int) -> Iterator[Array]:
        for index in range(count):
            if index == len(self._runs):
                self._runs.append(self._run())
            if name in self._runs[index]:
                yield flat(self._runs[index][name])

    def _run(self) -> dict[str, Value]:
        flow = self._flow
        walk, found = Walk(flow, self._inputs, bounded=False, rounded=False), {}
        for name in self._inputs:
            self._shake(walk, name)
        for position in stepping(walk, flow):
            for name in flow.writes[position]:
                if name in self._given:
                    walk.pin(name, self._given[name])
                if walk.has(name) and name not in flow.fixed:
                    self._shake(walk, name)
                if walk.has(name) and name in self._names:
                    found[name] = walk.value(name)
        return found

    def _shake(self, walk: Walk, name: str) -> None:
        datum = walk.datum(name)
        if not isinstance(datum, Estimate) or not is_real(datum.dtype):
            return
        value = real(datum.value)
        if not (value == np.rint(value)).all():  # such as a mask, which no rounding touches
            unit = MARGIN * max(self.unit, precision_of(datum.dtype).unit)
            noise = self._random.standard_normal(value.shape, np.float32)
            with np.errstate(all="ignore"):
                walk.pin(name, np.asarray(value + value * noise * unit).astype(datum.dtype))


def _beyond_tolerance(
    source: Source, pairs: Mapping[str, tuple[Array, Array]], tolerance: Tolerance
) -> Departure | None:
    for name, (ours, theirs) in pairs.items():
        gap = real(ours != theirs) if is_text(ours.dtype) else distance(ours, theirs)
        limit = tolerance.atol + tolerance.rtol * magnitude(theirs) if is_real(ours.dtype) else 0.0
        if count := np.count_nonzero(wrong := gap > limit):
            worst = int(np.where(wrong, gap, 0.0).argmax())
            said = (
                f"{count:,} of {wrong.size:,} elements of {name!r} miss the tolerance against "
                f"{source.name}. The worst is {ours[worst]!s}, where that has {theirs[worst]!s}."
            )
            return Departure(name, f"{said}\n{_advice(source)}, or allow more with --atol.")
    return None


def _below(
    source: Source, pairs: Mapping[str, tuple[Array, Array]], min_snr: float
) -> Departure | None:
    """Labels count only where there are no numbers: by the share of them that differs."""
    numbers, labels = dict[str, float](), dict[str, float]()
    for name, (ours, theirs) in pairs.items():
        if is_real(ours.dtype) or ours.dtype in (np.int8, np.uint8):
            numbers[name] = relative_error(ours, theirs) or 0.0
        elif ours.size:
            labels[name] = math.sqrt(np.mean(ours != theirs))
    name, error = max((numbers or labels).items(), key=lambda entry: entry[1], default=("", 0.0))
    if decibels(error) >= min_snr:
        return None
    snr = f"an SNR of {decibels(error):.1f} dB" if math.isfinite(error) else "no finite error"
    said = f"The output {name!r} has {snr} against {source.name}, and {min_snr:g} dB are required."
    return Departure(name, f"{said}\n{_advice(source)}, or accept less with --min-snr.")


def _advice(source: Source) -> str:
    if source.flow:
        return "Mend or leave out the layers that add the most error"
    return "Leave the limit out to learn whether rounding explains that"


def _message(model: Model, source: Source, name: str, agreeing: list[str], how: str) -> str:
    flow = model.flow
    node = flow.nodes[flow.producers[name]] if name in flow.producers else None
    of_node = f", the result of {label_of(node)} ({node.op_type})" if node else ""
    lines = [f"The model departs from {source.name} at {name!r}{of_node}: {how}."]
    before = flow.sources_of([name])
    earlier = [each for each in agreeing if flow.producers.get(each) in before]
    if chance := next((flow.nodes[p] for p in sorted(before) if is_random(flow.nodes[p])), None):
        lines.append(
            f"{label_of(chance)} ({chance.op_type}) is random. Was the model exported in training "
            "mode?"
        )
    elif earlier:
        lines.append(f"It still agrees at {earlier[-1]!r}: compare the nodes between the two.")
    else:
        lines.append("To narrow it down, give inner tensors too, under the model's names for them.")
    return "\n".join([*lines, "If the difference is meant, as after quantising, give --min-snr."])
