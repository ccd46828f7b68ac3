"""IREE on this machine's CPU, as the device iree. It is an optional extra."""

import functools
import importlib
import inspect
import re
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import onnx

from autoscan.backends import cache, iree_session
from autoscan.backends.iree_session import CompileError, compile_model, load_program, run_program
from autoscan.backends.protocol import Backend, BuildOptions, Evidence, PlainCall, Run, Unsupported
from autoscan.cpu import cpu_features, cpu_name
from autoscan.errors import UsageError
from autoscan.places import DataLayoutType, Place, Table
from autoscan.programs.models import types_in
from autoscan.values import Feeds

_FLAGS = {
    "iree-hal-target-device": "local",
    "iree-hal-local-target-device-backends": "llvm-cpu",
    "iree-llvmcpu-target-cpu": "host",
}
# It has no lowering for that operator, or for that form of it.
_REFUSALS = re.compile(r"failed to legalize operation '(torch\.[\w.]+)'(?:.*?\"(onnx\.\w+)\")?")
_IMPORTER_REFUSALS = re.compile(r"Unsupport|does not support|(Unknown|Unhandled) ONNX")
_IMPORTS = """\
import iree.runtime
from iree.compiler import {names}
from iree.compiler.extras import onnx_importer"""
_BY_THE_TOOL = 'program = compile_str(module.get_asm(), input_type="onnx", extra_args=flags)'
# The tool turns a crash into an exception, and buries a diagnostic in a message of its own.
_IN_PROCESS = """\
class CompileError(Exception): ...
session, output, errors = api.Session(), api.Output.open_membuffer(), []
session.set_flags("--iree-input-type=onnx", *flags)
session.context.attach_diagnostic_handler(lambda note: not errors.append(note.message))
source = api.Source.wrap_buffer(session, module.get_asm().encode())
if not ((invocation := session.invocation()).parse_source(source) and invocation.execute()):
    raise CompileError("\\n".join(errors))
invocation.output_vm_bytecode(output)
program = bytes(output.map_memory())"""
_BUILD = """\
model.graph.name = "main"
info = onnx_importer.ModelInfo(onnx.shape_inference.infer_shapes(model, data_prop=True))
module = info.create_module(context=ir.Context()).operation
onnx_importer.NodeImporter.define_function(info.main_graph, module).import_all()
flags = {flags!r}
{compile}
main = iree.runtime.load_vm_flatbuffer(program, driver="local-sync").main"""


