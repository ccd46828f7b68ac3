"""ONNX Runtime: the host target, and any of its execution providers as a device."""

import fnmatch
import functools
import inspect
import re
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

import onnx
import onnxruntime

from autoscan.backends import ort_session
from autoscan.backends.blame import files_below_ours
from autoscan.backends.ort_calls import session_calls
from autoscan.backends.ort_passes import PASSES, pass_settings
from autoscan.backends.ort_session import CPU, open_session, run_session
from autoscan.backends.protocol import (
    CONTROL,
    Backend,
    BuildOptions,
    DeviceCrashed,
    Evidence,
    PlainCall,
    Run,
    Unsupported,
)
from autoscan.errors import InternalError, UsageError, suggest
from autoscan.places import DataLayoutType, Place, Table
from autoscan.programs.models import types_in
from autoscan.programs.schemas import operator_names
from autoscan.values import Feeds

_REFUSALS = re.compile(
    r": NOT_IMPLEMENTED :"
    r"|is under development and support for this is limited"  # an opset that is too new
    r"|Unsupported model IR version"
    r"|data type is not supported with Scatter"
    r"|is not currently registered or supported"
    r"|Dilation not supported for AutoPadType"
    r"|Unsupported (pooling size|kernel dimension)"
    r"|Non per-tensor quantization is not supported"
    r"|Batchwise recurrent operations|operator does not support double yet"
    r"|'(Linear|Cubic)' mode only supports|Only 4-D or 5-D tensor is supported"
    r"|Only support GridSample Cubic mode|Input X must be 4D \(N, C, H, W\)"
    r"|Updating cos_cache and sin_cache in RotaryEmbedding is not currently supported"
    r"|ai\.onnx\.preview[\w.]*:\w+\(-1\) is not a registered function/op"
    r"|Failed to construct locale with name"
    r"|No Op registered for \w+ with domain_version"
    # Of its own operators.
    r"|QLinear Pooling unsupported pooling size|Packed Q?KV .*not implemented for CPU"
    r"|batch_size must be 1 when sequence_length > 1|cannot have both past and attention_bias"
    r"|does not support 8-bit weights with|Only 2b and 4b quantization is supported"
    r"|is not supported for 2-bit quantization|2-bit MatMulNBits block_size must not exceed"
    r"|requires the present_key and present_value|!has_g_idx_ was false"
)
_ONNX_NAMES = {
    "BiasGelu": "Gelu",
    "FastGelu": "Gelu",
    "SimplifiedLayerNormalization": "RMSNormalization",
    "SkipLayerNormalization": "LayerNormalization",
}
_INSERTED_CAST = "InsertedPrecisionFreeCast"


class Session(Protocol):
    """A model that ONNX Runtime has loaded, in this process or another."""

    optimised: bytes | None  # its graph after the optimisers, if that was asked for

    def run(self, inputs: Feeds) -> Run:
        """The evidence is that of the threads and the variant."""


class LocalSession:
    def __init__(self, model: bytes, settings: dict[str, Any], threads: int, save: bool) -> None:
        self.optimised: bytes | None = None
        if save:
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "optimised.onnx")
                self._session = open_session(model, threads, save_to=str(path), **settings)
                self.optimised = path.read_bytes()
        else:
            self._session = open_session(model, threads, **settings)
        self._fallback = {}
        if settings["provider"] != CPU and (on_cpu := self._nodes_on_cpu()):
            self._fallback["variant"] = f"{on_cpu} ran on the CPU, not on {settings['provider']}"

    def run(self, inputs: Feeds) -> Run:
        facts = {"threads": self._session.get_session_options().intra_op_num_threads}
        return Run(run_session(self._session, inputs), Evidence(self._fallback, facts=facts))

    def _nodes_on_cpu(self) -> str:
        parts = self._session.get_provider_graph_assignment_info()
        ops = [node.op_type for part in parts if part.ep_name == CPU for node in part.get_nodes()]
        return ", ".join(dict.fromkeys(ops))


