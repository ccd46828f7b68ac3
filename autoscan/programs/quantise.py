"""A float program as a quantised one: QuantizeLinear and DequantizeLinear around its nodes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from autoscan.errors import UsageError
from autoscan.programs.models import opset_in, with_inferred_outputs
from autoscan.values import Array, Value, is_float

_FIRST_OPSET, _PER_CHANNEL_OPSET, _NARROW_SCALE_OPSET = 10, 13, 19
# The operands that hold data. Others, such as Resize's scales or Clip's bounds, stay float.
_DATA_OPERANDS = {
    "Conv": 2,
    "ConvTranspose": 2,
    "MatMul": 2,
    "Gemm": 2,
    "Add": 2,
    "Sub": 2,
    "Mul": 2,
}


def quantised(
    model: onnx.ModelProto,
    calibration: Sequence[Mapping[str, Value]],
    activation_type: np.dtype[Any],
    per_channel: bool,
) -> onnx.ModelProto:
    """`calibration` holds every tensor of the float program, for each data set."""
    opset = opset_in(model)
    if opset < _FIRST_OPSET:
        raise UsageError(f"Quantisation needs opset {_FIRST_OPSET} or later, not {opset}.")
    rewriter = _Rewriter(model, calibration, activation_type, per_channel)
    for node in model.graph.node:
        rewriter.add(node)
    result = onnx.ModelProto()
    result.CopyFrom(model)
    used = {name for node in rewriter.nodes for name in node.input}
    kept = [w for w in model.graph.initializer if w.name in used or w.name not in rewriter.replaced]
    del result.graph.node[:], result.graph.initializer[:]
    result.graph.node.extend(rewriter.nodes)
    result.graph.initializer.extend([*kept, *rewriter.constants])
    return with_inferred_outputs(result)


class _Rewriter:
    def __init__(
        self,
        model: onnx.ModelProto,
        calibration: Sequence[Mapping[str, Value]],
        activation_type: np.dtype[Any],
        per_channel: bool,
    ) -> None:
        self.opset = opset_in(model)
        self.calibration = calibration
        self.activation_type = activation_type
        self.per_channel = per_channel and self.opset >= _PER_CHANNEL_OPSET
        self.weights = {weight.name for weight in model.graph.initializer}
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.replaced: dict[str, str] = {}
        self.scales: dict[str, Array] = {}

    def add(self, original: onnx.NodeProto) -> None:
        node = onnx.NodeProto()
        node.CopyFrom(original)
        count = len(node.input) if node.op_type == "Concat" else _DATA_OPERANDS.get(node.op_type, 1)
        for position, name in enumerate(original.input[:count]):
            if self._samples(name) and name not in self.replaced:
                if name in self.weights and position > 0:
                    self._weight(name, self._channel_axis(node, name))
                else:
                    self._activation(name, name, f"{name}_dq")
            node.input[position] = self.replaced.get(name, name)
        has_bias = node.op_type in ("Conv", "Gemm") and len(node.input) > 2
        if has_bias and node.input[2] in self.weights:
            node.input[2] = self._bias(*original.input)
        self.nodes.append(node)
        for position, name in enumerate(original.output):
            if self._samples(name):
                node.output[position] = f"{name}_float"
                self._activation(name, f"{name}_float", name)

    def _samples(self, name: str) -> list[Array]:
        values = [trace.get(name) for trace in self.calibration]
        samples = [v for v in values if isinstance(v, np.ndarray) and is_float(v.dtype)]
        if samples and samples[0].dtype != np.float32 and self.opset < _NARROW_SCALE_OPSET:
            raise UsageError(f"Quantising {samples[0].dtype} needs opset {_NARROW_SCALE_OPSET}.")
        return samples

    def _channel_axis(self, node: onnx.NodeProto, name: str) -> int | None:
        rank = self._samples(name)[0].ndim
        if not self.per_channel or rank < 2:
            return None
        transposed = any(a.name == "transB" and a.i for a in node.attribute)
        return {"Conv": 0, "MatMul": rank - 1, "Gemm": 0 if transposed else 1}.get(node.op_type)

    def _activation(self, name: str, source: str, result: str) -> None:
        samples = self._samples(name)
        finite = np.concatenate([[0.0], *(s[np.isfinite(s)].astype(float) for s in samples)])
        limits = np.iinfo(self.activation_type)
        scale = _usable(np.ptp(finite) / 255, samples[0].dtype)
        zero = np.clip(np.rint(limits.min - finite.min() / float(scale)), limits.min, limits.max)
        parameters = self._parameters(name, scale, np.array(zero, self.activation_type))
        self.nodes += [
            helper.make_node("QuantizeLinear", [source, *parameters], [f"{name}_q"]),
            helper.make_node("DequantizeLinear", [f"{name}_q", *parameters], [result]),
        ]
        self.replaced[name] = result

    def _weight(self, name: str, axis: int | None) -> None:
        weight = self._samples(name)[0]
        data = np.nan_to_num(weight.astype(float), posinf=0, neginf=0)
        others = None if axis is None else tuple(a for a in range(data.ndim) if a != axis)
        scale = _usable(np.abs(data).max(others, keepdims=True, initial=0) / 127, weight.dtype)
        steps = np.clip(np.rint(data / scale.astype(float)), -127, 127).astype(np.int8)
        self._dequantise(name, steps, scale.reshape(() if axis is None else -1), axis)

    def _bias(self, x: str, weight: str, bias: str) -> str:
        """In int32 at the accumulator's scale, which lets backends fuse an integer convolution."""
        original = self._samples(bias)[0]
        scale = np.asarray(self.scales[x] * self.scales[weight], original.dtype)
        if scale.ndim and scale.shape != original.shape:
            return bias
        with np.errstate(all="ignore"):
            steps = np.rint(original.astype(float) / scale.astype(float))
        if bias in self.replaced or not (np.abs(steps) < 2**24).all():
            return bias
        self._dequantise(bias, steps.astype(np.int32), scale, 0 if scale.ndim else None)
        return self.replaced[bias]

    def _dequantise(self, name: str, steps: Array, scale: Array, axis: int | None) -> None:
        self.constants.append(numpy_helper.from_array(np.asarray(steps), f"{name}_q"))
        operands = [f"{name}_q", *self._parameters(name, scale, np.zeros(scale.shape, steps.dtype))]
        self.nodes.append(helper.make_node("DequantizeLinear", operands, [f"{name}_dq"], axis=axis))
        self.replaced[name] = f"{name}_dq"

    def _parameters(self, name: str, scale: Array, zero: Array) -> list[str]:
        self.scales[name] = scale
        named = {f"{name}_scale": scale, f"{name}_zero": zero}
        self.constants += [numpy_helper.from_array(value, key) for key, value in named.items()]
        return list(named)


def _usable(scale: Any, dtype: np.dtype[Any]) -> Array:
    """A tensor of zeros has no range, and a scale must not be zero."""
    narrow = np.asarray(scale).astype(dtype)
    return np.where(narrow.astype(float) > 1e-30, narrow, np.ones((), dtype))
