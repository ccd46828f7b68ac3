"""How error grows along a model, and which layers add it."""

import math
from collections.abc import Iterator, Mapping

import numpy as np
import onnx

from autoscan.oracle.accuracy import decibels, relative_error, stepping
from autoscan.oracle.estimate import Estimate
from autoscan.oracle.precision import is_real, real
from autoscan.oracle.walk import Walk
from autoscan.programs.dataflow import Dataflow, label_of
from autoscan.programs.loading import inputs_for
from autoscan.programs.segments import is_layer, unquantised
from autoscan.records.models import Layer
from autoscan.runners.models.cases import Model, ModelCase
from autoscan.runners.models.departures import flat
from autoscan.runners.models.segments import first_cuts
from autoscan.values import Array, Feeds, Value

# Less than this is the rounding of float32 operands, which every layer has.
_NOTABLE_ERROR = 1e-5


def layer_errors(
    model: Model, own: ModelCase, seen: Mapping[str, Value], given: Mapping[str, Value]
) -> list[Layer]:
    """The SNR of a backend's tensors at the cuts. Exact ones are left out."""
    flow, source = own.flow, model.source
    names = {*first_cuts(flow), *flow.outputs} & flow.producers.keys()
    stands_for = {name: unquantised(flow, name) for name in names}
    wanted = {*stands_for.values(), *flow.outputs}
    truth = source.tensors(own.data, wanted) if source else model.truth(own.data, wanted, given)
    if source and not source.flow:
        stands_for |= {name: name for name in truth if name in flow.producers}
    layers: list[Layer] = []
    for name in sorted(stands_for.keys() & seen.keys(), key=flow.producers.__getitem__):
        value, true = _real_value(flow, name, seen[name]), truth.get(stands_for[name])
        if isinstance(true, list) and isinstance(seen[name], list):
            value, true = flat(seen[name]), flat(true)
        if isinstance(true, np.ndarray) and value is not None and value.shape == (*true.shape, 1):
            true = true[..., np.newaxis]
        if value is not None and (error := relative_error(value, true)):
            position = flow.producers.get(stands_for[name], flow.producers[name])
            layers.append(_layer(flow, position, name, error))
            if position != flow.producers[name]:
                layers[-1].op += ", then quantised"
    return layers


def _layer(flow: Dataflow, position: int, tensor: str, error: float) -> Layer:
    snr = round(decibels(error), 1) if math.isfinite(error) else None
    return Layer(
        label_of(flow.nodes[position]), flow.nodes[position].op_type, position, snr, tensor
    )


def _real_value(flow: Dataflow, name: str, value: Value) -> Array | None:
    """A quantised tensor counts as the numbers that it stands for."""
    if not isinstance(value, np.ndarray):
        return None
    if unquantised(flow, name) == name:
        return value if is_real(value.dtype) or name in flow.outputs else None
    grid = _grid(flow, *flow.nodes[flow.producers[name]].input[1:])
    return None if grid is None else (real(value) - grid[1]) * grid[0]


def _grid(flow: Dataflow, *names: str) -> tuple[float, float] | None:
    """The scale and the zero point of these names, if they are single constants."""
    weights = [flow.weights.get(name) for name in names if name]
    if not all(weight and math.prod(weight.dims) == 1 for weight in weights):
        return None
    scale, zero = [*(real(onnx.numpy_helper.to_array(w)).item() for w in weights if w), 0.0][:2]
    return scale, zero