class OrtBackend(Backend):
    name = "onnxruntime"
    checks_passes = True

    def __init__(self, table: Table) -> None:
        super().__init__(table)
        self.provider = table.settings.get("provider") or CPU
        self.provider_options: Mapping[str, Any] = table.settings["options"]
        if self.provider != CPU:
            self.name = table.name  # the CPU provider's issues and gaps are not its own
        else:
            self.distributions = ("onnxruntime",)
        onnxruntime.disable_telemetry_events()
        onnxruntime.set_default_logger_severity(4)

    def library(self) -> str:
        return "onnxruntime"

    def version(self) -> str:
        return str(onnxruntime.__version__)

    def why_unavailable(self, place: Place) -> str | None:
        present = onnxruntime.get_available_providers()
        if self.provider in present:
            return None
        return (
            f"this ONNX Runtime has no {self.provider}, only {', '.join(present)}: "
            "install a build that has it"
        )

    def compile(self, model: onnx.ModelProto, place: Place, options: BuildOptions) -> "OrtProgram":
        program = self._program(model, place, options)
        if options.report_ops and options.passes:
            without = replace(options, without_passes=(*options.without_passes, *options.passes))
            try:
                control = self._program(model, place, without)
            except Exception as error:
                if isinstance(error, DeviceCrashed):
                    raise
                if not self.is_from_ort(error):
                    raise InternalError(f"{error!r} while building without the passes") from error
                # Then it runs thanks to the passes alone.
                program.add_facts(fails_without_passes=str(error).partition("\n")[0])
            else:
                program.add_facts(**{CONTROL: control.operators})
        return program

    def _program(self, model: onnx.ModelProto, place: Place, options: BuildOptions) -> "OrtProgram":
        settings = self.session_settings(options)
        opener = functools.partial(self.open, model.SerializeToString(), settings)
        return OrtProgram(model, place, options, self.provider, opener)

    def open(self, model: bytes, settings: dict[str, Any], threads: int, save: bool) -> Session:
        return LocalSession(model, settings, threads, save)

    def is_from_ort(self, error: Exception) -> bool:
        below = files_below_ours(error)[1:]
        return isinstance(error, Unsupported) or any("onnxruntime" in file.parts for file in below)

    def screen(self, model: onnx.ModelProto, place: Place) -> None:
        if self.provider == CPU:  # its sessions cost far less than the reference's results
            self.compile(model, place, BuildOptions())

    def session_settings(self, options: BuildOptions) -> dict[str, Any]:
        return {
            "optimize": options.optimize,
            **pass_settings(options),
            "provider": self.provider,
            "provider_options": dict(self.provider_options),
        }

    def optional_passes(self, options: BuildOptions) -> list[str]:
        return list(dict.fromkeys([*options.passes, *PASSES]))

    def require_operators(self, names: Sequence[str]) -> None:
        kernels = onnxruntime.capi.onnxruntime_pybind11_state.get_all_opkernel_def()
        known = sorted({*operator_names(), *(kernel.op_name for kernel in kernels)})
        for name in names:
            if not fnmatch.filter(known, name):
                raise UsageError(f"ONNX Runtime has no operator {name!r}. {suggest(name, known)}")

    def plain_calls(
        self, model: onnx.ModelProto, place: Place, options: BuildOptions
    ) -> list[PlainCall]:
        return list(session_calls(model, place.threads, self.session_settings(options)))

    def repro_source(self, place: Place, options: BuildOptions) -> str:
        return (
            f"{inspect.getsource(ort_session)}\n\n"
            "def run(model, inputs):\n"
            f"    settings = {self.session_settings(options)!r}\n"
            f"    session = open_session(model.SerializeToString(), {place.threads}, **settings)\n"
            "    return run_session(session, inputs)\n"
        )


