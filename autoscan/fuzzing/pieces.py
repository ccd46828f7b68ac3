"""A user's model, cut into small programs that a campaign can vary.

A piece keeps the model's nodes and small constants. Its other tensors are generated, with the
range and spread of the values that flowed there.
"""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import onnx

from autoscan.errors import InternalError, UsageError
from autoscan.generate.trials import is_sound
from autoscan.ops.node import ORDINARY_DTYPES
from autoscan.oracle import Reference
from autoscan.oracle.errors import ReferenceFailure
from autoscan.oracle.functions import inlined
from autoscan.places import PrecisionType
from autoscan.programs.config import OpConfig, ProgramConfig, TensorConfig
from autoscan.programs.data import Values
from autoscan.programs.dataflow import Dataflow
from autoscan.programs.domains import operator_of
from autoscan.programs.feeding import InputWishes, generated_inputs
from autoscan.programs.instance import Instance
from autoscan.programs.loading import open_model
from autoscan.programs.models import opset_in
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


def cut_model(path: Path, max_ops: int, ops: Collection[str], seed: int) -> CutModel:
    """With `ops`, each piece has one of them."""
    try:
        model = inlined(open_model(path)[0])
    except ReferenceFailure as error:
        raise UsageError(f"Cannot cut {path}: {error}.") from None
    flow = Dataflow(model)
    trace = Reference(model).trace(generated_inputs(model, InputWishes(), seed))
    runs = [
        run
        for run in dict.fromkeys(_runs_of_nodes(flow, max_ops))
        if not ops or any(operator_of(flow.nodes[position]) in ops for position in run)
    ]
    Random(seed).shuffle(runs)
    pieces: dict[str, ProgramConfig | None] = {}
    reached: set[int] = set()
    for run in runs:
        if (program := _program_of(flow, run, trace)) is None:
            continue
        key = _structure(program)
        if key not in pieces and sum(map(bool, pieces.values())) < _MAX_PIECES:
            pieces[key] = _smaller(program)
        reached.update(run if pieces.get(key) else ())
    if not reached:
        wanted = f" with {' or '.join(ops)}" if ops else ""
        raise UsageError(f"{path} has no part{wanted} that the reference can run.")
    nodes = sum(flow.nodes[position].op_type != "Constant" for position in flow.order)
    return CutModel(path.name, tuple(filter(None, pieces.values())), nodes, len(reached))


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
    written = [name for position in run for name in flow.writes[position]]
    read = dict.fromkeys(name for position in run for name in flow.reads[position])
    inputs: dict[str, TensorConfig] = {}
    weights: dict[str, TensorConfig] = {}
    for name in (name for name in read if name not in written):
        value = trace.get(name)
        if not isinstance(value, np.ndarray):
            return None
        is_fixed = name in flow.fixed or (name in flow.producers and looks_like_a_shape(value))
        if is_fixed and value.size <= _LITERAL_ELEMENTS:
            weights[name] = TensorConfig(dtype=value.dtype, data=value)
        else:
            generated = TensorConfig(value.shape, value.dtype, values=_values_like(value))
            (weights if is_fixed else inputs)[name] = generated
    outputs = [
        name
        for name in written
        if name not in read or name in flow.outputs or set(flow.readers[name]) - set(run)
    ]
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

    def tensor(_: str, old: TensorConfig) -> TensorConfig:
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
