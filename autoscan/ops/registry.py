"""Specs by name, and the programs that they give."""

import importlib
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, TypeAlias

import numpy as np
from hypothesis import reject
from hypothesis import strategies as st

from autoscan.errors import UsageError
from autoscan.ops.choices import Choices, Draw
from autoscan.ops.graph import DoesNotFit, GraphBuilder, Tensor
from autoscan.ops.node import UNSIGNED_TWINS, NodeBuilder
from autoscan.places import DataLayoutType, PrecisionType, Table
from autoscan.places.claims import MICROSOFT, Claims
from autoscan.programs.config import ProgramConfig, as_dtype
from autoscan.programs.domains import domain_of
from autoscan.programs.nodes import DEFAULT_OPSET
from autoscan.programs.schemas import (
    Parameter,
    Schema,
    operator_hint,
    schema_of,
    versions_of,
    why_onnx_is_too_old,
)

OLDEST_OPSET = 9
# The newest that the specs and the reference describe. A newer onnx must not change the draws.
NEWEST_DRAWN_OPSET = 29
PER_CHANNEL_OPSET = 13
NO_KERNEL = "it has no kernel of its own"
NO_REFERENCE = "The reference lacks it."
OWN_SIZES = "its spec draws the sizes at which kernels change"
CHANNEL_LAYOUTS = (DataLayoutType.NHWC, DataLayoutType.NCHW4c, DataLayoutType.NC1HWC0)
IMAGE_LAYOUTS = (DataLayoutType.ImageDefault, DataLayoutType.ImageFolder)
FRACTAL_LAYOUTS = (DataLayoutType.FractalZN, DataLayoutType.FractalZZ, DataLayoutType.FractalNZ)

# It returns the program's outputs if it has called `finish` itself, and else nothing.
Build: TypeAlias = Callable[[NodeBuilder], Sequence[str] | None]