class OrtProgram:
    """A session's thread count is fixed, so each count gets its own."""

    def __init__(
        self,
        model: onnx.ModelProto,
        place: Place,
        options: BuildOptions,
        provider: str,
        opener: Callable[[int, bool], Session],
    ) -> None:
        self._open = opener
        self._sessions: dict[int, Session] = {}
        has_precision = place.precision.dtype_name in types_in(model)
        evidence = Evidence(
            not_applicable=() if has_precision else ("precision",),
            facts={"provider": provider, "dtypes": sorted(types_in(model))},
        )
        fallback = {}
        if place.layout is not DataLayoutType.NCHW:
            fallback["layout"] = "ONNX Runtime chooses its own layouts"
        may_be_widened = has_precision and place.precision.dtype_name in ("float16", "bfloat16")
        # Casts are inserted only for the CPU's kernels, and to use those is a fallback anyway.
        may_be_widened &= provider == CPU
        nodes = (
            self._optimised_nodes(place.threads) if options.report_ops or may_be_widened else None
        )
        if nodes is not None:
            if may_be_widened and (widened := _run_in_float32(nodes)):
                fallback["precision"] = f"{widened} ran in float32, between inserted Casts"
            names = tuple(node.op_type for node in nodes if _INSERTED_CAST not in node.name)
            facts = {**evidence.facts, "operators": names}
            evidence = replace(evidence, facts=facts, native_ops=names, onnx_ops=_as_onnx(nodes))
        self._session(place.threads)
        self._evidence = replace(evidence, fallback=fallback)

    @property
    def operators(self) -> dict[str, tuple[str, ...] | None]:
        return {"onnx_ops": self._evidence.onnx_ops, "native_ops": self._evidence.native_ops}

    def add_facts(self, **facts: Any) -> None:
        self._evidence = replace(self._evidence, facts={**self._evidence.facts, **facts})

    def run(self, inputs: Feeds, threads: int) -> Run:
        session = self._session(threads)
        try:
            run = session.run(inputs)
        except Exception as error:
            _raise_if_refusal(error)
            raise
        facts = {**self._evidence.facts, **run.evidence.facts}
        fallback = {**self._evidence.fallback, **run.evidence.fallback}
        return replace(run, evidence=replace(self._evidence, facts=facts, fallback=fallback))

    def _session(self, threads: int, save: bool = False) -> Session:
        if threads not in self._sessions:
            try:
                session = self._open(threads, save)
            except Exception as error:
                _raise_if_refusal(error)
                raise
            self._sessions[threads] = session
        return self._sessions[threads]

    def _optimised_nodes(self, threads: int) -> list[onnx.NodeProto] | None:
        """None on a provider that compiles nodes, as ONNX Runtime cannot write such a graph."""
        try:
            optimised = self._session(threads, save=True).optimised
        except Exception as error:
            if "contains compiled nodes" in str(error):
                return None
            raise
        assert optimised is not None
        return list(onnx.load_model_from_string(optimised).graph.node)


def _raise_if_refusal(error: Exception) -> None:
    if "kernel for com.ms.internal.nhwc" in str(error):  # its own optimiser put that node there
        return
    if isinstance(error, NotImplementedError) or _REFUSALS.search(str(error)):
        raise Unsupported(str(error)) from error


def _run_in_float32(nodes: list[onnx.NodeProto]) -> str:
    touching = (
        node.op_type
        for node in nodes
        if node.op_type != "Cast"
        and any(name.startswith(_INSERTED_CAST) for name in (*node.input, *node.output))
    )
    return ", ".join(dict.fromkeys(touching))


def _as_onnx(nodes: list[onnx.NodeProto]) -> tuple[str, ...]:
    """A fused operator goes by the one that it absorbed the others into."""
    own = [node for node in nodes if _INSERTED_CAST not in node.name]
    names = (_ONNX_NAMES.get(node.op_type, node.op_type.removeprefix("Fused")) for node in own)
    return tuple(name for name in names if not name.startswith("Reorder"))
