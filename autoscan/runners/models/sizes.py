"""Sizes for a model's open axes: the first at which it runs, and others to check it at.

Which sizes fit is found by trying them on the reference. A misfit mostly shows in the first layer,
so it costs little, and a run that ends well gives the true values that the check needs anyway.
"""

import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
import simpleeval

from autoscan.oracle.accuracy import stepping
from autoscan.oracle.reference import opsets_of
from autoscan.oracle.walk import Walk, has_reference
from autoscan.programs.dataflow import Dataflow, label_of
from autoscan.programs.feeding import InputWishes, generated_inputs, input_shapes, open_axes
from autoscan.programs.surgery import fitted_to, looks_like_a_shape
from autoscan.programs.testdata import DataSet
from autoscan.runners.models.cases import Misfit, Model
from autoscan.text import first_line

# A group of axes has a size, or a rule that gives it from the sizes of the others.
Rule = Callable[[Mapping[str, int]], int]
Plan = dict[str, int | Rule]

SIZES_ADVICE = "Give sizes that fit with --shape NAME=SIZE, or real data with --inputs."
_FORMULA = re.compile(r"(?=.*[-+*])(?=.*[A-Za-z])[\w\s()]+(?:[-+*][\w\s()]+)+", re.ASCII)
_NAME = re.compile(r"\b[A-Za-z_]\w*")
_FORMULA_START = 4  # of `h` in `14*h`: such a factor stands for a patch or a stride
_IMAGE_SIZES = (64, 224, 256)
# No search makes up a larger batch, axis or input.
_MAX_BATCH, _MAX_SIZE, _MAX_ELEMENTS = 64, 1 << 17, 1 << 24
# The tries that fail may evaluate the nodes of a few whole runs, and this many more. A try
# itself costs about as much as the last number of nodes.
_SPARE_RUNS, _SPARE_NODES, _NODES_PER_TRY = 4, 10_000, 30
_SIZE_TYPES = (onnx.TensorProto.INT64, onnx.TensorProto.INT32, onnx.TensorProto.BOOL)


def with_generated_data(
    proto: onnx.ModelProto,
    remarks: Sequence[str],
    wishes: Sequence[InputWishes],
    seed: int,
    *,
    extra_sizes: bool,
) -> Model:
    """A data set for each of `wishes`, which all name the same axes, and then the extra ones."""
    plain = [generated_inputs(proto, each, seed) for each in wishes]
    remarks = [*remarks, *fitted_to(proto, plain)]
    model = Model(proto, [], remarks)
    if not open_axes(proto):
        model.data_sets = [DataSet(plain[0])]
        return model
    sizer = _Sizer(model, wishes[0], seed)
    outcomes = [sizer.fit(each.shapes) for each in wishes]
    running = [(plan, data) for plan, data in outcomes if isinstance(data, DataSet)]
    misfits = [misfit for _, misfit in outcomes if isinstance(misfit, Misfit)]
    if not running:  # the reference may be what is lacking, so the backend gets its chance
        model.data_sets, model.misfits = [misfit.data for misfit in misfits], misfits
        return model
    model.data_sets = [data for _, data in running]
    for misfit in misfits:
        lead = f"The model runs with {running[0][1].name}, but not with {misfit.data.name}"
        advice = "If it should, a size is baked into the export."
        model.misfits.append(replace(misfit, complaint=f"{lead}: {misfit.reason}\n{advice}"))
    if extra_sizes and not model.flow.is_too_large:
        sizer.vary(running[0][0])
    return model


