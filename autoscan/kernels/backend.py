"""What the backends of all kinds of kernel share. They run in a worker, like any backend."""

import ast
import functools
import hashlib
import importlib
import importlib.util
import sys
import traceback
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from autoscan.backends.protocol import (
    Backend,
    BuildOptions,
    DeviceCrashed,
    Evidence,
    PlainCall,
    Run,
    Unsupported,
)
from autoscan.errors import UsageError
from autoscan.kernels.binding import Binding
from autoscan.kernels.launching import (
    Call,
    Device,
    KernelCrash,
    KernelFault,
    Placement,
    constants_of,
    run_program,
)
from autoscan.kernels.scripts import DeviceSource, ResultTypes, plain_calls
from autoscan.oracle import Reference, Tolerance, compare
from autoscan.places import DataLayoutType, Place, Table
from autoscan.programs.loading import tensor_type
from autoscan.programs.models import runtime_inputs
from autoscan.values import Feeds


@dataclass(frozen=True)
class Origin:
    """Where a worker finds the test. It imports the file, since few kernels can be pickled."""

    file: str
    module: str
    names: tuple[str, ...]  # of the class, and of any classes around it
    kernel: str  # its identity
    scratch: str  # a folder for the build, which outlives a worker that crashes


@dataclass(frozen=True)
class KernelRequest:
    """`BuildOptions.kernel`."""

    origin: Origin
    form: str
    attributes: str  # the test's own plain ones as the draw left them, as a dict's repr
    tolerance: Tolerance | None


def form_of(model: onnx.ModelProto) -> str:
    """All of a program but the values of its constants."""
    graph = model.graph
    parts = [x.SerializeToString() for x in (*graph.node, *graph.input, *model.opset_import)]
    parts += [repr((w.name, w.data_type, w.dims[:])).encode() for w in graph.initializer]
    return hashlib.sha1(b"".join(parts), usedforsecurity=False).hexdigest()


class KernelBackend(Backend):
    name = "kernel"

    def __init__(self, table: Table) -> None:
        super().__init__(table)
        self._bound: dict[Origin, Binding] = {}
        self._devices: dict[Origin, Device] = {}

    @classmethod
    def preload(cls) -> None:
        importlib.import_module("autoscan.testing.kernels")  # as each test's file will

    def library(self) -> str:
        return ""  # what is tested comes with each test

    @abstractmethod
    def device(self, bound: Binding, place: Place, scratch: Path) -> Device:
        """Builds the kernel, or finds it built."""

    @abstractmethod
    def device_source(self, bound: Binding, place: Place, model: onnx.ModelProto) -> DeviceSource:
        """Python that does the same without autoscan."""

    def device_for(
        self, bound: Binding, place: Place, model: onnx.ModelProto, origin: Origin
    ) -> Device:
        """One serves all programs."""
        if origin not in self._devices:
            self._devices[origin] = self.device(bound, place, Path(origin.scratch))
        return self._devices[origin]

    def compile(self, model: onnx.ModelProto, place: Place, options: BuildOptions) -> "Launch":
        request: KernelRequest = options.kernel
        if form_of(model) != request.form:  # triage tries other types, and parts of a program
            raise Unsupported("the kernel takes only the programs that its test draws")
        bound = self.bound_for(request, place)
        call = bound.parameters.call_for(model)
        device = self.device_for(bound, place, model, request.origin)
        # Its threads and its layout are `launch`'s own business.
        idle = ("threads",) * (place.threads > 1)
        idle += ("layout",) * (place.layout is not DataLayoutType.NCHW)
        evidence = Evidence(not_applicable=idle, facts={"kernel": bound.kernel.name})
        bind = functools.partial(self.bound_for, request, place)
        return Launch(model, call, bind, device, request.tolerance, evidence)

    def bound_for(self, request: KernelRequest, place: Place) -> Binding:
        origin = request.origin
        if origin not in self._bound:
            test = functools.reduce(getattr, origin.names, _imported(origin))()
            if test.kernel.identity != origin.kernel:
                raise UsageError(
                    "`kernel` was changed after __init__. A worker makes its own instance of the "
                    "test, so give each kernel a class of its own."
                )
            test.serve(place)
            self._bound[origin] = Binding(test)
        vars(self._bound[origin].test).update(_attributes(request.attributes))
        return self._bound[origin]

    def plain_calls(
        self, model: onnx.ModelProto, place: Place, options: BuildOptions
    ) -> Sequence[PlainCall]:
        bound = self.bound_for(options.kernel, place)
        source = self.device_source(bound, place, model)
        # Only the model is at hand. If other inputs give other shapes, triage drops the script.
        infos = ((info.name, tensor_type(info)) for info in runtime_inputs(model))
        ones: Feeds = {
            name: np.ones([size if isinstance(size, int) else 1 for size in shape or ()], dtype)
            for name, (dtype, shape) in infos
        }
        types = self.compile(model, place, options).types(ones)
        return plain_calls(bound, bound.parameters.call_for(model), types, source)


@functools.lru_cache(1)
def _attributes(text: str) -> dict[str, Any]:
    return dict(ast.literal_eval(text))


