"""How error grows along a model, and whether the uncut model keeps to that."""

import math
from typing import Any

import numpy as np
import onnx

from autoscan.findings.checks import Case, Check
from autoscan.oracle import Tolerance
from autoscan.oracle.accuracy import decibels, dither, relative_error, root_mean_square, true_values
from autoscan.oracle.precision import is_real, precision_of, real
from autoscan.programs.dataflow import Dataflow, is_random
from autoscan.runners.model_cases import Model
from autoscan.runners.model_failures import describe_node
from autoscan.runners.segments import Survey, first_cuts
from autoscan.values import Array, Value

# Two right builds differ by about as much as each differs from the truth.
_MARGIN = 8.0
_QUANTISED_MARGIN = 3.0
_QUANTISED_WORDS = ("Quantize", "QLinear", "QGemm", "QAttention", "NBits")


def layer_errors(model: Model, flow: Dataflow, survey: Survey) -> dict[str, Any]:
    """For results.json: the SNR at each cut of the first data set. Exact tensors are left out."""
    names = sorted(
        {*first_cuts(flow), *flow.outputs} & flow.producers.keys(), key=flow.producers.__getitem__
    )
    sources = {name: _unquantised(flow, name) for name in names}
    if model.baseline:
        sources |= dict(zip(flow.outputs, model.baseline.names_for(flow.model), strict=True))
    unknowable = (p for p in flow.order if is_random(flow.nodes[p]) or p in survey.unreferenced)
    given = {n: survey.values[n] for p in unknowable for n in flow.writes[p] if n in survey.values}
    truth = (model.baseline or model).truth(0, {*sources.values(), *flow.outputs}, given)
    layers: list[dict[str, Any]] = []
    for name in (name for name in names if name in survey.values):
        value = _real_value(flow, name, survey.values[name])
        if value is not None and (error := relative_error(value, truth.get(sources[name]))):
            position = flow.producers.get(_unquantised(flow, name), flow.producers[name])
            snr = round(decibels(error), 1) if math.isfinite(error) else None
            layers.append(describe_node(flow.model, position) | {"tensor": name, "snr_db": snr})
            if position != flow.producers[name]:
                layers[-1]["op"] += ", then quantised"
    ends = [layer["snr_db"] for layer in layers if layer["tensor"] in flow.outputs]
    worst = {"output_snr_db": min(ends)} if ends and None not in ends else {}
    return {"layers": layers} | worst if layers else {}


def _unquantised(flow: Dataflow, name: str) -> str:
    node = flow.nodes[flow.producers[name]]
    return node.input[0] if node.op_type == "QuantizeLinear" and name not in flow.outputs else name


def _real_value(flow: Dataflow, name: str, value: Value) -> Array | None:
    """A quantised tensor counts as the numbers that it stands for."""
    if not isinstance(value, np.ndarray):
        return None
    if _unquantised(flow, name) == name:
        return value if is_real(value.dtype) or name in flow.outputs else None
    weights = [flow.weights.get(n) for n in flow.nodes[flow.producers[name]].input[1:] if n]
    if not all(weight and math.prod(weight.dims) == 1 for weight in weights):
        return None
    scale, zero = [*(real(onnx.numpy_helper.to_array(w)).item() for w in weights if w), 0.0][:2]
    return (real(value) - zero) * scale


def uncut_against_segments(model: Model, index: int, whole: Check, survey: Survey) -> Case | None:
    """For an uncut model that bounds cannot judge: its case, if it strays far from the cut one.

    The segments were right, so their distance from the truth shows what rounding does here.
    """
    flow = model.flow
    if whole.outputs is None or len(whole.outputs) != len(flow.outputs) or survey.is_erratic:
        return None
    truth = model.truth(index, flow.outputs)
    for position, (name, uncut) in enumerate(zip(flow.outputs, whole.outputs, strict=True)):
        cut = survey.values.get(name)
        apart, error = relative_error(uncut, cut), relative_error(cut, truth.get(name))
        if not apart or error is None or not isinstance(cut, np.ndarray) or not is_real(cut.dtype):
            continue
        allowed = _MARGIN * max(error, 4 * precision_of(cut.dtype).unit)
        if apart > allowed and apart > (allowed := max(allowed, _flip_noise(model, index, name))):
            expected = [*whole.outputs[:position], cut, *whole.outputs[position + 1 :]]
            size = root_mean_square(cut[np.isfinite(cut)])
            return whole.case.held_to(expected, Tolerance(allowed * size))
    return None


def _flip_noise(model: Model, index: int, output: str) -> float:
    """How far an output may move because quantised values flip, relative to its RMS."""
    flow, random = model.flow, np.random.default_rng(0)
    quantising = [n for n in flow.nodes if any(word in n.op_type for word in _QUANTISED_WORDS)]
    if not quantising:
        return 0.0
    touched = {name for node in quantising for name in (node.input[0], node.output[0])} - flow.fixed

    def change(name: str, value: Array) -> Array:
        return dither(random, value) if name in touched and name != output else value

    shaken = true_values(flow, model.data_sets[index].inputs, [output], change=change)
    noise = relative_error(shaken.get(output), model.truth(index, [output]).get(output))
    return math.inf if noise is None else _QUANTISED_MARGIN * noise
