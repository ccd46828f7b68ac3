"""A model with its data, and what its outputs are held to."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import onnx

from autoscan.errors import UsageError
from autoscan.findings.checks import Case
from autoscan.oracle import Limits, Tolerance, compare
from autoscan.oracle.accuracy import true_values
from autoscan.oracle.errors import ReferenceFailure
from autoscan.oracle.functions import inlined
from autoscan.oracle.stored import DEFAULT_TOLERANCE
from autoscan.places import PrecisionType
from autoscan.programs.config import as_dtype
from autoscan.programs.dataflow import Dataflow
from autoscan.programs.retyping import retyped, retyped_inputs
from autoscan.programs.testdata import DataSet
from autoscan.values import Feeds, Value

_STORED = "The model's stored outputs were expected."


@dataclass(frozen=True)
class ModelCase:
    """One data set at one precision."""

    case: Case
    inputs: Feeds
    flow: Dataflow
    note: str = ""  # on where stored outputs came from
    overrules_reference: bool = False


class Model:
    """What the reference computes is shared by the places of a precision.

    `baseline` is another model with the same inputs and outputs, against which errors are measured.
    With a `tolerance`, the outputs are held to its results.
    """

    def __init__(
        self,
        proto: onnx.ModelProto,
        data_sets: Sequence[DataSet],
        remarks: Sequence[str] = (),
        *,
        tolerance: Tolerance | None = None,
        baseline: "Model | None" = None,
    ) -> None:
        self.proto, self.data_sets, self.remarks = proto, data_sets, remarks
        self.tolerance, self.baseline = tolerance, baseline
        self._latest: dict[PrecisionType, list[ModelCase]] = {}
        self._truth: dict[int, tuple[set[str], dict[str, Value]]] = {}

    @cached_property
    def flow(self) -> Dataflow:
        return _flow_of(self.proto)

    def truth(
        self, index: int, wanted: Collection[str], given: Mapping[str, Value] | None = None
    ) -> dict[str, Value]:
        """These tensors of one data set in float64. `given` has the results of random nodes."""
        inputs = self.data_sets[index].inputs
        if given:
            return true_values(self.flow, inputs, wanted, given)
        asked, values = self._truth.get(index, (set(), {}))
        if not asked.issuperset(wanted):
            values = true_values(self.flow, inputs, wanted)
            self._truth = {index: (set(wanted), values)}
        return values

    def cases(self, precision: PrecisionType, limits: Limits) -> list[ModelCase]:
        """Raises InvalidProgram if one of its operators is not defined at that precision."""
        precision = precision if precision.is_float else PrecisionType.FP32
        if precision not in self._latest:
            plain = Case(retyped(self.proto, as_dtype(precision)), tolerance=self.tolerance)
            plain.reference.limits = limits
            flow = self.flow if plain.model is self.proto else _flow_of(plain.model)
            indices = range(len(self.data_sets))
            self._latest = {precision: [self._case(plain, flow, index) for index in indices]}
        return self._latest[precision]

    def _case(self, plain: Case, flow: Dataflow, index: int) -> ModelCase:
        """Stored outputs have the last word. Where the reference agrees, its bounds are tighter."""
        data = self.data_sets[index]
        own = ModelCase(plain, retyped_inputs(plain.model, data.inputs), flow)
        if self.baseline and self.tolerance:
            held = plain.held_to(self.baseline.outputs_like(plain.model, index), self.tolerance)
            return replace(own, case=held, note="The other model's outputs were expected.")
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

    def outputs_like(self, other: onnx.ModelProto, index: int) -> list[Value]:
        """This model's outputs in the order and the types of the other's."""
        truth, outputs = self.truth(index, self.flow.outputs), []
        for info, name in zip(other.graph.output, self.names_for(other), strict=True):
            if name not in truth:
                raise UsageError(f"The reference cannot compute {name!r} of the other model.")
            value, code = truth[name], info.type.tensor_type.elem_type
            if isinstance(value, np.ndarray) and code:
                with np.errstate(over="ignore"):
                    value = value.astype(onnx.helper.tensor_dtype_to_np_dtype(code))
            outputs.append(value)
        return outputs

    def names_for(self, other: onnx.ModelProto) -> list[str]:
        """Its own names for the other's outputs: the same if it has them, else by position."""
        names = [info.name for info in other.graph.output]
        if set(names) <= set(self.flow.outputs):
            return names
        if len(names) != len(self.flow.outputs):
            raise UsageError(f"The models' outputs differ: {names} and {self.flow.outputs}.")
        return self.flow.outputs


def _flow_of(model: onnx.ModelProto) -> Dataflow:
    try:
        return Dataflow(inlined(model))
    except ReferenceFailure as error:
        raise UsageError(f"The model cannot be checked: {error}.") from None