class _Sizer:
    """Axes that play one role, such as the batch of every input, form a group under one name."""

    def __init__(self, model: Model, wishes: InputWishes, seed: int) -> None:
        self._model, self._flow, self._seed = model, model.flow, seed
        self._ranges, self._axes = wishes.ranges, open_axes(model.proto)
        self._given = {
            name
            for name, places in self._axes.items()
            if name in wishes.shapes or any(tensor in wishes.shapes for tensor, _ in places)
        }
        leaders: dict[Any, str] = {}
        self._group = {name: leaders.setdefault(self._role(name), name) for name in self._axes}
        self._batch = leaders.get("batch")
        self._defaults = input_shapes(model.proto, wishes.shapes)
        self._nodes_left = 0
        self._guesses: list[tuple[int, int]] = []  # of the last misfit: a size, and what might fit

    def _role(self, name: str) -> Any:
        tensor, axis = self._axes[name][0]
        if name in self._given or _FORMULA.fullmatch(name):
            return (name,)
        # The keys and values of all layers of a cache are one family.
        return (re.sub(r"\d+|key|value", "", tensor), axis) if axis else "batch"

    def fit(self, wished: Mapping[str, Sequence[int]]) -> tuple[Plan, DataSet | Misfit]:
        """The default sizes, or else the change that gets furthest, again and again."""
        self._refill()
        self._defaults = input_shapes(self._model.proto, wished)
        plan = self._first_plan()
        if (likely := self._with_cache(plan)) and isinstance(data := self._try(likely), DataSet):
            return likely, data
        first = outcome = self._try(plan, is_asked=True)
        assert first
        steps = {position: step for step, position in enumerate(self._flow.order)}
        while isinstance(outcome, Misfit):
            best, guesses = (plan, outcome), self._guesses
            for changed in [{**plan, **change} for change in self._repairs(plan)]:
                if isinstance(tried := self._try(changed), DataSet):
                    return changed, tried
                if tried and steps[tried.position] > steps[best[1].position]:
                    best, guesses = (changed, tried), self._guesses
            if best[1] is outcome:
                break
            (plan, outcome), self._guesses = best, guesses
        return plan, first

    def _first_plan(self) -> Plan:
        plan: Plan = {}
        for name in dict.fromkeys(self._group.values()):
            tensor, axis = self._axes[name][0]
            plan[name] = self._defaults[tensor][axis]
        for name in [name for name in plan if _FORMULA.fullmatch(name) and name not in self._given]:
            terms = _NAME.findall(name)
            if any(term in self._axes for term in terms) or "*" in name:
                plan |= {term: _FORMULA_START for term in terms if term not in self._axes}
                plan[name] = self._formula(name, terms)
        return plan

    def _formula(self, text: str, terms: Sequence[str]) -> Rule:
        def rule(sizes: Mapping[str, int]) -> int:
            names = {term: sizes[self._group.get(term, term)] for term in terms}
            return int(simpleeval.simple_eval(text, names=names))

        return rule

    def _with_cache(self, plan: Plan) -> Plan | None:
        """A decoder's mask spans the past and the new tokens, even where a misfit would run."""
        kinds: dict[str, str] = {}
        for name in (name for name in plan if name in self._axes and name != self._batch):
            tensors = [tensor.lower() for tensor, axis in self._axes[name] if axis]
            if tensors and not any("encoder" in tensor for tensor in tensors):
                is_mask = all("mask" in tensor for tensor in tensors)
                is_past = any(map(_is_cache, tensors))
                kinds.setdefault("mask" if is_mask else "past" if is_past else "new", name)
        if len(kinds) < 3 or kinds["mask"] in self._given:
            return None
        return plan | {kinds["mask"]: _sum(kinds["past"], kinds["new"])}

    def _repairs(self, plan: Plan) -> Iterator[Mapping[str, int | Rule]]:
        """Relations between axes; sizes that the failing node's operands suggest; usual sizes."""
        sizes = {name: size for name, size in plan.items() if isinstance(size, int)}
        inner = [name for name in plan if name not in self._given and name != self._batch]
        batch = [self._batch] if self._batch else []
        for name in (*inner, *batch):
            others = [other for other in sizes if other not in (name, self._batch)]
            yield from ({name: _sum(a)} for a in others if a in self._given)
            for a, b in itertools.permutations(others, 2) if name in inner else ():
                yield from [{name: _sum(a, b)}] * (a < b)
                yield from [{name: _sum(a, minus=b)}] * (a in self._given)
        free = [name for name in inner if name in sizes]
        sets = [free] * (len(free) > 1) + [[name] for name in (*free, *batch) if name in sizes]
        changes: dict[tuple[tuple[str, int], ...], None] = {}
        for names, (has, wants) in itertools.product(sets, self._guesses):
            scaled = sizes[names[0]] * (wants / has) ** (1 / len(names))
            for size in [round(scaled)] * math.isclose(scaled, round(scaled)) + [wants]:
                changes[tuple((name, size) for name in names)] = None
        for size in (1, *_IMAGE_SIZES):
            changes |= {tuple((name, size) for name in names): None for names in sets}
        yield from map(dict, changes)
        # Where the mask is declared as long as the new tokens, the cache must be empty.
        yield from (
            {name: 0} for name in free if any(_is_cache(t) for t, _ in self._axes.get(name, ()))
        )
        # A traced Reshape may hold the batch and the length at once.
        yield from (dict(change) | dict.fromkeys(batch, 1) for change in changes if batch)

    def vary(self, plan: Plan) -> None:
        """Adds data sets with sizes of 1 and with odd ones, as far as the model runs with them."""
        self._refill()
        model = self._model
        free = {n: s for n, s in plan.items() if isinstance(s, int) and n not in self._given}
        failures: list[tuple[set[str], Misfit]] = []

        def add(changes: Iterable[Mapping[str, int]]) -> set[str]:
            for change in changes:
                if isinstance(tried := self._try({**plan, **change}, is_extra=True), DataSet):
                    model.data_sets.append(tried)
                    return set(change)
                failures.extend([(set(change), tried)] if tried else [])
            return set()

        varied = add(_subsets({name: 1 for name, size in free.items() if size != 1}))
        # Above the default, to pass a baked slice; and unlike each other, to show swapped axes.
        odd = {name: (size + (1 if name == self._batch else 4)) | 1 for name, size in free.items()}
        apart = {
            n: s + 2 * i for i, (n, s) in enumerate(x for x in odd.items() if x[0] != self._batch)
        }
        changed = add(itertools.chain([odd | apart] * (len(apart) > 1), _subsets(odd)))
        for resize in (lambda n: (n // 4) | 1, lambda n: 2 * n, lambda n: n // 2):
            left = {name: resize(size) for name, size in free.items() if name not in changed}
            changed |= add(_subsets({n: s for n, s in left.items() if s > 1 and s != free[n]}))
        model.misfits += [misfit for _, misfit in failures]
        stuck = free.keys() - varied - changed
        for name in (name for name in free if name in stuck):
            own = [(names, misfit) for names, misfit in failures if name in names <= stuck]
            self._explain(name, free[name], own)

    def _explain(self, name: str, size: int, failures: Sequence[tuple[set[str], Misfit]]) -> None:
        """Exporters also declare axes as open that a weight sets, such as the channels."""
        flow, lead = self._flow, f"The axis {name!r} is declared as open, but the model"
        is_trained = any(len(n) == 1 and _reads_weights(flow, m.position) for n, m in failures)
        baked = [m for _, m in failures if not flow.fixed.isdisjoint(flow.reads[m.position])]
        baked = [misfit for misfit in baked if not _reads_weights(flow, misfit.position)]
        if is_trained or not baked:
            self._model.remarks.append(f"{lead} ran at no other size than {size}.")
            return
        complaint = (
            f"{lead} runs only with {name}={size}. With {baked[-1].data.name}: {baked[-1].reason}\n"
            "That size is baked into the export. Export it again without, or declare the axis as "
            "fixed. With --shape, check runs the sizes that you name alone."
        )
        self._model.misfits.append(replace(baked[-1], complaint=complaint))

    def _refill(self) -> None:
        self._nodes_left = _SPARE_RUNS * len(self._flow.order) + _SPARE_NODES

    def _try(
        self, plan: Plan, *, is_asked: bool = False, is_extra: bool = False
    ) -> DataSet | Misfit | None:
        """None for sizes that tell nothing, and once the tries are used up."""
        sizes = self._sizes(plan)
        if sizes is None and is_asked:  # a declared formula that has no value here
            sizes = {n: self._defaults[t][axis] for n, ((t, axis), *_) in self._axes.items()}
        if sizes is None:
            return None
        shapes = {tensor: list(shape) for tensor, shape in self._defaults.items()}
        for name, places in self._axes.items():
            for tensor, axis in places:
                shapes[tensor][axis] = sizes[self._group[name]]
        chosen = [size for name, size in sizes.items() if name not in self._given]
        is_huge = max(map(math.prod, shapes.values())) > _MAX_ELEMENTS
        is_huge |= (
            max(chosen, default=0) > _MAX_SIZE or sizes.get(self._batch or "", 0) > _MAX_BATCH
        )
        if not is_asked and (is_huge or self._nodes_left < 0):
            return None
        shapes = {tensor: shapes[tensor] for places in self._axes.values() for tensor, _ in places}
        inputs = generated_inputs(self._model.proto, InputWishes(shapes, self._ranges), self._seed)
        named = (name for name in plan if name in self._axes)
        label = ", ".join(f"{name}={sizes[name]}" for name in named)
        return self._run(DataSet(inputs, name=label, is_extra=is_extra), is_asked)

    def _sizes(self, plan: Plan) -> dict[str, int] | None:
        plain = {name: size for name, size in plan.items() if isinstance(size, int)}
        try:
            sizes = {
                name: plain[name] if isinstance(s, int) else s(plain) for name, s in plan.items()
            }
        except (KeyError, SyntaxError, simpleeval.InvalidExpression):
            return None
        return sizes if min(sizes.values()) >= 0 else None

    def _run(self, data: DataSet, is_asked: bool) -> DataSet | Misfit | None:
        flow, opsets = self._flow, opsets_of(self._flow.model)
        walk = Walk(flow, data.inputs, bounded=False, rounded=False)
        kept, values = self._model.kept_for(data), dict(data.inputs)
        for count, position in enumerate(stepping(walk, flow), _NODES_PER_TRY):
            node, results = flow.nodes[position], flow.writes[position]
            if all(map(walk.has, results)):
                values |= {name: walk.value(name) for name in results if name in kept}
                is_window = "Conv" in node.op_type or "Pool" in node.op_type
                if is_window and not is_asked and not np.size(walk.value(results[0])):  # type: ignore[arg-type]
                    self._nodes_left -= count
                    return None  # the input is smaller than the window
            elif all(map(walk.has, flow.reads[position])) and has_reference(node, opsets):
                self._nodes_left -= count
                self._guesses = _guesses(flow, walk, position)
                why = first_line(walk.troubles.get(results[0], "no result")).rstrip(".")
                why = re.sub(r"^the reference failed on \w+: \w+: ", "", why)
                return Misfit(data, f"{label_of(node)} ({node.op_type}) fails: {why}.", position)
        values |= {name: walk.value(name) for name in flow.outputs if walk.has(name)}
        self._model.keep_truth(data, values)
        return data


def _is_cache(tensor: str) -> bool:
    return bool(re.search("past|cache(?!_position)", tensor.lower()))


def _sum(*names: str, minus: str | None = None) -> Rule:
    return lambda sizes: sum(sizes[name] for name in names) - (sizes[minus] if minus else 0)


def _subsets(change: Mapping[str, int]) -> Iterator[dict[str, int]]:
    """The largest first. Of many axes, only nearly all or a single one."""
    for count in range(len(change), 0, -1):
        if count == 1 or count >= len(change) - 2:
            yield from map(dict, itertools.combinations(change.items(), count))


def _guesses(flow: Dataflow, walk: Walk, position: int) -> list[tuple[int, int]]:
    """Pairs of a size that a failing node's data has, and one that its constants hold."""
    has, wants = list[int](), list[int]()
    for name in flow.reads[position]:
        if not isinstance(value := walk.value(name), np.ndarray):
            continue
        if name not in flow.fixed:
            has += [*value.shape, value.size]
        elif looks_like_a_shape(value):
            sizes = [int(size) for size in value.flat if size > 0]
            wants += [*sizes, math.prod(sizes), sum(sizes)]
        else:
            wants += value.shape
    pairs = itertools.product(dict.fromkeys(has), dict.fromkeys(wants))
    return [(a, b) for a, b in pairs if a and b and a != b]


def _reads_weights(flow: Dataflow, position: int) -> bool:
    """Trained ones, as opposed to the sizes, masks and indices that a trace leaves behind."""
    fixed = [name for name in flow.reads[position] if name in flow.fixed]
    names = {*fixed, *(n for p in flow.sources_of(fixed) for n in flow.values_read(p))}
    weights = (flow.weights[name] for name in names if name in flow.weights)
    return any(w.data_type not in _SIZE_TYPES and math.prod(w.dims) > 1 for w in weights)