@dataclass(frozen=True)
class Spec:
    op: str
    build: Build
    # The input or output whose type is the place's precision. By default, the first input.
    typed_by: str | None = None
    # The layouts beyond NCHW that apply to the operator.
    layouts: tuple[DataLayoutType, ...] = ()
    # Whether an INT8 place runs it quantised.
    quantised: bool = False
    # Why a feature of the schema is never generated: {"B left out": "the reason"}.
    omits: Mapping[str, str] = field(default_factory=dict)
    # The oldest version in which ONNX's checker accepts a main type other than float32.
    other_types_since: int = 1
    # Backends treat it specially, so the standard profile runs its layouts and fp16 on each table.
    is_core: bool = False
    # How many ordinary compiles a program with one of these notes costs.
    costs: Mapping[str, int] = field(default_factory=dict)
    # Each of its programs costs a compiler several ordinary ones.
    is_slow_to_compile: bool = False
    # Why it gets no large program.
    stays_small: str = ""
    # Its own name, if it draws just one use of an operator that has another spec.
    use: str = ""
    # The first opset that has that use.
    since: int = OLDEST_OPSET
    # The precisions in which it has that use. By default, all that the schema allows.
    only: tuple[PrecisionType, ...] = ()

    @property
    def name(self) -> str:
        return self.use or self.op

    @property
    def domain(self) -> str:
        return domain_of(self.op)

    @property
    def is_further(self) -> bool:
        """Whether it is any but the one spec of an operator of ONNX's default domain."""
        return bool(self.domain or self.use)

    @cached_property
    def oldest_opset(self) -> int:
        return self.since if self.domain == MICROSOFT else min(self.schemas)

    @cached_property
    def schemas(self) -> dict[int, Schema]:
        """By opset: one for each version. Shrinking tends to the first, the default opset's."""
        # ONNX Runtime's own operators have one version, and some take types that old opsets lack.
        oldest = DEFAULT_OPSET if self.domain == MICROSOFT else self.since
        opsets = {max(version, oldest) for version in versions_of(self.op)}
        opsets = {opset for opset in opsets if opset <= NEWEST_DRAWN_OPSET}
        ordered = sorted(opsets, key=lambda opset: (opset > DEFAULT_OPSET, -opset))
        return {opset: schema for opset in ordered if (schema := schema_of(self.op, opset))}

    @cached_property
    def precisions(self) -> tuple[PrecisionType, ...]:
        """Those that the specification allows, fp32 first."""
        others = [p for p in PrecisionType if p not in (PrecisionType.FP32, PrecisionType.Any)]
        schemas = self.schemas.values()
        return tuple(
            precision
            for precision in self.only or (PrecisionType.FP32, *others)
            if any(self._dtypes_at(schema, as_dtype(precision)) for schema in schemas)
        )

    @property
    def is_elementwise(self) -> bool:
        """Images hold any such tensor. Of the other operators they suit only Conv."""
        return set(IMAGE_LAYOUTS) <= set(self.layouts) and not self.quantised

    def cost_of(self, program: ProgramConfig) -> int:
        noted = (cost for note, cost in self.costs.items() if f"{self.op}: {note}" in program.tags)
        return max(noted, default=1)

    def main_parameter(self, schema: Schema) -> Parameter:
        formals = (*schema.inputs, *schema.outputs)
        return next((formal for formal in formals if formal.name == self.typed_by), formals[0])

    def _dtypes_at(self, schema: Schema, dtype: np.dtype[Any]) -> list[np.dtype[Any]]:
        if dtype != np.float32 and schema.version < self.other_types_since:
            return []
        candidates = [dtype, UNSIGNED_TWINS[dtype]] if dtype in UNSIGNED_TWINS else [dtype]
        return [each for each in candidates if each in self.main_parameter(schema).dtypes]

    def apply(self, graph: GraphBuilder, first: Tensor | None = None) -> list[str]:
        """Add a drawn node to `graph`, starting from `first` if given. Returns its outputs."""
        schema = schema_of(self.op, graph.opset)
        if schema is None:
            raise DoesNotFit(f"opset {graph.opset} has no {self.op}")
        main = self.main_parameter(schema)
        dtypes = self._dtypes_at(schema, graph.dtype)
        if first and schema.inputs and schema.inputs[0].type_variable == main.type_variable:
            dtypes = [first.dtype] if first.dtype in self._dtypes_at(schema, first.dtype) else []
        if not dtypes:
            raise DoesNotFit(f"{self.op}-{schema.version} does not take this type")
        dtype = dtypes[-1] if len(dtypes) > 1 and graph.draw.chance(0.2) else dtypes[0]
        node = NodeBuilder(graph, schema, main.type_variable, dtype, first)
        if first and schema.inputs and first.dtype in schema.inputs[0].dtypes:
            node.type_of(schema.inputs[0].name, among=[first.dtype])
        return list(self.build(node) or node.finish())

    def drawn_as(self, precision: PrecisionType) -> PrecisionType:
        """Where the operator has no int8, the engine quantises a float program."""
        is_quantised = precision is PrecisionType.INT8 and precision not in self.precisions
        return PrecisionType.FP32 if is_quantised else precision

    def draw_program(
        self,
        draw: Draw,
        precision: PrecisionType,
        layout: DataLayoutType = DataLayoutType.NCHW,
        kind: type[Choices] = Choices,
    ) -> ProgramConfig:
        if not (opsets := self._opsets_for(precision)):
            allowed, drawn = ", ".join(map(str, self.precisions)), self.drawn_as(precision)
            raise UsageError(f"ONNX does not define {self.op} for {drawn}, only for {allowed}.")
        rank = 4 if layout in CHANNEL_LAYOUTS + IMAGE_LAYOUTS else None
        choices = kind(draw)
        opset = choices.one_of(choices.claims.nearest_opsets(opsets))
        if not self._is_drawn_at(opset, precision):
            reject()
        graph = GraphBuilder(draw, self.drawn_as(precision), opset, prefer_rank=rank)
        graph.draw = choices
        return graph.program(self.apply(graph))

    def has_opset_within(self, claims: Claims, precision: PrecisionType) -> bool:
        """Not if they all come before its first version for that type, or after its last."""
        nearest = claims.nearest_opsets(self._opsets_for(precision))
        return not nearest or any(self._is_drawn_at(opset, precision) for opset in nearest)

    def _opsets_for(self, precision: PrecisionType) -> list[int]:
        if (found := self._opsets.get(precision)) is None:  # every draw asks
            candidates = dict.fromkeys(max(each, self._oldest(precision)) for each in self.schemas)
            found = [opset for opset in candidates if self._is_defined_at(opset, precision)]
            self._opsets[precision] = found
        return found

    @cached_property
    def _opsets(self) -> dict[PrecisionType, list[int]]:
        return {}

    def _oldest(self, precision: PrecisionType) -> int:
        return OLDEST_OPSET if self.drawn_as(precision) is precision else PER_CHANNEL_OPSET

    def _is_defined_at(self, opset: int, precision: PrecisionType) -> bool:
        schema = schema_of(self.op, opset)
        return bool(schema and self._dtypes_at(schema, as_dtype(self.drawn_as(precision))))

    def _is_drawn_at(self, opset: int, precision: PrecisionType) -> bool:
        is_late_enough = opset >= max(self._oldest(precision), self.since)
        return is_late_enough and self._is_defined_at(opset, precision)


