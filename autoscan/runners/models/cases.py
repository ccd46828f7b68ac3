"""A model with its data, and what its outputs are held to."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import onnx

from autoscan.errors import UsageError
from autoscan.oracle import Limits, Tolerance, compare
from autoscan.oracle.accuracy import true_values
from autoscan.oracle.errors import ReferenceFailure
from autoscan.oracle.functions import inlined
from autoscan.oracle.stored import DEFAULT_TOLERANCE
from autoscan.places import PrecisionType
from autoscan.programs.config import as_dtype
from autoscan.programs.dataflow import Dataflow
from autoscan.programs.retyping import retyped, retyped_inputs
from autoscan.programs.segments import unquantised
from autoscan.programs.testdata import DataSet
from autoscan.records.checks import Case
from autoscan.runners.models.segments import first_cuts
from autoscan.values import Feeds, Value

_STORED = "The model's stored outputs were expected."


class Source(Protocol):
    """What a model was made from, and must agree with."""

    name: str
    # On the outputs: a tolerance, or the least SNR. Without one, rounding must explain all.
    limit: Tolerance | float | None
    flow: Dataflow | None  # if it is a model itself

    def tensors(self, data: DataSet, wanted: Collection[str]) -> Mapping[str, Value]:
        """By the checked model's names: the `wanted` that it has, and all that it was told of."""


@dataclass(frozen=True)
class Misfit:
    """Sizes at which the reference cannot run a model."""

    data: DataSet
    reason: str
    position: int  # of the node that fails
    complaint: str = ""  # if that is a fault of the model: what is wrong, and what to do


@dataclass(frozen=True)
class ModelCase:
    """One data set at one precision."""

    data: DataSet
    case: Case
    inputs: Feeds
    flow: Dataflow
    note: str = ""  # on where stored outputs came from
    overrules_reference: bool = False


class Model:
    """What the reference computes is shared by the places of a precision."""

    def __init__(
        self,
        proto: onnx.ModelProto,
        data_sets: Sequence[DataSet],
        remarks: Sequence[str] = (),
        *,
        tolerance: Tolerance | None = None,
    ) -> None:
        self.proto, self.data_sets, self.remarks = proto, list(data_sets), list(remarks)
        self.tolerance = tolerance
        self.source: Source | None = None
        self.misfits: list[Misfit] = []
        self._latest: dict[PrecisionType, list[ModelCase]] = {}
        self._truth: dict[DataSet, tuple[set[str], dict[str, Value]]] = {}

    @cached_property
    def flow(self) -> Dataflow:
        return _flow_of(self.proto)

    def kept_for(self, data: DataSet) -> set[str]:
        """The tensors whose true values are kept: of the first data set, also those at the cuts."""
        flow = self.flow
        if data.is_extra or data in self.data_sets[1:]:
            return set(flow.outputs)
        cuts = first_cuts(flow)
        return {*flow.outputs, *cuts, *(unquantised(flow, name) for name in cuts)}

    def keep_truth(self, data: DataSet, values: Mapping[str, Value]) -> None:
        """`values` holds all of `kept_for` that the reference can compute."""
        kept = self.kept_for(data)
        self._truth[data] = kept, {name: values[name] for name in kept & values.keys()}

    def truth(
        self, data: DataSet, wanted: Collection[str], given: Mapping[str, Value] | None = None
    ) -> dict[str, Value]:
        """These tensors of one data set in float64. `given` has the results of random nodes."""
        if given:
            return true_values(self.flow, data.inputs, wanted, given)
        if data not in self._truth:
            values = true_values(self.flow, data.inputs, {*wanted, *self.kept_for(data)})
            self.keep_truth(data, values)
            return values
        kept, values = self._truth[data]
        return values | true_values(self.flow, data.inputs, set(wanted) - kept)

    def cases(self, precision: PrecisionType, limits: Limits) -> list[ModelCase]:
        """Raises InvalidProgram if one of its operators is not defined at that precision."""
        precision = precision if precision.is_float else PrecisionType.FP32
        if precision not in self._latest:
            plain = Case(retyped(self.proto, as_dtype(precision)), tolerance=self.tolerance)
            plain.reference.limits = limits
            flow = self.flow if plain.model is self.proto else _flow_of(plain.model)
            self._latest = {precision: [self._case(plain, flow, data) for data in self.data_sets]}
        return self._latest[precision]

    def _case(self, plain: Case, flow: Dataflow, data: DataSet) -> ModelCase:
        """Stored outputs have the last word. Where the reference agrees, its bounds are tighter."""
        own = ModelCase(data, plain, retyped_inputs(plain.model, data.inputs), flow)
        if data.outputs is None or plain.model is not self.proto or flow.is_too_large:
            return own
        held = plain.held_to(data.outputs, self.tolerance or DEFAULT_TOLERANCE)
        ours = plain.expect(own.inputs)
        theirs = compare(ours, data.outputs)
        if theirs.verdict == "disputed":
            note = f"{_STORED} The reference cannot judge them: {theirs.reason}."
            return replace(own, case=held, note=note)
        expected = held.expect(own.inputs)
        if (
            theirs.difference
            and compare(expected, ours.outputs, tolerance=held.tolerance).difference
        ):
            note = f"{_STORED} The reference disagrees with them."
            return replace(own, case=held, note=note, overrules_reference=True)
        return own


def _flow_of(model: onnx.ModelProto) -> Dataflow:
    try:
        return Dataflow(inlined(model))
    except ReferenceFailure as error:
        raise UsageError(f"The model cannot be checked: {error}.") from None
