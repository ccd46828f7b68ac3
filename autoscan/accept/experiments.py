"""Programs around a failure, and what the backend does with each."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import onnx

from autoscan.engine.claims import ClaimedSample
from autoscan.engine.core import Engine
from autoscan.errors import InternalError
from autoscan.generate.stream import random_programs, seed_from
from autoscan.generate.trials import TrialFactory
from autoscan.known.error_limits import WrongValues, has_wrong_values
from autoscan.known.traces import view_of
from autoscan.ops import Spec, find_spec
from autoscan.ops.choices import Draw
from autoscan.places import DataLayoutType, Place
from autoscan.programs.domains import operator_of
from autoscan.programs.edits import EditableProgram, leaves_of
from autoscan.programs.instance import Instance
from autoscan.programs.models import InvalidProgram, digest_of
from autoscan.programs.schemas import schema_of, versions_of
from autoscan.programs.views import NodeView
from autoscan.records.checks import Case, Check, Verdict
from autoscan.triage.canonicalize import editable, plainer_edits
from autoscan.triage.features import is_setting
from autoscan.triage.signature import outcome_of
from autoscan.values import Array, Feeds, is_float

# Drawn programs: on an operator's first place, on each further one, and if all end alike.
_FIRST_DRAWS, _FURTHER_DRAWS, _ENOUGH_IF_ALIKE = 60, 16, 12
_MOST_DRAWS, _MOST_HANGS, _MOST_ELEMENTS = 200, 2, 1 << 18
_BISECTIONS = 10  # enough for two digits
_SLIGHT = 1e-3  # of the data's scale: an inexact formula, rather than a wrong one
_TYPES = tuple(map(np.dtype, ("float32", "float64", "float16", "int64", "int32")))


class Observation:
    """One check, with no regard to known issues."""

    def __init__(self, check: Check, *, is_drawn: bool = False) -> None:
        self.check, self.is_drawn = check, is_drawn
        self.view = view_of(check)
        self.measured: dict[tuple[int, str], Any] = {}

    def nodes(self, op: str) -> list[NodeView]:
        return [node for node in self.view.nodes if node.op == op]

    @cached_property
    def wrong(self) -> WrongValues | None:
        return WrongValues(self.check, self.view) if has_wrong_values(self.check) else None

    @property
    def is_slight(self) -> bool:
        is_a_value = self.wrong and self.check.symptom == "value"
        return bool(self.wrong and is_a_value and 0 < self.wrong.errors.max(initial=0) < _SLIGHT)

    @property
    def is_by_chance(self) -> bool:
        """Its result is random, and was held to a distribution."""
        expected = self.check.expectation.expected if self.check.expectation else ()
        return self.check.symptom == "value" and any(getattr(e, "law", None) for e in expected)

    @cached_property
    def outcome(self) -> tuple[object, bool]:
        """Equal for those that fail alike."""
        return outcome_of(self.check), self.is_slight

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
        check, variants = failure.check, list[Observation]()
        self.draw(op, check.place, check.case.options.passes, is_known_to_work=is_known_to_work)
        tried = {(digest_of(check.case.model, check.inputs), check.place)}

        def passes(case: Case, place: Place, inputs: Feeds) -> bool:
            key = digest_of(case.model, inputs), place
            if key in tried or _hangs(variants) >= _MOST_HANGS:
                return False
            tried.add(key)
            variant = Observation(self._engine.judge(case, place, inputs))
            len(variant.view.trace)  # a build that fails has not asked the reference yet
            variants.append(variant)
            return variant.passes

        def passes_as(edited: EditableProgram) -> bool:
            assert program
            with contextlib.suppress(InvalidProgram, InternalError):  # the reference's, on a misfit
                model, inputs = edited.model_and_inputs()
                place = self._place_for(edited, program, check.place)
                return passes(Case(model, check.case.options), place, inputs)
            return False

        for axes in ({"threads": 1}, {"layout": DataLayoutType.NCHW}):
            if self._can_run(other := replace(check.place, **axes)):
                passes(check.case, other, check.inputs)
        if program := editable(check):
            for edited in _edited(program):
                passes_as(edited)
            _bisect_magnitude(program, passes_as)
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

        recipe = TrialFactory(replace(place, precision=precision), table.special_values)
        programs = random_programs(ClaimedSample(sample, engine.claims(place)), seed_from(spec.op))
        for number, chosen in enumerate(programs):
            trial = recipe.trial(chosen.instance)
            case = trial.case.rebuilt(replace(trial.case.options, passes=passes))
            plain, *others = trial.data_sets
            checks = [engine.judge(case, place, plain)]
            if others and checks[0].built and checks[0].verdict is not Verdict.TIMEOUT:
                checks.append(engine.judge(case, place, others[number % len(others)]))
            yield checks

    def _place_for(
        self, variant: EditableProgram, original: EditableProgram, place: Place
    ) -> Place:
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


def _edited(program: EditableProgram) -> Iterator[EditableProgram]:
    """Each differs from it in one feature."""
    yield from (edit(program) for edit in plainer_edits(program))
    yield from (program.with_other_constness(name) for name in program.arrays)
    ops = list(map(operator_of, program.nodes))
    for opset in sorted({max(version, 9) for op in ops for version in versions_of(op)}):
        if all(schema_of(op, opset) for op in ops):
            yield replace(program, opset=opset)
    for index, node in enumerate(program.nodes):
        for position, attribute in enumerate(node.attribute):
            for value in _other_values(attribute):
                other = onnx.helper.make_attribute(attribute.name, value)
                yield program.with_node(index, lambda n: n.attribute[position].CopyFrom(other))  # noqa: B023
    data = _data(program)
    for name, array in program.arrays.items():
        if name not in data and array.dtype.kind == "i":  # a setting, such as axes or steps
            for setting in (np.ones_like(array), np.zeros_like(array), np.asarray(np.sign(array))):
                yield program.with_leaves({name: setting})
    if data:
        for changed in _other_data(data):
            if all(array.size <= _MOST_ELEMENTS for array in changed.values()):
                yield program.with_leaves(changed)


def _bisect_magnitude(program: EditableProgram, passes: Callable[[EditableProgram], bool]) -> None:
    """If it passes on data near 1, this closes in on the magnitude from which on it fails."""
    free = _free(_data(program))

    def passes_at(power: float) -> bool:
        wide = {name: array.astype(np.float64) for name, array in free.items()}
        nearer_1 = {name: np.sign(array) * np.abs(array) ** power for name, array in wide.items()}
        leaves = {name: np.array(a).astype(free[name].dtype) for name, a in nearer_1.items()}
        return passes(program.with_leaves(leaves))

    low, high = 1 / 64, 1.0
    for _ in range(_BISECTIONS if free and passes_at(low) else 0):
        middle = (low + high) / 2
        low, high = (middle, high) if passes_at(middle) else (low, middle)


def _free(data: dict[str, Array]) -> dict[str, Array]:
    """Integers of another type than the first operand's may be indices."""
    first = next((array.dtype for array in data.values()), None)
    return {name: a for name, a in data.items() if is_float(a.dtype) or a.dtype == first}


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
    free = _free(data)
    for low, high in ((-3, 3), (0.1, 1), (1, 9)):
        yield {
            n: np.array(rng.uniform(low, high, a.shape)).astype(a.dtype) for n, a in free.items()
        }
    for size in dict.fromkeys(size for array in data.values() for size in array.shape):
        for new in (size + 1, size - 1 or 5, size + 16) if size else (1, 3):
            shapes = {n: [new if old == size else old for old in a.shape] for n, a in data.items()}
            yield {name: resized(array, shapes[name]) for name, array in data.items()}
    highest = {name: array for name, array in data.items() if array.ndim == first.ndim}
    for shape_of in (lambda s: [*s, 1], lambda s: [*s, 3], lambda s: [2, *s], lambda s: s[1:]):
        yield {name: resized(array, shape_of(array.shape)) for name, array in highest.items()}


def _data(program: EditableProgram) -> dict[str, Array]:
    """The numbers that it computes on, in the order in which it reads them."""
    arrays, data = program.arrays, {}
    for node in program.nodes:
        schema = schema_of(operator_of(node), program.opset)
        for position, name in enumerate(node.input):
            is_data = (
                schema and name in arrays and not is_setting(schema.input_at(position), position)
            )
            if is_data and arrays[name].dtype.kind not in "OUc":
                data[name] = arrays[name]
    return data
