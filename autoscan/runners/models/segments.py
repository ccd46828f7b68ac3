"""Checks a model segment by segment, each against the reference of the values that entered it."""

import functools
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np

from autoscan.backends.protocol import Run
from autoscan.engine.core import Engine
from autoscan.engine.execution import Execution
from autoscan.oracle import Comparison, Expectation, Limits, Tolerance, compare
from autoscan.oracle.estimate import Datum, Estimate, is_exact
from autoscan.oracle.precision import DType, hidden_digits, is_real, magnitude, precision_of
from autoscan.oracle.reference import opsets_of
from autoscan.oracle.walk import Walk, has_reference
from autoscan.places import Place
from autoscan.programs.dataflow import Dataflow, is_random
from autoscan.programs.segments import choose_cuts, is_jump, is_layer, parts_by_weight
from autoscan.records.checks import Case, Check, Verdict
from autoscan.runners.models.survey import EXPLAINED, RIGHT, Omission, Survey
from autoscan.values import Array, Feeds, Value, tensors_in
from autoscan.workers.process import RequestFailed

# A bound is wide from this share of the values, where a fault of 5% or 0.1% begins to hide.
_WIDE_IF_NARROW, _WIDE = 0.02, 3e-4
_SAMPLE = 4096


@functools.lru_cache(2)  # the model as it is, and at a place's precision
def first_cuts(flow: Dataflow) -> set[str]:
    return choose_cuts(flow, functools.partial(has_reference, opsets=opsets_of(flow.model)))