_SPECS: dict[str, Spec] = {}


def spec(*ops: str, **options: Any) -> Callable[[Build], Build]:
    """Register a function as the spec of these operators. The options are Spec's fields."""

    def register(build: Build) -> Build:
        specs = (Spec(op, build, **options) for op in ops)
        _SPECS.update({each.name: each for each in specs})
        return build

    return register


def omitted(
    reason: str, *, inputs: str = "", outputs: str = "", attributes: str = ""
) -> dict[str, str]:
    """For `omits`: all that the schema asks for of these names, which spaces separate."""
    features = [f"{name} {how}" for name in inputs.split() for how in ("constant", "at run time")]
    features += [f"output {name} given" for name in outputs.split()]
    return dict.fromkeys([*features, *(f"{name} given" for name in attributes.split())], reason)


def import_families(package: str | None) -> None:
    """Each module of `package.families` registers its own entries as it is imported."""
    families = importlib.import_module(f"{package}.families")
    for module in pkgutil.iter_modules(families.__path__):
        importlib.import_module(f"{families.__name__}.{module.name}")


@cache
def _registered() -> Mapping[str, Spec]:
    import_families(__package__)
    return {name: each for name, each in _SPECS.items() if not why_onnx_is_too_old(each.op)}


@cache
def all_specs() -> Mapping[str, Spec]:
    """One for each operator of ONNX's default domain. Random graphs are made of these."""
    return {name: each for name, each in _registered().items() if not each.is_further}


def further_specs() -> Mapping[str, Spec]:
    """Those of single uses, and of the operators of other domains."""
    return {name: each for name, each in _registered().items() if each.is_further}


def specs_for(table: Table) -> list[str]:
    """The names of those that a campaign draws from on this table."""
    specs = _registered().items()
    return sorted(name for name, each in specs if table.has_operator(each.op, each.domain))


def find_spec(name: str) -> Spec | None:
    return _registered().get(name)


def spec_of(op: str) -> Spec:
    if (found := find_spec(op)) is None:
        hint = operator_hint(op, _registered())
        missing = f"There is no spec of the operator {op!r}. {hint}"
        raise UsageError(why_onnx_is_too_old(op) or missing)
    return found


def operator_programs(
    op: str,
    *,
    precision: PrecisionType = PrecisionType.FP32,
    layout: DataLayoutType = DataLayoutType.NCHW,
) -> st.SearchStrategy[ProgramConfig]:
    """A strategy of valid programs of one operator."""
    chosen = spec_of(op)

    @st.composite
    def programs(draw: st.DrawFn) -> ProgramConfig:
        return chosen.draw_program(draw, PrecisionType.parse(precision), layout)

    return programs()
