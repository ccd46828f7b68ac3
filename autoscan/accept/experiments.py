"""Programs around a failure, and what the backend does with each."""

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import onnx

from autoscan.engine.claims import ClaimedSample
from autoscan.engine.core import Engine
from autoscan.errors import InternalError
from autoscan.findings.checks import Case, Check, Verdict
from autoscan.findings.error_limits import WrongValues
from autoscan.findings.predicates import GraphView, NodeView
from autoscan.generate.novelty import random_programs, seed_from
from autoscan.generate.trials import Recipe
from autoscan.ops import Spec, find_spec
from autoscan.ops.choices import Draw
from autoscan.places import DataLayoutType, Place
from autoscan.programs.domains import operator_of
from autoscan.programs.instance import Instance
from autoscan.programs.models import InvalidProgram, digest_of
from autoscan.programs.schemas import schema_of, versions_of
from autoscan.triage.canonicalize import (
    Program,
    plainer_edits,
    with_node,
    with_other_constness,
)
from autoscan.triage.features import is_setting, leaves_of
from autoscan.triage.signature import symptom_of
from autoscan.values import Array, is_float

# Drawn programs: on an operator's first place, on each further one, and if all end alike.
_FIRST_DRAWS, _FURTHER_DRAWS, _ENOUGH_IF_ALIKE = 40, 12, 12
_MOST_DRAWS, _MOST_HANGS, _MOST_ELEMENTS = 200, 2, 1 << 18
_SLIGHT = 1e-3  # of the data's scale: an inexact formula, rather than a wrong one
_TYPES = tuple(map(np.dtype, ("float32", "float64", "float16", "int64", "int32")))


def words_of(check: Check) -> list[str]:
    """Its symptom, or the wording of its message, which may quote special values of the data."""
    return [word for word in symptom_of(check).split() if word.lower() not in ("inf", "nan")]


class Observation:
    """One check, with no regard to known issues."""

    def __init__(self, check: Check, *, is_drawn: bool = False) -> None:
        self.check, self.is_drawn = check, is_drawn
        self.measured: dict[tuple[int, str], Any] = {}

    @cached_property
    def view(self) -> GraphView:
        case, inputs, expected = self.check.case, self.check.inputs, self.check.expectation
        if len(case.model.graph.node) > 1 or not expected or not expected.outputs:
            return GraphView(case.model, case.reference.trace(inputs))
        results = dict(zip(expected.names, expected.outputs, strict=True))
        return GraphView(case.model, leaves_of(case.model, inputs) | results)

    def nodes(self, op: str) -> list[NodeView]:
        return [node for node in self.view.nodes if node.op == op]

    @cached_property
    def wrong(self) -> WrongValues | None:
        has_values = self.check.symptom in ("value", "special", "shape")
        return WrongValues(self.check, self.view) if has_values else None

    @cached_property
    def error(self) -> float:
        """The largest, as a share of the data's scale."""
        if not self.wrong:
            return np.inf
        with np.errstate(all="ignore"):
            errors = np.abs(self.wrong.got - self.wrong.expected) / self.wrong.scale
        return float(np.nan_to_num(errors, nan=np.inf, posinf=np.inf).max(initial=0.0))

    @property
    def is_slight(self) -> bool:
        return self.check.symptom == "value" and 0 < self.error < _SLIGHT

    @property
    def is_by_chance(self) -> bool:
        """Its result is random, and was held to a distribution."""
        expected = self.check.expectation.expected if self.check.expectation else ()
        return self.check.symptom == "value" and any(getattr(e, "law", None) for e in expected)

    @cached_property
    def outcome(self) -> tuple[Verdict, str, bool]:
        """Equal for those that fail alike."""
        return self.check.verdict, " ".join(words_of(self.check)), self.is_slight

    @property
    def passes(self) -> bool:
        return self.check.verdict is Verdict.MATCH

    @property
    def size(self) -> int:
        leaves = leaves_of(self.check.case.model, self.check.inputs).values()
        return sum(np.size(leaf) if isinstance(leaf, np.ndarray) else 1000 for leaf in leaves)


