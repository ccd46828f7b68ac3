"""Any implementation of onnx.backend.base.Backend, as a device."""

import pkgutil
import sys
import unittest
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from autoscan.backends.protocol import Backend, BuildOptions, Evidence, Run, Unsupported
from autoscan.places import DataLayoutType, Place, Table
from autoscan.programs.models import runtime_inputs, types_in
from autoscan.values import Feeds, Value


class OnnxBackend(Backend):
    def __init__(self, table: Table) -> None:
        super().__init__(table)
        self._path: str = table.settings["onnx_backend"]
        self._problem: str | None = None
        try:
            self._backend = pkgutil.resolve_name(self._path)
        except Exception as error:
            self._problem = f"cannot import {self._path}: {type(error).__name__}: {error}"
        else:
            if not hasattr(self._backend, "prepare"):
                self._problem = f"{self._path} has no prepare(model)"

    def version(self) -> str:
        package = sys.modules.get(self._path.replace(":", ".").partition(".")[0])
        return str(getattr(package, "__version__", "0"))

    def why_unavailable(self, place: Place) -> str | None:
        return self._problem and f"{self._problem} (onnx_backend of [{self.table.name}])"

    def compile(self, model: onnx.ModelProto, place: Place, options: BuildOptions) -> "Prepared":
        names = [info.name for info in runtime_inputs(model)], [o.name for o in model.graph.output]
        has_precision = place.precision.dtype_name in types_in(model)
        with _refusals():
            prepared = self._backend.prepare(model, **self.table.settings["options"])
        return Prepared(prepared, *names, place.layout, has_precision)

    def repro_source(self, place: Place, options: BuildOptions) -> str:
        return (
            "import pkgutil\nimport sys\n\n"
            f"sys.path.append({str(self.table.folder)!r})\n\n\n"
            "def run(model, inputs):\n"
            f"    backend = pkgutil.resolve_name({self._path!r})\n"
            f"    prepared = backend.prepare(model, **{self.table.settings['options']!r})\n"
            "    outputs = prepared.run(list(inputs.values()))\n"
            "    if isinstance(outputs, dict):\n"
            "        return [outputs[output.name] for output in model.graph.output]\n"
            "    return outputs if isinstance(outputs, (list, tuple)) else [outputs]\n"
        )


@dataclass(frozen=True)
class Prepared:
    prepared: Any
    input_names: list[str]
    output_names: list[str]
    layout: DataLayoutType
    has_precision: bool

    def run(self, inputs: Feeds, threads: int) -> Run:
        with _refusals():
            outputs = self.prepared.run([inputs[name] for name in self.input_names])
        if isinstance(outputs, Mapping):
            outputs = [outputs[name] for name in self.output_names if name in outputs]
        elif not isinstance(outputs, list | tuple):
            outputs = [outputs]
        fallback = {}
        if threads != 1:
            fallback["threads"] = "onnx.backend has no way to set a thread count"
        if self.layout is not DataLayoutType.NCHW:
            fallback["layout"] = "onnx.backend has no way to ask for a layout"
        evidence = Evidence(fallback, () if self.has_precision else ("precision",))
        return Run([_as_value(output) for output in outputs], evidence)


def _as_value(output: Any) -> Value:
    if isinstance(output, list):
        return [np.asarray(item) for item in output]
    return None if output is None else np.asarray(output)


@contextmanager
def _refusals() -> Iterator[None]:
    """ONNX's BackendIsNotSupposedToImplementIt is a SkipTest."""
    try:
        yield
    except (NotImplementedError, unittest.SkipTest) as error:
        raise Unsupported(f"{type(error).__name__}: {error}") from error