def _imported(origin: Origin) -> Any:
    spec: Any = importlib.util.spec_from_file_location(origin.module, origin.file)
    module = sys.modules[origin.module] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception:
        cause = traceback.format_exc(limit=-1)
        raise UsageError(f"A worker cannot import {origin.file}:\n{cause}") from None
    return module


class Launch:
    """A run makes every placement, so that the same inputs always give the same verdict."""

    def __init__(
        self,
        model: onnx.ModelProto,
        call: Call,
        bind: Callable[[], Binding],
        device: Device,
        tolerance: Tolerance | None,
        evidence: Evidence,
    ) -> None:
        self._model, self._call, self._bind = model, call, bind
        self._device, self._tolerance, self._evidence = device, tolerance, evidence
        self._constants, self._declared = constants_of(model), _declared_types(model)

    def run(self, inputs: Feeds, threads: int) -> Run:
        device = self._device
        launch = functools.partial(_blaming_the_test, self._bind().launch)
        run = functools.partial(
            run_program, self._call, launch, device, self._constants | inputs, self.types(inputs)
        )
        try:
            runs = {placement: run(placement) for placement in device.placements}
        except KernelCrash as crash:
            raise DeviceCrashed(str(crash)) from crash
        distinct = {_content(runs[placement]): placement for placement in reversed(runs)}
        if len(distinct) == 1:
            return Run(runs[device.placements[0]], self._evidence)
        worst = self._worst(inputs, {p: runs[p] for p in runs if p in distinct.values()})
        remarks = self._unwritten(runs) or [f"It ran with {device.conditions(worst)}."]
        return Run(runs[worst], replace(self._evidence, remark=" ".join(remarks)))

    def types(self, inputs: Feeds) -> ResultTypes:
        """Of the results that `launch` gets. Where ONNX cannot infer them, the reference tells."""
        if not self._call.has_results or self._declared:
            return self._declared * self._call.has_results
        outputs: Sequence[Any] = self._reference.expect(inputs, bounded=False).outputs
        if not outputs or not all(isinstance(each, np.ndarray) for each in outputs):
            raise Unsupported("its results are no tensors of known shapes")
        return [(each.shape, each.dtype) for each in outputs]

    @functools.cached_property
    def _reference(self) -> Reference:
        return Reference(self._model)

    def _worst(self, inputs: Feeds, runs: dict[Placement, Any]) -> Placement:
        """The engine judges one result. They may all be right, as alignment can reorder a sum."""
        expectation = self._reference.expect(inputs)

        def badness(placement: Placement) -> tuple[bool, bool]:
            wrong = compare(expectation, runs[placement], tolerance=self._tolerance).difference
            return wrong is not None, wrong is not None and wrong.symptom != "special"

        return max(runs, key=badness)

    def _unwritten(self, runs: dict[Placement, Any]) -> list[str]:
        said = []
        for index, output in enumerate(self._model.graph.output if self._call.has_results else ()):
            poisoned = [_holds(results[index], each.poison) for each, results in runs.items()]
            if count := np.logical_and.reduce(poisoned).sum():
                said.append(f"The kernel never wrote {count:,} of the elements of {output.name}.")
        return said


def _declared_types(model: onnx.ModelProto) -> ResultTypes:
    """Empty unless the model has them all."""
    tensors = [output.type.tensor_type for output in model.graph.output]
    dims = [dim for tensor in tensors for dim in tensor.shape.dim]
    if all(t.HasField("shape") for t in tensors) and all(d.HasField("dim_value") for d in dims):
        dtype_of = onnx.helper.tensor_dtype_to_np_dtype
        return [([d.dim_value for d in t.shape.dim], dtype_of(t.elem_type)) for t in tensors]
    return []


def _holds(array: np.ndarray, byte: int) -> np.ndarray:
    return np.asarray((array.reshape(-1, 1).view(np.uint8) == byte).all(axis=1))


def _content(results: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(
        (x.dtype, x.shape, x.tobytes()) if isinstance(x, np.ndarray) else repr(x) for x in results
    )


def _blaming_the_test(
    launch: Callable[..., Any], kernel: Any, *arrays: Any, **attributes: Any
) -> Any:
    """An exception of `launch` itself is no verdict on the kernel, unless it is an assertion."""
    try:
        return launch(kernel, *arrays, **attributes)
    except (UsageError, KernelFault, KernelCrash, MemoryError):
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)[1:]
        is_ours = [Path(frame.filename).is_relative_to(Path(__file__).parent) for frame in frames]
        if any(is_ours) or (isinstance(error, AssertionError) and kernel.calls):
            raise
        where = "".join(f" at {frame.filename}:{frame.lineno}" for frame in frames[:1])
        given = [f"{x.dtype}{list(x.shape)}" if x is not None else "None" for x in arrays]
        given += [f"{name}={value!r}" for name, value in attributes.items()]
        raise UsageError(
            f"launch raised {type(error).__name__}{where}: {error}. It was called with "
            f"({', '.join(given)}). If the kernel takes no such program, let is_program_valid "
            "reject it."
        ) from None
