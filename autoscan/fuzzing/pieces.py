"""A user's model, cut into small programs that a campaign can vary.

A piece keeps the model's nodes and small constants. Its other tensors are generated, with the
range and spread of the values that flowed there.
"""

import itertools
import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import onnx

from autoscan.errors import InternalError, UsageError
from autoscan.generate.graphs import MAX_OPS
from autoscan.generate.symbolic import with_symbols
from autoscan.generate.trials import is_sound
from autoscan.ops import Choices, DoesNotFit
from autoscan.ops.choices import Draw
from autoscan.ops.node import ORDINARY_DTYPES
from autoscan.ops.patterns import near_miss
from autoscan.ops.patterns.symbols import leading_axes, with_open_sizes
from autoscan.oracle import Reference
from autoscan.oracle.errors import ReferenceFailure
from autoscan.oracle.functions import inlined
from autoscan.places import PrecisionType
from autoscan.programs.blocks import blocks_of
from autoscan.programs.config import OpConfig, ProgramConfig, TensorConfig, as_dtype
from autoscan.programs.data import Values
from autoscan.programs.dataflow import Dataflow
from autoscan.programs.domains import operator_of
from autoscan.programs.feeding import InputWishes, generated_inputs
from autoscan.programs.instance import Instance
from autoscan.programs.loading import open_model
from autoscan.programs.models import InvalidProgram, opset_in
from autoscan.programs.segments import choose_cuts
from autoscan.programs.surgery import looks_like_a_shape
from autoscan.values import Array, Value, is_float

_MAX_PIECES = 200
_LITERAL_ELEMENTS, _SMALL_ELEMENTS, _MAX_ELEMENTS = 16, 1 << 14, 1 << 20
# Sizes from the second number up are divided by the first. Kernels and heads lie below it.
_REDUCTIONS = [(2**power, least) for power in range(1, 8) for least in (8, 32, 100)]
_SIZE_ATTRIBUTES = ("group", "split", "hidden_size", "output_shape")


@dataclass(frozen=True, eq=False)
class CutModel:
    name: str
    pieces: tuple[ProgramConfig, ...]
    nodes: int
    nodes_in_pieces: int  # or in a piece that is the same but for its data
    blocks: tuple[ProgramConfig, ...] = ()  # those of the pieces that are whole blocks
    has_dynamic_axes: bool = False

    def draw(self, draw: Draw, precision: PrecisionType) -> ProgramConfig:
        """Mostly a variation of a piece. The few blocks get half of the draws."""
        choices = Choices(draw)
        piece = choices.one_of(self.blocks if self.blocks and choices.chance() else self.pieces)
        program = _in_precision(piece, precision)
        if choices.chance(0.8):
            program = near_miss(draw, program, precision)
        if choices.chance(0.05 if piece in self.blocks else 0.25):  # it runs the reference often
            return with_symbols(draw, program, precision)
        is_open = self.has_dynamic_axes and not program.sizes and choices.chance(0.7)
        return with_open_sizes(program, leading_axes(choices)) if is_open else program


def _in_precision(piece: ProgramConfig, precision: PrecisionType) -> ProgramConfig:
    def retyped(_: str, tensor: TensorConfig) -> TensorConfig:
        return replace(tensor, dtype=as_dtype(precision)) if tensor.dtype == np.float32 else tensor

    program = piece.with_tensors(retyped)
    if precision is not PrecisionType.FP32:
        try:
            Instance(program, precision, 0).model()
        except InvalidProgram as error:
            raise DoesNotFit(str(error)) from None
    return program


def cut_model(path: Path, max_ops: int | None, ops: Collection[str], seed: int) -> CutModel:
    """With `ops`, each piece has one of them. Without `max_ops`, a block has its full size."""
    try:
        model = inlined(open_model(path)[0])
    except ReferenceFailure as error:
        raise UsageError(f"Cannot cut {path}: {error}.") from None
    flow = Dataflow(model)
    trace = Reference(model).trace(generated_inputs(model, InputWishes(), seed))
    whole = [run for run in blocks_of(flow) if len(run) <= (max_ops or len(run))]
    segments = list(dict.fromkeys(_runs_of_nodes(flow, max_ops or MAX_OPS)))
    Random(seed).shuffle(segments)
    runs = [
        run
        for run in dict.fromkeys((*whole, *segments))
        if not ops or any(operator_of(flow.nodes[position]) in ops for position in run)
    ]
    pieces: dict[str, ProgramConfig | None] = {}
    reached: set[int] = set()
    blocks: dict[str, ProgramConfig] = {}
    for run in runs:
        if (program := _program_of(flow, run, trace)) is None:
            continue
        key = _structure(program)
        if key not in pieces and sum(map(bool, pieces.values())) < _MAX_PIECES:
            pieces[key] = _smaller(program)
        if piece := pieces.get(key):
            reached.update(run)
            blocks |= {key: piece} if run in whole else {}
    if not reached:
        wanted = f" with {' or '.join(ops)}" if ops else ""
        raise UsageError(f"{path} has no part{wanted} that the reference can run.")
    nodes = sum(flow.nodes[position].op_type != "Constant" for position in flow.order)
    dims = (dim for info in model.graph.input for dim in info.type.tensor_type.shape.dim)
    is_dynamic = not all(dim.HasField("dim_value") for dim in dims)
    kept = tuple(filter(None, pieces.values()))
    return CutModel(path.name, kept, nodes, len(reached), tuple(blocks.values()), is_dynamic)