class Experiments:
    """It keeps what it has seen of each operator, for that operator's next failure."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._seen: dict[tuple[str, str, tuple[Any, ...]], list[Observation]] = {}
        self._drawn: set[tuple[str, Place, tuple[Any, ...]]] = set()

    def around(self, failure: Observation, op: str, *, is_known_to_work: bool) -> list[Observation]:
        """Its variants. What else is known of the operator is then in `of`."""
        check, variants = failure.check, []
        self.draw(op, check.place, check.case.options.passes, is_known_to_work=is_known_to_work)
        tried = {(digest_of(check.case.model, check.inputs), check.place)}
        for case, place, inputs in self._variants(check):
            if (key := (digest_of(case.model, inputs), place)) not in tried:
                tried.add(key)
                with contextlib.suppress(InternalError):  # the reference's, on an invalid variant
                    variant = Observation(self._engine.judge(case, place, inputs))
                    variant.nodes(op)  # a build that fails has not asked the reference yet
                    variants.append(variant)
                if _hangs(variants) >= _MOST_HANGS:
                    break
        self.of(op, check).extend([failure, *variants])
        return variants

    def of(self, op: str, check: Check) -> list[Observation]:
        return self._seen.setdefault((op, check.place.table, check.case.options.passes), [])

    def draw(
        self, op: str, place: Place, passes: tuple[Any, ...] = (), *, is_known_to_work: bool = False
    ) -> list[Observation]:
        """Programs from the operator's spec, once for each place."""
        seen, spec = self._seen.setdefault((op, place.table, passes), []), find_spec(op)
        if not spec or (op, place, passes) in self._drawn:
            return []
        self._drawn.add((op, place, passes))
        wanted, new = _FURTHER_DRAWS if seen else _FIRST_DRAWS, list[Observation]()
        for count, checks in enumerate(
            itertools.islice(self._runs(spec, place, passes), _MOST_DRAWS)
        ):
            new += [Observation(check, is_drawn=True) for check in checks]
            has_passed = any(each.passes for each in (*seen, *new))
            is_monotonous = not has_passed and len({each.outcome for each in new}) == 1
            enough = _ENOUGH_IF_ALIKE if is_monotonous else wanted
            is_done = count + 1 >= enough and (has_passed or not is_known_to_work)
            if is_done or _hangs(new) >= _MOST_HANGS:
                break
        seen += new
        return new

    def _runs(self, spec: Spec, place: Place, passes: tuple[Any, ...]) -> Iterator[list[Check]]:
        engine, table = self._engine, self._engine.config.tables[place.table]
        precision = place.precision if place.precision in spec.precisions else spec.precisions[0]

        def sample(draw: Draw, seed: int) -> Instance:
            return Instance(spec.draw_program(draw, precision, place.layout), precision, seed)

        recipe = Recipe(replace(place, precision=precision), table.special_values)
        programs = random_programs(ClaimedSample(sample, table.claims), seed_from(spec.op), 0)
        for number, chosen in enumerate(programs):
            trial = recipe.trial(chosen.instance)
            case = trial.case.rebuilt(replace(trial.case.options, passes=passes))
            plain, *others = trial.data_sets
            checks = [engine.judge(case, place, plain)]
            if others and checks[0].built and checks[0].verdict is not Verdict.TIMEOUT:
                checks.append(engine.judge(case, place, others[number % len(others)]))
            yield checks

    def _variants(self, check: Check) -> Iterator[tuple[Case, Place, Any]]:
        place, options = check.place, check.case.options
        for axes in ({"threads": 1}, {"layout": DataLayoutType.NCHW}):
            if self._can_run(other := replace(place, **axes)):
                yield check.case, other, check.inputs
        if check.case.stored or (program := Program.of(check)) is None:
            return
        for variant in _edited(program):
            with contextlib.suppress(InvalidProgram):
                model, inputs = variant.model_and_inputs()
                yield Case(model, options), self._place_for(variant, program, place), inputs

    def _place_for(self, variant: Program, original: Program, place: Place) -> Place:
        """A place may compute in its own precision, whatever the model's types are."""
        before, after = ({a.dtype.name for a in _data(p).values()} for p in (original, variant))
        if not after - before:
            return place
        listed = self._engine.config.tables[place.table].places()
        alike = [p for p in listed if replace(p, precision=place.precision) == place]
        fitting = (p for p in alike if p.precision.dtype_name in after - before)
        return next(filter(self._can_run, itertools.chain(fitting, alike)), place)

    def _can_run(self, place: Place) -> bool:
        return not self._engine.pool.why_unavailable(place)


