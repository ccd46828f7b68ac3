"""Judges the uncut model where carried bounds cannot: by how far right builds are from float64."""

import functools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from autoscan.oracle import Expectation, Reference, Tolerance, compare
from autoscan.oracle.accuracy import MARGIN, dither, root_mean_square, true_values
from autoscan.oracle.precision import distance, is_real, magnitude, precision_of, real
from autoscan.oracle.results import Expected
from autoscan.programs.dataflow import Dataflow
from autoscan.programs.segments import is_layer
from autoscan.records.checks import Case, Check, Verdict
from autoscan.runners.models.cases import Model, ModelCase
from autoscan.runners.models.segments import is_wide
from autoscan.runners.models.survey import Survey
from autoscan.values import Array, Value

# A few roundings at least, since a small tensor may be exact by luck.
_LEAST_ROUNDINGS = 4
# For the largest of many errors, which varies less than a single one, and for flipped steps.
_LARGEST_MARGIN, _QUANTISED_MARGIN = 4.0, 3.0
# Bounds that are carried through more layers admit anything, and cost a third of the check's time.
# Behind a jump they start from wider errors.
_MAX_LAYERS, _MAX_LAYERS_BEHIND = 128, 4
_QUANTISED_WORDS = ("Quantize", "QLinear", "QGemm", "QAttention", "NBits")


def is_too_deep(flow: Dataflow) -> bool:
    return sum(is_layer(flow.nodes[position]) for position in flow.order) > _MAX_LAYERS


def is_loosely_judged(whole: Check) -> bool:
    """Whether the carried bounds and masks could hide a fault of the uncut build."""
    if whole.verdict is Verdict.DISPUTED:
        return True
    if whole.verdict not in (Verdict.MATCH, Verdict.FALLBACK) or whole.case.tolerance:
        return False
    entries = whole.expectation.expected if whole.expectation else ()
    tensors = (each for each in entries if isinstance(each, Expected) and not each.law)
    return any(e.mask.any() or is_wide(e.value, e.bound, e.value.dtype) for e in tensors)


@dataclass
class UncutJudge:
    """The segments were right, so their distance from float64 shows what rounding does here."""

    model: Model
    own: ModelCase
    whole: Check
    survey: Survey
    unjudged: list[str] = field(default_factory=list)  # the outputs that it could not compare

    def stray_case(self) -> Case | None:
        """The case that the uncut model fails, if it strays far from the build with cuts."""
        outputs, names = self.whole.outputs, self.own.flow.outputs
        if outputs is None or len(outputs) != len(names):
            return None
        for position, (name, uncut) in enumerate(zip(names, outputs, strict=True)):
            cut = self.survey.values.get(name)
            if isinstance(cut, np.ndarray) and _is_malformed(uncut, cut):
                held: tuple[Array, float] | None = cut, 0.0
            elif not isinstance(cut, np.ndarray) or name in self.survey.by_chance:
                self.unjudged += [name] * (cut is not None)
                continue
            elif name in self.survey.steered and not self._are_jumps_steady:
                held = self._behind_jumps(name, uncut, cut)
            else:
                held = self._near(name, uncut, cut)
            if held:
                expected = [*outputs[:position], held[0], *outputs[position + 1 :]]
                return self.whole.case.held_to(expected, Tolerance(held[1]))
        return None

    def _near(self, name: str, uncut: Value, cut: Array) -> tuple[Array, float] | None:
        """What was expected, and with which tolerance, if `uncut` is too far from that."""
        truth = self._truth.get(name)
        if not isinstance(truth, np.ndarray) or truth.shape != cut.shape:
            self.unjudged.append(name)
            return None
        if not isinstance(uncut, np.ndarray) or uncut.shape != cut.shape:
            return cut, 0.0
        if not is_real(cut.dtype) and not (self._quantising and cut.dtype.kind in "iu"):
            return None if np.array_equal(uncut, cut) else (cut, 0.0)
        finite = np.isfinite(real(cut)) & np.isfinite(real(truth))
        apart = root_mean_square(distance(uncut, cut)[finite])
        least = _least_error(cut) if is_real(cut.dtype) else 1 / MARGIN
        allowed = MARGIN * max(root_mean_square(distance(cut, truth)[finite]), least)
        if apart <= allowed or apart <= (allowed := max(allowed, self._flip_noise(name))):
            return None
        return cut, allowed

    def _behind_jumps(self, name: str, uncut: Value, cut: Array) -> tuple[Array, float] | None:
        """An ArgMax, say, may flip only where its operands are about as near as their errors."""
        flow, steered = self.own.flow, self.survey.steered
        nodes = flow.sources_of([name], flow.producers.keys() - steered)
        if sum(is_layer(flow.nodes[position]) for position in nodes) > _MAX_LAYERS_BEHIND:
            self.unjudged.append(name)
            return None
        comparison = compare(self._blurred(nodes, [name]), [uncut])
        if not (difference := comparison.difference):
            self.unjudged += [name] * (comparison.verdict != "match")
            return None
        if difference.wrong is None or not isinstance(uncut, np.ndarray):
            return cut, 0.0
        return (np.where(difference.wrong, cut, uncut), 0.0) if uncut.shape == cut.shape else None

    @functools.cached_property
    def _are_jumps_steady(self) -> bool:
        """Then no right build takes another turn, and what follows is as smooth as any layer."""
        flow = self.own.flow
        for position in self.survey.jumps:
            expectation = self._blurred([position], flow.writes[position])
            # TopK first gives the values themselves, which merely move with their errors.
            turns = expectation.expected[flow.nodes[position].op_type == "TopK" :]
            if expectation.disputed or any(
                isinstance(each, Expected) and (each.mask.any() or each.bound.any())
                for each in turns
            ):
                return False
        return True

    def _blurred(self, nodes: Iterable[int], outputs: list[str]) -> Expectation:
        """What these nodes may give, from operands that are off as a right build's may be."""
        try:
            part, feeds = self.own.flow.part(set(nodes), outputs, self.survey.steering.__getitem__)
        except KeyError as name:
            return Expectation(outputs, disputed=f"there is no value for {name}")
        errors = {name: self._radius(name, value) for name, value in feeds.items()}
        return Reference(part).expect(feeds, errors={n: e for n, e in errors.items() if e})

    def _radius(self, name: str, value: Value) -> float:
        truth = self._truth.get(name)
        if name not in self.own.flow.producers or not isinstance(value, np.ndarray):
            return 0.0
        if not isinstance(truth, np.ndarray) or truth.shape != value.shape:
            return math.inf
        if not is_real(value.dtype):
            return self._flip_noise(name) if value.dtype.itemsize == 1 else 0.0
        gap = magnitude(distance(value, truth))
        typical = MARGIN * max(root_mean_square(gap), _least_error(value))
        largest = _LARGEST_MARGIN * float(gap.max(initial=0.0))
        return max(typical, largest, self._flip_noise(name))

    @functools.cached_property
    def _wanted(self) -> set[str]:
        return {*self.own.flow.outputs, *self.survey.steering} & self.model.flow.producers.keys()

    @functools.cached_property
    def _truth(self) -> Mapping[str, Value]:
        return {**self.own.data.inputs, **self.model.truth(self.own.data, self._wanted)}

    @functools.cached_property
    def _quantising(self) -> set[str]:
        """The tensors that go into and come out of a quantisation."""
        flow = self.model.flow
        nodes = (n for n in flow.nodes if any(word in n.op_type for word in _QUANTISED_WORDS))
        return {name for node in nodes for name in (node.input[0], node.output[0])} - flow.fixed

    @functools.cached_property
    def _shaken(self) -> Mapping[str, Value]:
        random = np.random.default_rng(0)

        def change(name: str, value: Array) -> Array:
            return dither(random, value) if name in self._quantising else value

        return true_values(self.model.flow, self.own.data.inputs, self._wanted, change=change)

    def _flip_noise(self, name: str) -> float:
        """How far a tensor may move because quantised values flip."""
        if not self._quantising:
            return 0.0
        shaken, truth = self._shaken.get(name), self._truth.get(name)
        if not isinstance(shaken, np.ndarray) or np.shape(truth) != shaken.shape:  # type: ignore[arg-type]
            return math.inf
        return _QUANTISED_MARGIN * root_mean_square(magnitude(distance(shaken, truth)))  # type: ignore[arg-type]


