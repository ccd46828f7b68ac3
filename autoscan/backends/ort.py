"""ONNX Runtime: the host target, and any of its execution providers as a device."""

import contextlib
import fnmatch
import functools
import inspect
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

import onnx
import onnxruntime

from autoscan.backends import ort_fired, ort_session
from autoscan.backends.blame import files_below_ours
from autoscan.backends.ort_calls import session_calls
from autoscan.backends.ort_passes import PASSES, RULES, pass_settings, resolved
from autoscan.backends.ort_providers import provider_settings
from autoscan.backends.ort_session import CPU, open_session, run_session
from autoscan.backends.protocol import (
    CONTROL,
    Backend,
    BuildOptions,
    DeviceCrashed,
    Evidence,
    Executable,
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
# Up to here, the further session that shows what fired takes a millisecond or two.
_CHEAP_MODEL_BYTES = 1 << 20


class OrtSession(Protocol):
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
        if settings["provider"] != CPU and (on_cpu := self._nodes_on_cpu(model, settings)):
            self._fallback["variant"] = f"{on_cpu} ran on the CPU, not on {settings['provider']}"

    def run(self, inputs: Feeds) -> Run:
        facts = {"threads": self._session.get_session_options().intra_op_num_threads}
        return Run(run_session(self._session, inputs), Evidence(self._fallback, facts=facts))

    def _nodes_on_cpu(self, model: bytes, settings: dict[str, Any]) -> str:
        if not hasattr(self._session, "get_provider_graph_assignment_info"):  # an older release
            switches = [*settings["switches"], "session.disable_cpu_ep_fallback"]
            return "" if _loads(model, **settings | {"switches": switches}) else "some nodes"
        parts = self._session.get_provider_graph_assignment_info()
        ops = [node.op_type for part in parts if part.ep_name == CPU for node in part.get_nodes()]
        return ", ".join(dict.fromkeys(ops))


class OrtBackend(Backend):
    name = "onnxruntime"
    checks_passes = True

    def __init__(self, table: Table) -> None:
        super().__init__(table)
        self.provider = table.settings.get("provider") or CPU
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

    def newest_versions(self) -> tuple[int, int] | None:
        model = ort_fired.trivial_model
        versions = range(onnx.IR_VERSION, 0, -1)
        opsets = range(onnx.defs.onnx_opset_version(), 0, -1)
        return (
            next(version for version in versions if _loads(model(ir_version=version))),
            next(opset for opset in opsets if _loads(model(opset=opset))),
        )

    def passes_and_rules(self) -> Sequence[str]:
        return ort_fired.optimisers_on_the_cpu() if self.provider == CPU else ()

    def why_unavailable(self, place: Place) -> str | None:
        present = onnxruntime.get_available_providers()
        if self.provider in present:
            return None
        return (
            f"this ONNX Runtime has no {self.provider}, only {', '.join(present)}: "
            "install a build that has it"
        )

    def compile(self, model: onnx.ModelProto, place: Place, options: BuildOptions) -> Executable:
        self._require_passes(options)
        try:
            program = self._program(model, place, options)
        except Exception as error:
            plain = self._plain_program(error, model, place, options)
            return _Refused(error, plain)
        is_cheap = len(model.graph.node) > 1 and model.ByteSize() <= _CHEAP_MODEL_BYTES
        if options.optimize and (options.report_fired or is_cheap) and self.passes_and_rules():
            settings = self.session_settings(place, options)
            program.add_fired(ort_fired.fired(model.SerializeToString(), settings))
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
        settings = self.session_settings(place, options)
        opener = functools.partial(self.open, model.SerializeToString(), settings)
        plain = functools.partial(self._plain_program, model=model, place=place, options=options)
        return OrtProgram(model, place, options, self.provider, opener, plain)

    def _plain_program(
        self, error: Exception, model: onnx.ModelProto, place: Place, options: BuildOptions
    ) -> "OrtProgram":
        """The unoptimised build, which tells whether an optimisation caused a refusal."""
        if not (isinstance(error, NotImplementedError) or _REFUSALS.search(str(error))):
            raise error
        with _refusal_stands(error):
            if not options.optimize:
                raise error
            return self._program(model, place, BuildOptions(optimize=False))

    def _require_passes(self, options: BuildOptions) -> None:
        present = {*RULES, *ort_fired.transformers()} if options.passes else ()
        if missing := [n for n in options.passes if not {*resolved([n])} & {*present}]:
            raise Unsupported(f"ONNX Runtime {self.version()} does not run {', '.join(missing)}")

    def open(self, model: bytes, settings: dict[str, Any], threads: int, save: bool) -> OrtSession:
        return LocalSession(model, settings, threads, save)

    def is_from_ort(self, error: Exception) -> bool:
        below = files_below_ours(error)[1:]
        return any("onnxruntime" in file.parts for file in below)

    def screen(self, model: onnx.ModelProto, place: Place) -> None:
        if self.provider == CPU:  # its sessions cost far less than the reference's results
            try:
                self._program(model, place, BuildOptions())
            except Exception as error:
                self._plain_program(error, model, place, BuildOptions())
                raise

    def session_settings(self, place: Place, options: BuildOptions) -> dict[str, Any]:
        return {
            "optimize": options.optimize,
            **pass_settings(options),
            **provider_settings(self.provider, self.table, place),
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
        return list(session_calls(model, place.threads, self.session_settings(place, options)))

    def repro_source(self, place: Place, options: BuildOptions) -> str:
        return (
            f"{inspect.getsource(ort_session)}\n\n"
            "def run(model, inputs):\n"
            f"    settings = {self.session_settings(place, options)!r}\n"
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
        opener: Callable[[int, bool], OrtSession],
        plain: Callable[[Exception], "OrtProgram"],
    ) -> None:
        self._open, self._plain = opener, plain
        self._sessions: dict[int, OrtSession] = {}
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

    def add_fired(self, names: tuple[str, ...]) -> None:
        self._evidence = replace(self._evidence, fired=names)

    def run(self, inputs: Feeds, threads: int) -> Run:
        try:
            run = self._session(threads).run(inputs)
        except Exception as error:
            return _Refused(error, self._plain(error)).run(inputs, threads)
        facts = {**self._evidence.facts, **run.evidence.facts}
        fallback = {**self._evidence.fallback, **run.evidence.fallback}
        return replace(run, evidence=replace(self._evidence, facts=facts, fallback=fallback))

    def _session(self, threads: int, save: bool = False) -> OrtSession:
        if threads not in self._sessions:
            self._sessions[threads] = self._open(threads, save)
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


@dataclass(frozen=True)
class _Refused:
    """A refusal is an error if the same model runs without optimisations."""

    refusal: Exception
    plain: OrtProgram

    def run(self, inputs: Feeds, threads: int) -> Run:
        with _refusal_stands(self.refusal):
            self.plain.run(inputs, threads)
        raise self.refusal


@contextlib.contextmanager
def _refusal_stands(refusal: Exception) -> Iterator[None]:
    try:
        yield
    except DeviceCrashed:
        raise
    except Exception:
        raise Unsupported(str(refusal)) from refusal


def _loads(model: bytes, **settings: Any) -> bool:
    try:
        open_session(model, 1, **settings)
    except Exception:
        return False
    return True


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