def _runs_of_nodes(flow: Dataflow, most: int) -> Iterator[tuple[int, ...]]:
    """Each segment, alone and with those before it: fusions cross the cuts."""
    cuts = choose_cuts(flow, lambda _: True) | set(flow.outputs)
    for name in sorted(cuts):
        segment = flow.sources_of([name], cuts)
        before = (read for position in segment for read in flow.values_read(position))
        for positions in (segment, segment | flow.sources_of(before, cuts)):
            nodes = sorted(each for each in positions if flow.nodes[each].op_type != "Constant")
            yield from (tuple(nodes[at : at + most]) for at in range(0, len(nodes), most))


def _program_of(
    flow: Dataflow, run: tuple[int, ...], trace: Mapping[str, Value]
) -> ProgramConfig | None:
    read, outputs = flow.boundary(run)
    inputs: dict[str, TensorConfig] = {}
    weights: dict[str, TensorConfig] = {}
    for name in read:
        value = trace.get(name)
        if not isinstance(value, np.ndarray):
            return None
        is_fixed = name in flow.fixed or (name in flow.producers and looks_like_a_shape(value))
        if is_fixed and value.size <= _LITERAL_ELEMENTS:
            weights[name] = TensorConfig(dtype=value.dtype, data=value)
        else:
            generated = TensorConfig(value.shape, value.dtype, values=_values_like(value))
            (weights if is_fixed else inputs)[name] = generated
    ops = [_op_of(flow.nodes[position]) for position in run]
    return ProgramConfig(ops, weights, inputs, outputs, opset_in(flow.model))


def _op_of(node: onnx.NodeProto) -> OpConfig:
    values = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    attrs = {name: v.decode() if isinstance(v, bytes) else v for name, v in values.items()}
    op = operator_of(node)  # a packaged operator's name holds its domain
    domain = node.domain if op == node.op_type else ""
    return OpConfig(op, list(node.input), list(node.output), attrs, domain)


def _values_like(array: Array) -> Values:
    if array.dtype not in ORDINARY_DTYPES or array.dtype.kind in "bO":
        return Values()
    sample = array.ravel()[:: 1 + array.size // _SMALL_ELEMENTS].astype(np.float64)
    if not (sample := sample[np.isfinite(sample)]).size:
        return Values()
    values = Values(low=float(sample.min()), high=float(sample.max()), special=False)
    spread = {"mean": float(sample.mean()), "deviation": float(sample.std())}
    return replace(values, **spread) if is_float(array.dtype) else values  # type: ignore[arg-type]


def _structure(program: ProgramConfig) -> str:
    """The same for each repeat of a layer."""
    shapes = [(tensor.shape, tensor.dtype) for tensor in program.tensors.values()]
    return repr(([(op.type, op.attrs) for op in program.ops], shapes, len(program.outputs)))


def _smaller(program: ProgramConfig) -> ProgramConfig | None:
    """With tensors that are quick to check, if it can have them. None if it cannot be run."""
    for divisor, least in [(1, 0), *_REDUCTIONS]:
        reduced = _resized(program, lambda n: max(n // divisor, 2) if n >= least > 0 else n)  # noqa: B023
        if _largest(reduced) <= _SMALL_ELEMENTS and _runs(reduced):
            return reduced
    return (
        program if _SMALL_ELEMENTS < _largest(program) <= _MAX_ELEMENTS and _runs(program) else None
    )


def _resized(program: ProgramConfig, size: Callable[[int], int]) -> ProgramConfig:
    def resized(value: Any) -> Any:
        return list(map(size, value)) if isinstance(value, list) else size(value)

    given = (each.data for each in program.weights.values())
    literals = [np.ravel(d) for d in given if d is not None and looks_like_a_shape(d)]
    sizes = {int(n) for data in literals for n in data if n > 1 and size(n) != n}

    def tensor(_: str, old: TensorConfig) -> TensorConfig:
        if old.data is not None and old.data.size == 1 and is_float(old.dtype):
            # An attention is scaled by the root of its heads' size, and fused only if that holds.
            for n, power in itertools.product(sorted(sizes), (0.5, -0.5, -0.25)):
                if math.isclose(old.data.item(), n**power, rel_tol=1e-3):
                    return replace(old, data=np.full_like(old.data, size(n) ** power))
        if old.data is not None and looks_like_a_shape(old.data):
            return replace(old, data=np.array(resized(old.data.tolist()), old.dtype))
        if old.data is not None:
            return replace(
                old, shape=resized(old.shape), data=np.resize(old.data, resized(old.shape))
            )
        values = old.values
        if old.dtype == np.int64 and math.isfinite(values.high):  # indices, as a rule
            high = size(int(values.high) + 1) - 1
            values = replace(values, low=min(size(int(values.low)), high), high=high)
        return replace(old, shape=resized(old.shape), values=values)

    result = program.with_tensors(tensor)
    result.ops = [
        replace(
            op, attrs={n: resized(v) if n in _SIZE_ATTRIBUTES else v for n, v in op.attrs.items()}
        )
        for op in program.ops
    ]
    return result


def _largest(program: ProgramConfig) -> int:
    return max((math.prod(tensor.shape) for tensor in program.tensors.values()), default=0)


def _runs(program: ProgramConfig) -> bool:
    try:
        return is_sound(Instance(program, PrecisionType.FP32, 0))
    except (UsageError, InternalError):  # the reference may raise anything on sizes that misfit
        return False
