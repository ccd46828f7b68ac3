"""Keeping programs within a device's claims."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from autoscan.generate.drawing import Unwanted
from autoscan.generate.stream import Sample
from autoscan.ops import Spec
from autoscan.ops.choices import Draw, drawing_within
from autoscan.ops.node import UNSIGNED_TWINS
from autoscan.oracle.graph import all_nodes
from autoscan.places import Place
from autoscan.places.claims import Claims
from autoscan.programs.config import as_dtype
from autoscan.programs.instance import Instance
from autoscan.programs.models import InvalidProgram, opset_in, subgraphs
from autoscan.records.checks import UNCLAIMED, Case
from autoscan.values import Feeds, tensors_in

Shape = Sequence[int] | None  # None if it depends on the data


def why_unclaimed(
    claims: Claims, case: Case, inputs: Feeds | None = None, newest: tuple[int, int] | None = None
) -> str | None:
    """Every tensor counts. Without `inputs`, only as far as the model tells their shapes.

    `newest` has the highest IR version and opset that the backend's release loads.
    """
    versions = {"IR version": case.model.ir_version, "opset": opset_in(case.model)}
    for (name, version), limit in zip(versions.items(), newest or (), strict=False):
        if version > limit:
            return f"{UNCLAIMED}: {name} {version}, as this release loads none above {limit}"
    reason = next(_violations(claims, case, inputs), None) if claims else None
    return reason and f"{UNCLAIMED}: {reason}"


def within_release(claims: Claims, newest: tuple[int, int] | None) -> Claims:
    if newest is None:
        return claims
    low, high = claims.opsets or (1, newest[1])
    return replace(claims, opsets=(min(low, newest[1]), min(high, newest[1])))


class ClaimedSample:
    """Draws as `sample` does, aiming within the claims, and rejects what still lies outside."""

    def __init__(self, sample: Sample, claims: Claims) -> None:
        self._sample, self._claims = sample, claims
        self.rejected: Counter[str] = Counter()

    def __call__(self, draw: Draw, seed: int) -> Instance:
        if not self._claims:
            return self._sample(draw, seed)
        with drawing_within(self._claims):
            instance = self._sample(draw, seed)
        is_within = self._claims.nearest_opsets([instance.opset]) == [instance.opset]
        if is_within and not replace(self._claims, opsets=None):  # no need to make the model
            return instance
        try:
            case = Case(instance.model())
        except InvalidProgram:  # the caller's to report, if it gets that far
            return instance
        inputs = instance.data_set(0) if self._claims.limits_shapes else None
        if reason := why_unclaimed(self._claims, case, inputs):
            self.rejected[reason] += 1
            raise Unwanted(reason)
        return instance


def why_operator_is_unclaimed(claims: Claims, spec: Spec, place: Place) -> str | None:
    """Without a draw, if no program of it could be claimed."""
    dtype = as_dtype(spec.drawn_as(place.precision))
    if not claims.has_operator(spec.op):
        return f"{UNCLAIMED}: the operator {spec.op}"
    if claims.opsets and claims.opsets[1] < spec.oldest_opset:
        return f"{UNCLAIMED}: opset {spec.oldest_opset}"
    if not claims.has_dtype(dtype) and not claims.has_dtype(UNSIGNED_TWINS.get(dtype, dtype)):
        return f"{UNCLAIMED}: the type {dtype.name}"
    if claims.opsets and not spec.has_opset_within(claims, place.precision):
        return f"{UNCLAIMED}: the opsets that have {spec.op} of {dtype.name}"
    return None


def _violations(claims: Claims, case: Case, inputs: Feeds | None) -> Iterator[str]:
    model = case.model
    functions = {(function.domain, function.name) for function in model.functions}
    for node in (*all_nodes(model.graph), *(n for f in model.functions for n in f.node)):
        is_a_call = (node.domain, node.op_type) in functions
        if not is_a_call and not claims.has_operator(node.op_type, node.domain):
            yield f"the operator {node.op_type}"
    if claims.nearest_opsets([opset := opset_in(model)]) != [opset]:
        yield f"opset {opset}"
    if claims.dtypes is None and not claims.limits_shapes:
        return
    tensors = list(_declared(onnx.shape_inference.infer_shapes(model, data_prop=True).graph))
    yield from _beyond(claims, tensors)
    is_open = any(
        dtype is None or (claims.limits_shapes and shape is None) for dtype, shape in tensors
    )
    if is_open and inputs is not None:
        values = case.reference.trace(inputs).values()
        yield from _beyond(claims, [(t.dtype, t.shape) for v in values for t in tensors_in(v)])


def _beyond(claims: Claims, tensors: list[tuple[np.dtype[Any] | None, Shape]]) -> Iterator[str]:
    for dtype, shape in tensors:
        if dtype is not None and not claims.has_dtype(dtype):
            yield f"the type {dtype.name.replace('object', 'string')}"
        if shape is None:
            continue
        if claims.max_rank is not None and len(shape) > claims.max_rank:
            yield f"a rank above {claims.max_rank}"
        if claims.max_elements is not None and math.prod(shape) > claims.max_elements:
            yield f"a tensor of more than {claims.max_elements} elements"
        if not claims.empty_tensors and 0 in shape:
            yield "an empty tensor"


def _declared(graph: onnx.GraphProto) -> Iterator[tuple[np.dtype[Any] | None, Shape]]:
    infos = {info.name: info.type for info in (*graph.input, *graph.value_info, *graph.output)}
    for weight in graph.initializer:
        yield _dtype(weight.data_type), weight.dims
    for node in graph.node:
        yield from ((None, None) for name in node.output if name and name not in infos)
        for inner in subgraphs(node):
            yield from _declared(inner)
    for kind in infos.values():
        is_container = not kind.HasField("tensor_type")
        while kind.WhichOneof("value") in ("sequence_type", "optional_type"):
            kind = getattr(kind, str(kind.WhichOneof("value"))).elem_type
        tensor = kind.tensor_type
        dims = tensor.shape.dim
        is_static = tensor.HasField("shape") and all(dim.HasField("dim_value") for dim in dims)
        shape = [dim.dim_value for dim in dims] if is_static and not is_container else None
        yield _dtype(tensor.elem_type), shape


def _dtype(code: int) -> np.dtype[Any] | None:
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code)) if code else None
