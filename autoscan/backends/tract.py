"""tract, as the device tract. It is an optional extra."""

import importlib
import inspect
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import onnx

from autoscan.backends import tract_session
from autoscan.backends.protocol import Backend, BuildOptions, Evidence, Run, Unsupported
from autoscan.backends.refusals import raise_if_refusal
from autoscan.backends.tract_session import compile_model, run_model
from autoscan.places import DataLayoutType, Place, Table
from autoscan.programs.models import types_in
from autoscan.values import Feeds

_REFUSALS = re.compile(
    r"Unimplemented\(\w+\)|Unknown DatumType \w+|Unsupported DatumType in the public API \w+"
)


class TractBackend(Backend):
    name = "tract"
    distributions = ("tract",)

    def __init__(self, table: Table) -> None:
        super().__init__(table)
        os.environ["RUST_LIB_BACKTRACE"] = "0"  # or each error takes long, and carries a stack
        self._tract: Any = importlib.import_module("tract") if find_spec("tract") else None

    def library(self) -> str:
        return "tract"

    def version(self) -> str:
        return str(self._tract.version()) if self._tract else "0"

    def why_unavailable(self, place: Place) -> str | None:
        return None if self._tract else "tract is not installed: pip install tract"

    def compile(self, model: onnx.ModelProto, place: Place, options: BuildOptions) -> "Runnable":
        with _translated_errors():
            return Runnable(compile_model(model), model, place)

    def repro_source(self, place: Place, options: BuildOptions) -> str:
        return (
            f"{inspect.getsource(tract_session)}\n\n"
            "def run(model, inputs):\n"
            "    return run_model(compile_model(model), model, inputs)\n"
        )


@dataclass(frozen=True)
class Runnable:
    runnable: Any
    model: onnx.ModelProto
    place: Place

    def run(self, inputs: Feeds, threads: int) -> Run:
        with _translated_errors():
            outputs = run_model(self.runnable, self.model, inputs)
        fallback = {}
        if threads != 1:
            fallback["threads"] = "tract's Python package runs on one thread"
        if self.place.layout is not DataLayoutType.NCHW:
            fallback["layout"] = "tract chooses its own layouts"
        applies = self.place.precision.dtype_name in types_in(self.model)
        return Run(outputs, Evidence(fallback, () if applies else ("precision",)))


@contextmanager
def _translated_errors() -> Iterator[None]:
    """Its messages begin with the step that failed and end with the cause, which we put first."""
    error_type = importlib.import_module("tract").TractError
    try:
        yield
    except error_type as error:
        text = str(error).partition("\nStack backtrace:")[0].strip()
        if refusal := _REFUSALS.search(text):
            raise Unsupported(refusal[0]) from error
        if "\nCaused by:\n" in text:
            cause = re.split(r"\nCaused by:\n|^ +\d+: ", text, flags=re.MULTILINE)[-1].strip()
            error.args = (f"{cause}\n{text}",)
        raise_if_refusal(error)
        raise