def added_errors(copy: Dataflow, original: Dataflow, inputs: Feeds) -> list[Layer]:
    """The original's nodes by the error that their copies add from true operands, worst first.

    The copy runs in float64, and each tensor that it shares with the original is measured and
    then replaced by the true one. So no layer is blamed for the errors before it.
    """
    shared = _shared_tensors(copy, original)
    true_values = _InOrder(original, inputs_for(original.model, inputs), set(shared.values()))
    walk, errors = Walk(copy, inputs, bounded=False, rounded=False), {}
    for position in stepping(walk, copy):
        for name in (name for name in copy.writes[position] if name in shared and walk.has(name)):
            datum, true = walk.datum(name), true_values.get(shared[name])
            if not isinstance(datum, Estimate) or true is None or true.shape != datum.value.shape:
                continue
            if is_real(datum.dtype):
                errors[shared[name]] = relative_error(datum.value, true)
                with np.errstate(over="ignore"):
                    walk.pin(name, true.astype(datum.dtype))
            elif grid := _grid(copy, f"{shared[name]}_scale", f"{shared[name]}_zero_point"):
                errors[shared[name]] = relative_error((datum.value - grid[1]) * grid[0], true)
                ends = np.iinfo(datum.dtype)
                steps = np.clip(np.rint(true / grid[0]) + grid[1], ends.min, ends.max)
                walk.pin(name, steps.astype(datum.dtype))
    ranked = sorted(((e, n) for n, e in errors.items() if e and e > _NOTABLE_ERROR), reverse=True)
    return [_layer(original, _blamed(original, n, errors), n, error) for error, n in ranked]


def _shared_tensors(copy: Dataflow, original: Dataflow) -> dict[str, str]:
    """The original's name for each tensor at which the copy is measured."""
    theirs = original.producers.keys() - original.fixed
    shared = {name: name for name in copy.producers if name in theirs}
    if not set(copy.outputs) <= theirs and len(copy.outputs) == len(original.outputs):
        shared |= dict(zip(copy.outputs, original.outputs, strict=True))
    for name, position in copy.producers.items():
        node = copy.nodes[position]
        # ONNX Runtime's quantiser names the results of integer operators so.
        if node.op_type.startswith(("QLinear", "QGemm")) and name.endswith("_quantized"):
            stem = name.removesuffix("_quantized")
            shared |= {name: stem} if stem in theirs else {}
    for name in list(shared):
        # Quantising its result is a part of a layer. It may also do the work of a Relu or a Clip.
        node, true = copy.nodes[copy.producers[name]], original.producers.get(shared[name])
        if not is_layer(node) and (true is None or original.nodes[true].op_type == node.op_type):
            continue
        quantised = _only_result(copy, [name], "QuantizeLinear")
        if (
            restored := _only_result(copy, quantised, "DequantizeLinear")
        ) and name not in copy.outputs:
            shared |= dict.fromkeys(restored, shared.pop(name))
    return shared


def _only_result(flow: Dataflow, names: list[str], op: str) -> list[str]:
    """What the readers of these tensors write, if all of them are this operator."""
    readers = [position for name in names for position in flow.readers[name]]
    is_only = all(flow.nodes[position].op_type == op for position in readers)
    return [flow.writes[position][0] for position in readers] if is_only else []


def _blamed(flow: Dataflow, name: str, measured: Mapping[str, object]) -> int:
    """Of the nodes since the last tensors that were measured, the layer, or else the last."""
    nodes = flow.sources_of([name], {*measured, *flow.fixed})
    return max(nodes, key=lambda position: (is_layer(flow.nodes[position]), position), default=0)


class _InOrder:
    """A model's float tensors in float64. It runs only as far as is asked, which saves memory."""

    def __init__(self, flow: Dataflow, inputs: Feeds, wanted: set[str]) -> None:
        self._ready: dict[str, Array] = {}
        self._coming = self._run(flow, inputs, wanted)
        self._waiting = set(wanted)

    def get(self, name: str) -> Array | None:
        while name in self._waiting and (step := next(self._coming, None)):
            self._waiting.discard(step[0])
            if isinstance(step[1], np.ndarray) and is_real(step[1].dtype):
                self._ready[step[0]] = step[1]
        return self._ready.pop(name, None)

    @staticmethod
    def _run(flow: Dataflow, inputs: Feeds, wanted: set[str]) -> Iterator[tuple[str, Value]]:
        walk = Walk(flow, inputs, bounded=False, rounded=False)
        for position in stepping(walk, flow):
            for name in wanted.intersection(flow.writes[position]):
                yield name, walk.value(name) if walk.has(name) else None
