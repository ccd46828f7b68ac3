"""From a drawn program to what a place runs: a case and its data sets."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from autoscan.generate.cache import remembered, users_code
from autoscan.ops.edges import around, edges_of
from autoscan.ops.node import ORDINARY_DTYPES
from autoscan.oracle import Reference
from autoscan.places import Place, PrecisionType
from autoscan.programs.config import ProgramConfig, as_dtype
from autoscan.programs.dynamic import MAX_ELEMENTS, Sizes, free_dimensions, with_dimensions
from autoscan.programs.instance import FILLS, Instance
from autoscan.programs.models import digest_of, lacks_rank, with_output_ranks
from autoscan.programs.nodes import operand_names, schema_for
from autoscan.programs.quantise import quantised
from autoscan.records.checks import Case
from autoscan.values import Feeds, tensors_in

DYNAMIC_SHAPES = 36
# Flags above the 32 random bits of a data seed, so that a stored draw repeats with them.
LARGE = 1 << 32  # the program is drawn large, and gets a third of the data sets
AIMED = 1 << 33  # one more data set lies on the operator's edges
TILED = 1 << 34  # with LARGE: it is large in all axes together, with fewer elements
_QUANTISED_TYPES = (PrecisionType.INT8, PrecisionType.UINT8)


@dataclass(frozen=True)
class Trial:
    case: Case
    data_sets: list[Feeds]
    note: str | None = None  # what the place was taken to mean, where that is not plain
    given: tuple[str, ...] = ()  # the inputs whose content the test fixed

    @property
    def digest(self) -> str:
        """Equal for the same program with other generated data."""
        if not self.given:
            return self.case.digest
        return digest_of(self.case.model, {name: self.data_sets[0][name] for name in self.given})

    @cached_property
    def nbytes(self) -> int:
        values = (value for inputs in self.data_sets for value in inputs.values())
        return self.case.nbytes + sum(t.nbytes for v in values for t in tensors_in(v))


@dataclass(frozen=True)
class TrialFactory:
    place: Place
    special_values: bool = True
    quant: bool = False
    dynamic: bool = False
    data_sets: int = len(FILLS)

    @cached_property
    def description(self) -> str:
        """Of all that its trials depend on, which the thread count is not."""
        return repr(replace(self, place=replace(self.place, threads=1)))

    def instance(self, program: ProgramConfig, seed: int) -> Instance:
        precision = self.place.precision
        if self.quant and precision in _QUANTISED_TYPES:
            precision = PrecisionType.FP32
        instance = Instance(program, precision, seed)
        if precision is PrecisionType.INT8 and _lacks_int8(instance):
            return Instance(program, PrecisionType.FP32, seed)
        return instance

    def trial(self, instance: Instance) -> Trial:
        is_quantised = self.quant or instance.precision is not self.place.precision
        trial = self._quantised(instance) if is_quantised else self._plain(instance)
        case, inputs = trial.case, instance.program.inputs
        if any(map(lacks_rank, case.model.graph.output)):  # a compiler may take none for 0
            results = (case.reference.expect(x, bounded=False).outputs for x in trial.data_sets)
            case = Case(with_output_ranks(case.model, results))
        given = [
            name
            for name in trial.data_sets[0]
            if name not in inputs or inputs[name].data is not None
        ]
        return replace(trial, case=case, given=tuple(given))

    def _plain(self, instance: Instance) -> Trial:
        special = self.special_values
        shapes: Sequence[Sizes | None] = [None] * DYNAMIC_SHAPES
        if self.dynamic and not instance.symbols:
            instance, shapes = _with_free_dimensions(instance, DYNAMIC_SHAPES)
        if instance.program.sizes:
            shapes = [None] * max(self.data_sets, len(instance.program.sizes))
        elif instance.symbols:
            each = min(self.data_sets, len(FILLS))
            shapes = [sizes for sizes in shapes for _ in range(each)]
        else:
            share = len(FILLS) if instance.seed & LARGE else 1
            shapes = [None] * math.ceil(self.data_sets / share)
        data_sets = [
            instance.data_set(index, special_values=special, sizes=sizes)
            for index, sizes in enumerate(shapes[:1] if instance.has_one_data_set else shapes)
        ]
        if instance.seed & AIMED and (aimed := _aimed(instance, data_sets[0])):
            data_sets.append(data_sets[0] | aimed)
        note = "dynamic shapes" if instance.symbols else None
        if self.dynamic and not note:
            note = "some programs had no dimension that could vary"
        return Trial(Case(instance.model(special_values=special)), data_sets, note)

    def _quantised(self, instance: Instance) -> Trial:
        model = instance.model(special_values=False)
        count = 1 if instance.has_one_data_set else len(FILLS)
        # Plain data only: one scale cannot serve values of very different sizes.
        data_sets = [
            instance.data_set(index * len(FILLS), special_values=False) for index in range(count)
        ]
        reference = Case(model).reference
        precision = self.place.precision
        dtype = as_dtype(precision if precision in _QUANTISED_TYPES else PrecisionType.INT8)
        calibration = [reference.trace(inputs) for inputs in data_sets]
        model = quantised(model, calibration, dtype, per_channel=bool(instance.seed % 2))
        return Trial(Case(model), data_sets, f"quantised to {dtype}")


@dataclass(frozen=True)
class SizedTrialFactory(TrialFactory):
    """A build with symbolic dimensions, run at the sizes asked for and at about half of them."""

    sizes: Mapping[str, int] | None = None  # by default, those of the program's shapes

    def _plain(self, instance: Instance) -> Trial:
        special, sizes = self.special_values, self.sizes
        if sizes is None and not instance.symbols:
            instance, (sizes,) = _with_free_dimensions(instance, 1, math.inf)
        if not sizes:
            note = "dynamic shapes" if instance.symbols else "no dimension could vary"
            return replace(super()._plain(instance), note=note)
        case, halves = Case(instance.model(special_values=special)), dict(sizes)
        for name, size in sizes.items():
            tried = halves | {name: size // 2 + 1 if size > 2 else 3}
            # A dimension that we freed may not take every size, as before a Reshape.
            if self.sizes or case.expect(instance.data_set(0, sizes=tried)).outputs:
                halves = tried
        data_sets = [
            instance.data_set(index, special_values=special, sizes=sizes)
            for index in range(self.data_sets)
        ]
        data_sets.append(instance.data_set(0, special_values=special, sizes=halves))
        return Trial(case, data_sets, "dynamic shapes")


def _aimed(instance: Instance, plain: Feeds) -> Feeds:
    """Other data for the first node's first operand, and for those that it may tie with."""
    program, rng = instance.program, np.random.default_rng(instance.seed)
    op = program.ops[0]
    names = operand_names(op.inputs, schema_for(op, instance.opset).inputs, op.type)
    known: dict[str, Any] = plain | {name: instance.weight(name) for name in program.weights}
    operands = [known.get(name) for name in names]
    aimed: Feeds = {}
    for name in names:
        tensor = program.inputs.get(name)
        if not tensor or not tensor.is_generated or tensor.dtype not in ORDINARY_DTYPES:
            continue
        is_free = not (tensor.values.sampler or tensor.values.fill or tensor.values.deviation)
        if is_free and tensor.dtype.kind != "b" and (name == names[0] or known[name].size > 1):
            aimed[name] = around(edges_of(op, operands, rng), known[name], tensor.values, rng)
    return aimed


def _lacks_int8(instance: Instance) -> bool:
    """Whether some operator is defined for no int8 operand or result at all."""
    schemas = (schema_for(op, instance.opset) for op in instance.program.ops)
    return any(
        all(np.int8 not in formal.dtypes for formal in (*schema.inputs, *schema.outputs))
        for schema in schemas
    )


def _with_free_dimensions(
    instance: Instance, count: int, max_elements: float = MAX_ELEMENTS
) -> tuple[Instance, list[Sizes]]:
    program = digest_of(instance.model(), instance.data_set(0))
    references = users_code() if any(op.domain for op in instance.program.ops) else ""
    symbols, sizes = remembered(
        f"sizes {program} {instance.seed} {count} {max_elements}{references}",
        lambda: free_dimensions(instance, count, is_sound, max_elements),
    )
    return with_dimensions(instance, symbols), sizes


def is_sound(instance: Instance) -> bool:
    expectation = Reference(instance.model()).expect(instance.data_set(0), bounded=False)
    # An empty result mostly means that a window no longer fits its input.
    sizes = [tensor.size for value in expectation.outputs for tensor in tensors_in(value)]
    return bool(sizes) and all(sizes) and not expectation.undefined