def _is_malformed(uncut: Value, cut: Array) -> bool:
    """In a way that neither chance nor rounding explains."""
    if not isinstance(uncut, np.ndarray) or (uncut.dtype, uncut.ndim) != (cut.dtype, cut.ndim):
        return True
    is_wide_type = is_real(cut.dtype) and not precision_of(cut.dtype).narrow
    return is_wide_type and bool(np.isfinite(cut).all() and np.isnan(uncut).any())


def _least_error(value: Array) -> float:
    return _LEAST_ROUNDINGS * precision_of(value.dtype).unit * root_mean_square(magnitude(value))


def held_near_truth(model: Model, own: ModelCase, case: Case, first: Check) -> Case | None:
    """For an extra size: the outputs may be about as far from float64 as they were at the first.

    That needs no bounds and no second build. What misses it is then checked in full.
    """
    names = own.flow.outputs
    before, now = (model.truth(data, names) for data in (model.data_sets[0], own.data))
    if first.symptom:  # an excused wrong result is no measure
        return None
    if first.outputs is None or not all(name in before and name in now for name in names):
        return None
    expected: list[Expected | list[Expected] | None] = []
    for name, seen in zip(names, first.outputs, strict=False):
        truth, true_before = now[name], before[name]
        match truth, seen, true_before:
            case np.ndarray(), np.ndarray(), np.ndarray():
                expected.append(_about(truth, seen, true_before, case.tolerance))
            case _:
                return None
    return expecting(case, Expectation(names, expected, from_spec=True))


def expecting(case: Case, expectation: Expectation) -> Case:
    """The same build, whose digest and size are kept: a large model takes seconds to tell them."""
    other = replace(case, stored=expectation, tolerance=None)
    vars(other).update(digest=case.digest, nbytes=case.nbytes)
    return other


def _about(truth: Array, seen: Array, true_before: Array, tolerance: Tolerance | None) -> Expected:
    with np.errstate(over="ignore"):
        value = truth.astype(seen.dtype)
    bound: Array | float = 0.0  # integers must be exact
    if is_real(seen.dtype) and seen.shape == true_before.shape:
        gap = float(magnitude(distance(seen, true_before)).max(initial=0.0))
        share = max(gap, _least_error(seen)) / (root_mean_square(magnitude(seen)) or 1.0)
        bound = _LARGEST_MARGIN * share * root_mean_square(magnitude(value))
        if tolerance:
            bound = np.minimum(bound, tolerance.atol + tolerance.rtol * magnitude(value))
    return Expected(value, np.broadcast_to(bound, value.shape), np.zeros(value.shape, bool))
