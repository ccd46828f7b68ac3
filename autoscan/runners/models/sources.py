"""What `--against` names: a function, a file of tensors, or another model."""

import importlib
import sys
import traceback
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from autoscan.errors import UsageError, suggest
from autoscan.oracle import Tolerance
from autoscan.programs.dataflow import Dataflow
from autoscan.programs.loading import inputs_for, is_sequence
from autoscan.programs.testdata import DataSet
from autoscan.runners.models.cases import Model
from autoscan.text import first_line
from autoscan.values import Array, Value, as_tensor

# Quantising keeps 15 to 50 dB, and a copy that is ruined about 0.
DEFAULT_MIN_SNR = 10.0
Limit = Tolerance | float | None


class DoesNotRun(UsageError):
    """The source does not take one data set."""


class OtherModel:
    """Its tensors are the reference's, in float64."""

    def __init__(self, name: str, other: Model, like: Model, limit: Limit) -> None:
        self.name, self._other = name, other
        self.flow: Dataflow | None = other.flow
        self.limit: Limit = DEFAULT_MIN_SNR if limit is None else limit
        ours, theirs = like.flow.outputs, other.flow.outputs
        if not set(ours) <= set(theirs) and len(ours) != len(theirs):
            raise UsageError(f"The models' outputs differ: {ours} and {theirs}.")
        self._names = {} if set(ours) <= set(theirs) else dict(zip(ours, theirs, strict=True))
        self._data: dict[DataSet, DataSet] = {}

    def tensors(self, data: DataSet, wanted: Collection[str]) -> Mapping[str, Value]:
        other = self._other
        if data not in self._data:
            try:
                inputs = inputs_for(other.proto, data.inputs, generate_rest=False)
            except UsageError as error:
                raise DoesNotRun(f"{self.name} does not take the same inputs. {error}") from None
            self._data[data] = DataSet(inputs, is_extra=data.is_extra)
            other.data_sets.append(self._data[data])
        names = {name: self._names.get(name, name) for name in wanted}
        known = {*other.flow.producers, *other.flow.outputs, *data.inputs}
        truth = other.truth(self._data[data], known.intersection(names.values()))
        if names and not truth.keys() & other.flow.outputs:
            raise DoesNotRun(f"The reference cannot run {self.name}. `autoscan check` says why.")
        return {ours: truth[theirs] for ours, theirs in names.items() if theirs in truth}


class Tensors:
    """`give` has the outputs as a list, or any tensors by name."""

    flow: Dataflow | None = None

    def __init__(
        self, name: str, give: Callable[[DataSet], Any], like: Model, limit: Limit
    ) -> None:
        self.name, self.limit, self._give, self._like = name, limit, give, like
        self._given: dict[DataSet, dict[str, Value]] = {}

    def tensors(self, data: DataSet, wanted: Collection[str]) -> Mapping[str, Value]:
        if data not in self._given:
            self._given[data] = self._named(self._give(data))
        return self._given[data]

    def _named(self, given: Any) -> dict[str, Value]:
        flow = self._like.flow
        if not isinstance(given, Mapping):
            values = list(given) if isinstance(given, list | tuple) else [given]
            if len(values) != len(flow.outputs):
                raise UsageError(
                    f"{self.name} gives {len(values)} tensors, and the model's outputs are "
                    f"{flow.outputs}. Give all of them as a list, or some by name in a dict."
                )
            given = dict(zip(flow.outputs, values, strict=True))
        known = {*flow.outputs, *(name for p in flow.order for name in flow.writes[p])}
        strange = [str(name) for name in given if name not in known]
        if not (given := {name: value for name, value in given.items() if name in known}):
            hint = suggest(next(iter(strange), ""), flow.outputs)
            raise UsageError(f"{self.name} gives no tensor of the model, but {strange}. {hint}")
        left_out = [name for name in flow.outputs if name not in given]
        if self.limit is not None and left_out == flow.outputs:
            raise UsageError(f"{self.name} gives none of the outputs, which the limit is for.")
        if not self._given:
            remarks = {"The model has no tensor named": strange, "It leaves out": left_out}
            self._like.remarks += [
                f"{self.name}: {lead} {', '.join(names[:8])}{', …' * (len(names) > 8)}."
                for lead, names in remarks.items()
                if names
            ]
        sequences = {info.name for info in flow.model.graph.output if is_sequence(info)}
        return {
            name: [self._array(name, item) for item in value]
            if name in sequences
            else self._array(name, value)
            for name, value in given.items()
        }

    def _array(self, name: str, value: Any) -> Array:
        if hasattr(value, "detach"):  # numpy cannot read a PyTorch tensor that has a gradient
            value = value.detach().cpu()
        try:
            array = np.array(as_tensor(value))
        except (TypeError, ValueError) as error:
            raise UsageError(f"{self.name} gives no array for {name!r}: {error}.") from None
        if array.dtype == object and not all(isinstance(x, str | bytes) for x in array.flat):
            raise UsageError(f"{self.name} gives a {type(value).__name__} for {name!r}.")
        return array


def function_named(text: str) -> Callable[[DataSet], Any]:
    """`MODULE:FUNCTION`. The module is looked for in the current folder first."""
    module, _, name = text.rpartition(":")
    folder = Path(module).parent if module.endswith(".py") else Path()
    sys.path.insert(0, str(folder.absolute()))
    try:
        imported = importlib.import_module(Path(module).stem if module.endswith(".py") else module)
        function = getattr(imported, name)
    except (Exception, SystemExit) as error:
        raise UsageError(f"Cannot load {text}: {_described(error)}") from None

    def call(data: DataSet) -> Any:
        # Copies, since the function may work in place.
        inputs = [x.copy() if isinstance(x, np.ndarray) else x for x in data.inputs.values()]
        try:
            return function(*inputs)
        except (Exception, SystemExit) as error:
            at = f" with {data.name}" if data.name else ""
            raise DoesNotRun(
                f"{text} raises{at}: {_described(error)}\n"
                f"It is called with numpy arrays, in this order: {', '.join(data.inputs)}."
            ) from None

    return call


def _described(error: BaseException) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    is_theirs = frame.filename != __file__ and not frame.filename.startswith("<")
    where = f" (at {Path(frame.filename).name}:{frame.lineno})" * is_theirs
    return f"{type(error).__name__}: {first_line(str(error))}{where}"