class Surveyor:
    """`settle` gets a failing check of a few nodes, and gives it back as it is, or as known."""

    def __init__(
        self,
        engine: Engine,
        place: Place,
        flow: Dataflow,
        whole: Check,
        settle: Callable[[Check], Check] | None,
        say: Callable[[str], None],
        more_cuts: Collection[str] = (),
    ) -> None:
        """`whole` is the uncut model's check. Without `settle`, wrong segments are only listed."""
        self._engine, self._place, self._flow, self._whole = engine, place, flow, whole
        self._settle, self._say = settle, say
        self._table = engine.config.tables[place.table]
        self._survey = Survey()
        self._cuts = {*first_cuts(flow), *more_cuts} - set(flow.outputs)
        self._rounded: set[str] = set()  # the tensors that depend on a rounding anywhere before
        self._refused: set[str] = set()  # operators of which a node did not run alone

    def run(self) -> Survey:
        """Segments that are too wide or masked are cut further, in a second build."""
        survey = self._survey
        self._pass()
        if self._finer and not survey.failure:
            self._cuts |= self._finer
            self._pass()
        survey.unreferenced = self._walk.unreferenced
        flow, live = self._flow, set(self._flow.order)
        read = {name for position in survey.compared for name in flow.reads[position]}
        survey.compared |= {flow.producers[name] for name in read if flow.is_literal(name)}
        for position in range(len(self._flow.nodes)):
            if position in survey.compared:
                survey.omitted.pop(position, None)
            elif position not in live:
                survey.omitted[position] = Omission("unused", "no output needs its result")
            elif position not in survey.omitted:
                survey.omitted[position] = Omission(
                    "not reached", "no compared node reads its result"
                )
        return survey

    def _pass(self) -> None:
        flow, whole = self._flow, self._whole
        self._walk = Walk(flow, whole.inputs, Limits.of(self._table), allow=self._table.allow)
        self._inexact: set[str] = set()
        self._wide: set[str] = set()
        self._finer: set[str] = set()
        self._survey.omitted.clear()
        if flow.is_too_large:
            for part in parts_by_weight(flow):
                self._check_part(part)
        elif whole.outputs is None:
            self._split(flow.order, whole.message)
        elif not self._cuts:
            self._compare(flow.order, whole.case, whole.inputs, whole.outputs)
        else:
            self._say(f"{self._place}: building with {len(self._cuts):,} cuts")
            case = Case(flow.exposing(self._cuts), whole.case.options)
            if (refusal := self._try(flow.order, case, whole.inputs)) is not None:
                self._split(flow.order, refusal)

    def _try(self, positions: Sequence[int], case: Case, inputs: Feeds) -> str | None:
        """Builds, runs and compares. Gives the backend's message if it has no result."""
        pool = self._engine.pool
        try:
            pool.compile(case, self._place)
            run = pool.run(self._place, inputs)[0]
        except RequestFailed as failure:
            return failure.message
        outputs = run.outputs
        if run.evidence.rewritten is not None:  # an optimiser gives a model, which the engine runs
            outputs = self._engine.judge(case, self._place, inputs).outputs or ()
        if len(outputs) != len(case.model.graph.output):
            return "the number of outputs is wrong"
        self._survey.evidence = self._survey.evidence or run.evidence
        self._compare(positions, case, inputs, outputs)
        return None

    def _split(self, positions: Sequence[int], message: str) -> None:
        """In halves, or around the operators that the backend has named or refused before."""
        nodes = self._flow.nodes
        positions = [p for p in positions if nodes[p].op_type != "Constant" or self._is_output(p)]
        named = {w for w in re.findall(r"\w+", message.partition("\n")[0]) if w in self._refused}
        suspects = [i for i, p in enumerate(positions) if nodes[p].op_type in named]
        edges = {edge for index in suspects for edge in (index, index + 1)}
        if not 0 < len(suspects) <= len(positions) // 4:
            edges = {len(positions) // 2}
        starts = sorted({0, *edges})
        for start, stop in zip(starts, [*starts[1:], len(positions)], strict=True):
            self._check_part(positions[start:stop])

    def _is_output(self, position: int) -> bool:
        return any(name in self._flow.outputs for name in self._flow.writes[position])

    def _check_part(self, positions: Sequence[int]) -> None:
        flow, walk = self._flow, self._walk
        positions = list(self._reachable(positions))
        if not positions:
            return
        self._say(
            f"{self._place}: {len(self._survey.compared):,} of {len(flow.nodes):,} nodes done"
        )
        inside = set(positions)
        outputs = [
            name
            for position in positions
            for name in flow.writes[position]
            if name in self._cuts
            or name in flow.outputs
            or not (inside.issuperset(flow.readers[name]) or flow.is_literal(name))
        ]
        if not outputs:  # Constant nodes alone: their readers bring them along
            return
        model, inputs = flow.part(positions, outputs, walk.value)
        case = Case(model, self._whole.case.options)
        if (refusal := self._try(positions, case, inputs)) is None:
            return
        if len(positions) > 1:
            del model, case, inputs
            self._split(positions, refusal)
        else:
            self._without_result(positions[0], case, inputs)

    def _reachable(self, positions: Sequence[int]) -> Iterator[int]:
        """Those whose operands have values, from earlier parts or from each other."""
        flow, walk, coming = self._flow, self._walk, set[str]()
        for position in positions:
            for name in flow.reads[position]:
                if flow.is_literal(name) and not walk.has(name):
                    walk.step(flow.producers[name])
            if all(name in coming or walk.has(name) for name in flow.reads[position]):
                coming.update(flow.writes[position])
                yield position
            else:
                reason = "it reads a tensor that neither the backend nor the reference computes"
                self._survey.omitted[position] = Omission("not reached", reason)

    def _without_result(self, position: int, case: Case, inputs: Feeds) -> None:
        """The backend does not run this node. Later ones get the reference's values."""
        flow, walk = self._flow, self._walk
        self._refused.add(flow.nodes[position].op_type)
        check = self._engine.check(case, self._place, inputs)
        if check.failed and not check.lost_coverage:
            check = self._wrong(position, check)
        said = check.message.partition("\n")[0][:200]
        if check.verdict in EXPLAINED:
            self._note_explained(position, check)
            omission = Omission("known", f"it does not run: {', '.join(check.known) or said}")
        elif check.failed and not check.lost_coverage:
            omission = Omission("failed", f"{check.verdict}: {said}")
        else:
            omission = Omission(
                "open" if check.verdict is Verdict.DISPUTED else "unsupported", said
            )
        self._survey.omitted[position] = omission
        walk.step(position)
        values = {name: walk.value(name) for name in flow.writes[position] if walk.has(name)}
        if not values and (second := self._engine.second_reference.outputs(case, inputs)):
            values = dict(zip((info.name for info in case.model.graph.output), second, strict=True))
        for name, value in values.items():
            walk.pin(name, value)
        walk.release(position)

    def _compare(
        self, positions: Sequence[int], case: Case, inputs: Feeds, outputs: Sequence[Value]
    ) -> None:
        flow, walk = self._flow, self._walk
        actual = dict(zip((info.name for info in case.model.graph.output), outputs, strict=True))
        for position in positions:
            walk.step(position)
            for name in flow.writes[position]:
                if name in walk.troubles or not is_exact(walk.datum(name)):
                    self._inexact.add(name)
                is_telling = name in actual or is_layer(flow.nodes[position])
                if is_telling and walk.has(name) and _is_wide(walk.datum(name)):
                    self._wide.add(name)
            self._note_erratic(position)
            for name in (name for name in flow.writes[position] if name in actual):
                self._judge(name, actual, case, inputs)
            walk.release(position)

    def _note_erratic(self, position: int) -> None:
        flow, walk, survey = self._flow, self._walk, self._survey
        node, results, read = (
            flow.nodes[position],
            flow.writes[position],
            flow.values_read(position),
        )
        reads_rounded = not self._rounded.isdisjoint(read)
        if reads_rounded or not self._inexact.isdisjoint(results):
            self._rounded.update(results)
        jumps = reads_rounded and is_jump(node)
        if is_random(node) or not survey.by_chance.isdisjoint(read):
            survey.by_chance.update(results)
        elif jumps or not survey.steered.isdisjoint(read):
            survey.jumps += [position] * (jumps and position not in survey.jumps)
            operands = (n for n in flow.reads[position] if n not in flow.weights and walk.has(n))
            kept = (n for n in operands if jumps or n not in survey.steered)
            survey.steering |= {name: walk.value(name) for name in kept}
            survey.steered.update(results)

    def _note_explained(self, position: int, check: Check) -> None:
        if self._settle:
            self._survey.explained.append(check)
        else:
            self._survey.wrong[position] = f"{check.verdict}: {', '.join(check.known)}"

    def _judge(self, name: str, actual: dict[str, Value], case: Case, inputs: Feeds) -> None:
        flow, walk, survey = self._flow, self._walk, self._survey
        expectation, value = walk.expectation(name), actual[name]
        comparison = self._against(expectation, value)
        segment = flow.sources_of([name], walk.pinned)
        if comparison.difference:
            comparison = self._confirmed(name, comparison, expectation, actual, case, inputs)
        inner = {n for p in segment for n in flow.writes[p]} & self._inexact
        if comparison.verdict == "disputed" or comparison.masked or inner & self._wide:
            self._finer |= inner - actual.keys()
        if comparison.verdict == "disputed":
            kind = "no reference" if segment & walk.unreferenced else "open"
            survey.omitted |= dict.fromkeys(segment, Omission(kind, comparison.reason))
        else:
            survey.compared |= segment
        survey.comparisons[name], survey.values[name] = comparison, value
        # A value of another type or shape would make later segments invalid.
        is_malformed = comparison.difference and comparison.difference.wrong is None
        walk.pin(name, walk.value(name) if is_malformed and walk.has(name) else value)

    def _against(self, expectation: Expectation, value: Value) -> Comparison:
        return compare(expectation, [value], special_values=self._table.special_values)

    def _confirmed(
        self,
        name: str,
        comparison: Comparison,
        expectation: Expectation,
        actual: dict[str, Value],
        case: Case,
        inputs: Feeds,
    ) -> Comparison:
        """Runs a wrong segment alone, where known issues and the second reference have a say."""
        position = self._flow.producers[name]
        if case is self._whole.case and self._whole.verdict not in (
            Verdict.MATCH,
            Verdict.DISPUTED,
        ):
            return comparison  # it is the uncut model's own failure
        alone = self._alone(name)
        if alone.verdict is Verdict.DISPUTED and not alone.known:
            return replace(comparison, verdict="disputed", difference=None, reason=alone.message)
        is_explained = alone.verdict in EXPLAINED or alone.known
        if not is_explained and not (alone.failed and alone.comparison):
            # A backend may read a tensor in more digits than it shows of it.
            expected = alone.case.reference.expect(
                alone.inputs, errors=_last_digits(alone.inputs), allow=self._table.allow
            )
            if (blurred := self._against(expected, actual[name])).agrees:
                return replace(blurred, verdict="match")
            if not blurred.difference and blurred.masked:
                return blurred
            if self._whole.failed:
                return comparison
            alone = self._in_context(name, expectation, actual, case, inputs)
        check = self._wrong(position, alone) if alone.failed else alone
        if check.verdict in EXPLAINED or (check.known and not check.failed):
            self._note_explained(position, check)
        return comparison

    def _alone(self, name: str) -> Check:
        """With the sizes that it uses as constants, and if it passes so, with their computation."""
        flow, walk = self._flow, self._walk
        stops = walk.pinned | (flow.fixed - flow.constants), walk.pinned
        for segment in dict.fromkeys(frozenset(flow.sources_of([name], each)) for each in stops):
            model, feeds = flow.part(segment, [name], walk.value)
            with self._engine.repeating(False):
                check = self._engine.check(
                    Case(model, self._whole.case.options), self._place, feeds
                )
            if check.verdict not in RIGHT:
                break
        return check

    def _in_context(
        self, name: str, expected: Expectation, actual: dict[str, Value], case: Case, inputs: Feeds
    ) -> Check:
        """The segment fails only within this build, so that is held to the segment's result."""
        bounds = [float(bound.max(initial=0.0)) for bound in tensors_in(expected.bounds[0])]
        outputs = actual | {name: expected.outputs[0]}
        held = case.held_to(list(outputs.values()), Tolerance(max(bounds, default=0.0)))
        seen = Execution(held.stored, 0.0, Run(list(actual.values())), later=())
        return self._engine.check(held, self._place, inputs, seen)

    def _wrong(self, position: int, check: Check) -> Check:
        """Only the first failure that nothing excuses is settled. Later ones are listed."""
        survey = self._survey
        if self._settle and not survey.failure:
            check = self._settle(check)
            survey.failure = check if check.failed else None
        if check.failed:
            survey.wrong[position] = check.message.partition("\n")[0][:200]
        return check


def _is_wide(datum: Datum) -> bool:
    if not isinstance(datum, Estimate) or datum.error is None:
        return False
    return is_wide(datum.value, datum.error, datum.dtype)


def is_wide(value: Array, error: Array, dtype: DType) -> bool:
    """Whether a bound on these values lets a slight fault through."""
    stride = max(1, value.size // _SAMPLE) | 1
    error, value = error.flat[::stride], value.flat[::stride]
    if not is_real(dtype):
        return bool(np.count_nonzero(error) > error.size / 8)
    share = _WIDE_IF_NARROW if precision_of(dtype).narrow else _WIDE
    return bool(error.sum() > share * magnitude(value).sum())


def _last_digits(feeds: Feeds) -> dict[str, Array]:
    return {
        name: hidden_digits(value)
        for name, value in feeds.items()
        if isinstance(value, np.ndarray) and is_real(value.dtype)
    }