def _hangs(observations: list[Observation]) -> int:
    return sum(each.check.verdict is Verdict.TIMEOUT for each in observations)


def _edited(program: Program) -> Iterator[Program]:
    """Each differs from it in one feature."""
    yield from (edit(program) for edit in plainer_edits(program))
    yield from (with_other_constness(name, program) for name in _arrays(program))
    ops = list(map(operator_of, program.nodes))
    for opset in sorted({max(version, 9) for op in ops for version in versions_of(op)}):
        if all(schema_of(op, opset) for op in ops):
            yield replace(program, opset=opset)
    for index, node in enumerate(program.nodes):
        for position, attribute in enumerate(node.attribute):
            for value in _other_values(attribute):
                other = onnx.helper.make_attribute(attribute.name, value)
                yield with_node(program, index, lambda n: n.attribute[position].CopyFrom(other))  # noqa: B023
    data = _data(program)
    for name, array in _arrays(program).items():
        if name not in data and array.dtype.kind == "i":  # a setting, such as axes or steps
            for setting in (np.ones_like(array), np.zeros_like(array), np.asarray(np.sign(array))):
                yield replace(program, leaves=program.leaves | {name: setting})
    if data:
        for changed in _other_data(data):
            if all(array.size <= _MOST_ELEMENTS for array in changed.values()):
                yield replace(program, leaves=program.leaves | changed)


def _other_values(attribute: onnx.AttributeProto) -> list[Any]:
    if attribute.type == onnx.AttributeProto.FLOAT:
        return [1.0, 0.5]
    is_a_type = attribute.name in ("to", "dtype", "output_dtype")
    if attribute.type == onnx.AttributeProto.INT:
        return [1, 6, 7] if is_a_type else [1, 0 if attribute.i in (0, 1) else attribute.i + 1]
    return []


def _other_data(data: dict[str, Array]) -> Iterator[dict[str, Array]]:
    rng, first = np.random.default_rng(0), next(iter(data.values()))

    def resized(array: Array, shape: list[int]) -> Array:
        return np.resize(array if array.size else np.ones(1, array.dtype), shape)

    for dtype in _TYPES:
        with np.errstate(all="ignore"):
            yield {name: a.astype(dtype) for name, a in data.items() if a.dtype == first.dtype}
    # Other integers may be indices.
    free = {n: a for n, a in data.items() if is_float(a.dtype) or a.dtype == first.dtype}
    for low, high in ((-3, 3), (0.1, 1), (1, 9)):
        yield {
            n: np.array(rng.uniform(low, high, a.shape)).astype(a.dtype) for n, a in free.items()
        }
    for power in (0.75, 0.5, 0.25):  # to find from which magnitude on it fails
        wide = {name: array.astype(np.float64) for name, array in free.items()}
        nearer_1 = {name: np.sign(array) * np.abs(array) ** power for name, array in wide.items()}
        yield {name: np.array(array).astype(free[name].dtype) for name, array in nearer_1.items()}
    for size in dict.fromkeys(size for array in data.values() for size in array.shape):
        for new in (size + 1, size - 1 or 5, size + 16) if size else (1, 3):
            shapes = {n: [new if old == size else old for old in a.shape] for n, a in data.items()}
            yield {name: resized(array, shapes[name]) for name, array in data.items()}
    highest = {name: array for name, array in data.items() if array.ndim == first.ndim}
    for shape_of in (lambda s: [*s, 1], lambda s: [*s, 3], lambda s: [2, *s], lambda s: s[1:]):
        yield {name: resized(array, shape_of(array.shape)) for name, array in highest.items()}


def _arrays(program: Program) -> dict[str, Array]:
    return {name: v for name, v in program.leaves.items() if isinstance(v, np.ndarray)}


def _data(program: Program) -> dict[str, Array]:
    """The numbers that it computes on, in the order in which it reads them."""
    arrays, data = _arrays(program), {}
    for node in program.nodes:
        schema = schema_of(operator_of(node), program.opset)
        for position, name in enumerate(node.input):
            is_data = (
                schema and name in arrays and not is_setting(schema.input_at(position), position)
            )
            if is_data and arrays[name].dtype.kind not in "OUc":
                data[name] = arrays[name]
    return data