class IreeBackend(Backend):
    name = "iree"
    fixed_threads = True

    def __init__(self, table: Table) -> None:
        super().__init__(table)
        flags = _FLAGS | table.settings["options"]
        self._flags = [
            f"--{name}={str(value).lower() if isinstance(value, bool) else value}"
            for name, value in flags.items()
        ]

    @classmethod
    def preload(cls) -> None:
        if _is_installed():
            for name in ("compiler.api", "compiler.extras.onnx_importer", "runtime"):
                importlib.import_module(f"iree.{name}")

    def library(self) -> str:
        return "iree.compiler"

    def version(self) -> str:
        if _is_installed() and find_spec("iree.compiler.version"):  # one's own build may lack it
            return str(importlib.import_module("iree.compiler.version").VERSION)
        return "0"

    def why_unavailable(self, place: Place) -> str | None:
        if not _is_installed():
            return "IREE is not installed: pip install iree-base-compiler iree-base-runtime"
        try:
            importlib.import_module("iree.compiler.api").Session().set_flags(*self._flags)
        except ValueError as error:
            raise UsageError(f"options: {' '.join(str(error).split())}") from None
        return None

    def compile(self, model: onnx.ModelProto, place: Place, options: BuildOptions) -> "Compiled":
        def build() -> cache.Build:
            try:
                return compile_model(model, self._flags), Evidence()
            except CompileError as error:
                return b"", Evidence(facts={"error": str(error)})  # it took about as long
            except importlib.import_module(
                "iree.compiler.extras.onnx_importer"
            ).OnnxImportError as error:
                if _IMPORTER_REFUSALS.search(str(error)):
                    raise Unsupported(str(error)) from error
                raise

        serialised = model.SerializeToString(deterministic=True)
        program, evidence = cache.cached(cache.key_of(_identity(), serialised, *self._flags), build)
        if not program:
            if refusal := _REFUSALS.match(evidence.facts["error"]):
                raise Unsupported(f"failed to legalize {refusal[2] or refusal[1]}")
            raise CompileError(evidence.facts["error"])
        return Compiled(load_program(program, place.threads), model, place)

    def plain_calls(
        self, model: onnx.ModelProto, place: Place, options: BuildOptions
    ) -> list[PlainCall]:
        run = "main(*inputs.values())"
        run = run if len(model.graph.output) > 1 else f"[{run}]"
        run = f"outputs = [y.to_host() for y in {run}]"
        for index, info in enumerate(model.graph.output):
            name = onnx.TensorProto.DataType.Name(info.type.tensor_type.elem_type).lower()
            if name in ("uint8", "uint16", "uint32", "uint64"):
                run += f'\noutputs[{index}] = outputs[{index}].view("{name}")  # IREE has no sign'
        ways = [("iree-compile", "compile_str", _BY_THE_TOOL), ("IREE's API", "api", _IN_PROCESS)]
        return [
            PlainCall(
                f"with {way}, on one thread",
                _IMPORTS.format(names=", ".join(sorted([name, "ir"]))),
                _BUILD.format(flags=self._flags, compile=lines),
                run,
                is_bare=True,
                starts_a_tool=lines == _BY_THE_TOOL,
            )
            for way, name, lines in ways
        ]

    def repro_source(self, place: Place, options: BuildOptions) -> str:
        return (
            f"{inspect.getsource(iree_session)}\n\n"
            "def run(model, inputs):\n"
            f"    program = compile_model(model, {self._flags!r})\n"
            f"    return run_program(load_program(program, {place.threads}), model, inputs)\n"
        )


@dataclass(frozen=True)
class Compiled:
    main: Any
    model: onnx.ModelProto
    place: Place

    def run(self, inputs: Feeds, threads: int) -> Run:
        outputs = run_program(self.main, self.model, inputs)
        fallback, workers = {}, _count_workers()
        if (workers or 1) != threads:
            fallback["threads"] = f"{workers} workers of its executor were seen"
        if self.place.layout is not DataLayoutType.NCHW:
            fallback["layout"] = "IREE chooses its own layouts"
        types = types_in(self.model)
        not_applicable = () if self.place.precision.dtype_name in types else ("precision",)
        facts = {"threads": workers, "dtypes": sorted(types)}
        return Run(outputs, Evidence(fallback, not_applicable, facts))


def _is_installed() -> bool:
    return all(find_spec(name) for name in ("iree", "iree.compiler", "iree.runtime"))


def _count_workers() -> int:
    """Only Linux names a process's threads; elsewhere it is 0."""
    names = Path("/proc/self/task").glob("*/comm")
    return sum(name.read_text().startswith("iree-worker") for name in names)


@functools.cache
def _identity() -> str:
    """Changes with the compiler, its importer, our call of them, and the CPU."""
    importer = importlib.import_module("iree.compiler.extras.onnx_importer")
    if (maps := Path("/proc/self/maps")).exists():  # one's own build keeps the library elsewhere
        mapped = maps.read_text(errors="surrogateescape")
        files = re.findall(r" (/.*/libIREECompiler[^/\n ]*)$", mapped, re.MULTILINE)
    else:
        files = list(Path(str(importer.__file__)).parents[1].glob("_mlir_libs/libIREECompiler*"))
    files += [importer.__file__, iree_session.__file__]
    cpu = cpu_name(), *sorted(cpu_features())
    return cache.key_of(cache.identity_of(map(Path, files)), onnx.__version__, *cpu)
