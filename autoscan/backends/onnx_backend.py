"""Any implementation of onnx.backend.base.Backend, as a device."""

import inspect
import pkgutil
import sys
import unittest
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from autoscan.backends.protocol import Backend, BuildOptions, Evidence, PlainCall, Run, Unsupported
from autoscan.backends.refusals import raise_if_refusal
from autoscan.places import DataLayoutType, Place, Table
from autoscan.programs.models import runtime_inputs, types_in
from autoscan.values import Feeds, Value

_NO_TELEMETRY = 'import os\nos.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it may load ONNX Runtime'
_RUN = """\
outputs = prepared.run(list(inputs.values()))
if isinstance(outputs, dict):
    outputs = [outputs[output.name] for output in model.graph.output]
outputs = outputs if isinstance(outputs, (list, tuple)) else [outputs]"""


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
        self._options = dict(table.settings["options"])
        self._device: str = self._options.get("device") or table.settings["device"]

    def library(self) -> str:
        return self._path.replace(":", ".").partition(".")[0]

    def version(self) -> str:
        return str(getattr(sys.modules.get(self.library()), "__version__", "0"))

    def why_unavailable(self, place: Place) -> str | None:
        if self._problem:
            return f"{self._problem} (onnx_backend of [{self.table.name}])"
        supports = getattr(self._backend, "supports_device", None)
        if self._device and supports and not supports(self._device):
            return f"{self._path} does not support the device {self._device!r}"
        return None

    def _arguments_of_prepare(self) -> tuple[list[str], dict[str, Any]]:
        return _with_device(self._backend.prepare, self._device, self._options)

    def compile(self, model: onnx.ModelProto, place: Place, options: BuildOptions) -> "Prepared":
        names = [info.name for info in runtime_inputs(model)], [o.name for o in model.graph.output]
        has_precision = place.precision.dtype_name in types_in(model)
        with _refusals():
            if callable(is_compatible := getattr(self._backend, "is_compatible", None)):
                device, keywords = _with_device(is_compatible, self._device, {}, optional=True)
                if not is_compatible(model, *device, **keywords):
                    raise Unsupported("its is_compatible(model) is false")
            device, keywords = self._arguments_of_prepare()
            prepared = self._backend.prepare(model, *device, **keywords)
        return Prepared(prepared, *names, place.layout, has_precision)

    def repro_source(self, place: Place, options: BuildOptions) -> PlainCall:
        device, keywords = self._arguments_of_prepare()
        arguments = ", ".join(
            ["model", *map(repr, device), *([f"**{keywords!r}"] * bool(keywords))]
        )
        top = sys.modules.get(self._path.replace(":", ".").partition(".")[0])
        file = Path(getattr(top, "__file__", None) or next(iter(getattr(top, "__path__", "/"))))
        homes = (self.table.folder, Path.cwd())
        own = [folder for folder in homes if folder in file.parents[:2]][:1]
        lines = ["import pkgutil", *(f"import sys\nsys.path.append({str(f)!r})" for f in own)]
        build = f"prepared = pkgutil.resolve_name({self._path!r}).prepare({arguments})"
        return PlainCall("", "\n".join([_NO_TELEMETRY, *lines]), build, _RUN)


def _with_device(
    function: Callable[..., Any], device: str, options: Mapping[str, Any], *, optional: bool = False
) -> tuple[list[str], dict[str, Any]]:
    """The arguments after the model. ONNX's own runner passes the device second, by position.

    A function with a default for it keeps that, unless the table names a device.
    """
    keywords = {name: value for name, value in options.items() if name != "device"}
    try:
        parameters = list(inspect.signature(function).parameters.values())[1:]
    except ValueError:  # written in C
        return [device] if device and not optional else [], keywords
    by_name = any(p.name == "device" and p.kind is not p.POSITIONAL_ONLY for p in parameters)
    second = next((p for p in parameters[:1] if p.kind < p.KEYWORD_ONLY), None)
    if second and second.name not in keywords:
        if second.default is second.empty and second.kind is not second.VAR_POSITIONAL:
            return [device or "CPU"], keywords
        by_name |= "device" in options and parameters[-1].kind is second.VAR_KEYWORD
        if device and not by_name:
            return [device], keywords
    return [], keywords | ({"device": device} if device and (by_name or not optional) else {})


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
    except Exception as error:
        raise_if_refusal(error)
        raise
