"""The backend: TVM generates OpenCL C, and a driver runs it."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import onnx
import tvm

from autoscan.backends.opencl import devices, oclgrind
from autoscan.backends.protocol import BuildOptions, Evidence, PlainCall, Run, Unsupported
from autoscan.backends.tools.store import SetupError
from autoscan.backends.tvm import gpu, library, repro, running
from autoscan.backends.tvm.base import LinkingBackend, Prepared, Spoiled, host_kernels
from autoscan.backends.tvm.codegen import Kernels
from autoscan.backends.tvm.evidence import kernel_attributes, merged
from autoscan.backends.tvm.lowering import Step, lower, unchanged
from autoscan.backends.tvm.opencl import images, kernels, runtime, shim
from autoscan.backends.tvm.opencl.evidence import thread_evidence, with_images
from autoscan.backends.tvm.opencl.programs import Built
from autoscan.backends.tvm.opencl.session import SHIM_SOURCE, Session
from autoscan.backends.tvm.plain_calls import codegen_call
from autoscan.backends.tvm.refusals import raise_unless_from_tvm
from autoscan.errors import UsageError
from autoscan.places import DataLayoutType, Place, PrecisionType
from autoscan.values import Feeds

EXTENSIONS = {PrecisionType.FP16: "cl_khr_fp16", PrecisionType.FP64: "cl_khr_fp64"}
INTEL_ADVICE = "Intel's runtime has it: run `autoscan setup opencl.intel`, and select opencl.intel"
_RUN = '''

SHIM = r"""{shim}"""


@functools.cache
def start_runtime():
    """A TVM that has no OpenCL runtime gets one, which needs pyopencl and a C++ compiler."""
    if Path({choice.vendors!r}).exists():
        os.environ.setdefault("OCL_ICD_VENDORS", {choice.vendors!r})
    os.environ.update({environment!r})
    check = OclgrindLog().check
    if tvm.get_global_func("device_api.opencl", allow_missing=True) is None:
        device = choose_device({choice.platform!r}, {choice.device!r})
        builder = functools.partial(build_source, options={choice.build_options!r})
        with tempfile.TemporaryDirectory() as folder:
            Runtime(device, [], builder, check).install(compile_shim(SHIM, Path(folder)))
    return check


def run(model, inputs):
    check = start_runtime()
    with tempfile.TemporaryDirectory() as folder:
        compile_model(model).export_library(f"{{folder}}/program.so")
        vm = load(tvm.runtime.load_module(f"{{folder}}/program.so"), [tvm.opencl()] * 2)
    outputs = call(vm, tvm.opencl(), model, inputs)
    check()
    return outputs
'''


@contextlib.contextmanager
def recognising_limits() -> Iterator[None]:
    try:
        yield
    except runtime.DeviceLimit as limit:
        raise Unsupported(str(limit)) from None


@dataclass(frozen=True)
class Linked:
    """The host's code and the kernels of one or more programs."""

    module: Any | None
    signatures: list[kernels.Signature]
    built: Built | None
    unrun: set[str] = field(default_factory=set)  # the prefixes of those that have yet to run


@dataclass(frozen=True)
class OpenClExecutable:
    session: Session
    vm: Any
    program: Prepared
    linked: Linked

    def run(self, inputs: Feeds, threads: int) -> Run:
        session, ours, linked = self.session, self.session.runtime, self.linked
        if ours:
            ours.start(threads)
        is_new = self.program.prefix in linked.unrun
        linked.unrun.discard(self.program.prefix)
        with recognising_limits():
            outputs = running.call(self.vm, session.tvm_device, self.program.model, inputs)
        session.check()
        # Other sizes may take other work groups, for which pocl generates code again.
        if linked.built and not linked.unrun and (is_new or not self.program.prefix):
            session.programs.keep(linked.built)
        return Run(outputs, self._evidence(ours.launches if ours else None, threads))

    def _evidence(self, launches: list[runtime.Launch] | None, threads: int) -> Evidence:
        evidence, place, prefix = self.program.evidence, self.program.place, self.program.prefix
        device = self.session.device
        if place.layout.value in images.SCOPES:
            seen: dict[str, Any]
            if launches is None:  # TVM's own runtime does not tell, so go by the declarations
                seen = {each.name: list(each.images) for each in self.linked.signatures}
            else:
                seen = {each.kernel: list(map(list, each.images)) for each in launches}
            own = {k.removeprefix(prefix): v for k, v in seen.items() if k.startswith(prefix)}
            evidence = with_images(evidence, place, own)
        facts = {
            "platform": device.platform.name,
            "device": device.name,
            "runtime": "tvm" if launches is None else "autoscan",
        }
        return merged(evidence, Evidence(facts=facts), thread_evidence(device, launches, threads))


class OpenClBackend(LinkingBackend):
    is_gpu = True

    @functools.cached_property
    def session(self) -> Session:
        return Session.open(self.table)

    @functools.cached_property
    def _why_no_session(self) -> str | None:
        try:
            self.session  # noqa: B018
        except (devices.NoDevice, SetupError) as error:
            return str(error)
        return None

    @functools.cached_property
    def target_options(self) -> dict[str, Any]:
        """TVM's defaults, lowered where the device has less."""
        device, default = self.session.device, tvm.target.Target("opencl").attrs
        limits = {
            "max_num_threads": device.max_work_group_size,
            "max_threads_per_block": device.max_work_group_size,
            "max_shared_memory_per_block": device.local_mem_size,
        }
        less = {key: limit for key, limit in limits.items() if limit < default[key]}
        return gpu.target_config(self.table, **less)

    def why_unavailable(self, place: Place) -> str | None:
        if (
            why := super().why_unavailable(place)
            or library.why_no_host_linker()
            or self._why_no_session
        ):
            return why
        device = self.session.device
        extension = EXTENSIONS.get(place.precision)
        if extension and extension not in device.extensions:
            return f"{device.platform.name} has no {extension} on this device. {INTEL_ADVICE}"
        if place.layout.value in images.SCOPES and not device.image_support:
            return f"{device.name} has no images"
        if not devices.has_threads(device):
            return None
        parts = self.session.runtime.parts if self.session.runtime else {}
        if place.threads in (counts := [*parts, device.max_compute_units]):
            return None
        why = f"{device.platform.name} runs on {', '.join(map(str, counts))} threads here"
        if (place.threads,) != self.table.threads:
            why += f"; pocl gives any number with threads = [{place.threads}] under [opencl]"
        return why

    def is_emulated(self) -> bool:
        return "Oclgrind" in self.session.device.platform.name

    def screen(self, model: onnx.ModelProto, place: Place) -> None:
        """dlight raises as often as the importer, at a tenth of the cost of a build."""
        target, buffers = tvm.target.Target(self.target_options), DataLayoutType.NCHW
        lower(model, replace(place, layout=buffers), BuildOptions(), target)

    def prepare(
        self, model: onnx.ModelProto, place: Place, options: BuildOptions, prefix: str
    ) -> Prepared:
        prepare = self._for_images if place.layout.value in images.SCOPES else self._prepare
        program = prepare(model, place, options, prefix)
        source = program.code.source.inspect_source() if program.code.source else ""
        device = self.session.device
        for extension in EXTENSIONS.values():
            if f"#ifdef {extension}" in source and extension not in device.extensions:
                raise Unsupported(f"The kernels need {extension}, which {device.name} lacks.")
        return replace(program, place=place)

    def link(self, programs: Sequence[Prepared], *, optimise: bool) -> Linked:
        """The driver always optimises: pocl is no faster without."""
        if not (host := host_kernels(programs)):
            return Linked(None, [], None)
        parts = [program.code.device for program in programs if program.code.device]
        saved = gpu.saved_form(Kernels.joined(parts).generate()) if parts else b""
        source, signatures = kernels.read_module(saved) if parts else ("", [])
        prefixes = {program.prefix for program in programs}
        self.session.programs.confirms_errors = prefixes == {""}
        try:
            device = gpu.loaded_form(saved, "opencl") if parts else None
        except Exception as error:
            names = kernels.named_in_log(source, str(error))
            if blamed := {p for p in prefixes if p and any(n.startswith(p) for n in names)}:
                raise Spoiled(blamed) from error
            raise
        # The host's code only launches kernels, so it is never worth optimising.
        module = host.loaded(optimise=False)
        if device:
            module.import_module(device)
        return Linked(module, signatures, self.session.programs.claim(), prefixes)

    def load(self, program: Prepared, linked: Linked) -> OpenClExecutable:
        # Buffers and images are two virtual devices, and the VM wants a device for each.
        both = [self.session.tvm_device] * 2
        with recognising_limits():
            vm = running.load(program.code.with_kernels(linked.module), both)
        return OpenClExecutable(self.session, vm, program, linked)

    def _prepare(
        self,
        model: onnx.ModelProto,
        place: Place,
        options: BuildOptions,
        prefix: str,
        schedule: Step = unchanged,
    ) -> Prepared:
        target = tvm.target.Target(self.target_options)
        lowered = lower(model, place, options, target, schedule=schedule)
        if schedule is not unchanged:
            wanting = list(kernel_attributes(lowered.mod, "wants_images"))
            extra = Evidence(facts={"kernels_wanting_images": wanting})
            lowered = replace(lowered, evidence=merged(lowered.evidence, extra))
        return Prepared.of(lowered, model, place, prefix)

    def _for_images(
        self, model: onnx.ModelProto, place: Place, options: BuildOptions, prefix: str
    ) -> Prepared:
        schedule = functools.partial(images.move_to_images, **self._image_options(place))
        why, fault = f"buffers ran: {images.NO_SUCH_SHAPE}", None
        try:
            if _has_fixed_pictures(model):
                return self._prepare(model, *_packed(place, options), prefix, schedule)
        except (Unsupported, UsageError):
            raise
        except Exception as error:
            fault = error
            why = f"autoscan could not build for images: {type(error).__name__}: {error}"
        # The packing and the schedule are ours. If the fault is TVM's, this build raises too.
        plain = self._prepare(model, replace(place, layout=DataLayoutType.NCHW), options, prefix)
        if fault:
            raise_unless_from_tvm(fault, "building for images")
        return replace(plain, evidence=merged(plain.evidence, Evidence({"layout": why})))

    def _image_options(self, place: Place) -> dict[str, Any]:
        limits = runtime.image_limits(self.session.device)
        return {"scope": images.SCOPES[place.layout.value], "limits": limits}

    def plain_calls(
        self, model: onnx.ModelProto, place: Place, options: BuildOptions
    ) -> list[PlainCall]:
        return [*super().plain_calls(model, place, options), codegen_call("opencl")]

    def repro_source(self, place: Place, options: BuildOptions) -> str:
        schedule = None
        if place.layout.value in images.SCOPES:
            schedule = f"functools.partial(move_to_images, **{self._image_options(place)!r})"
            place, options = _packed(place, options)
        choice = replace(self.session.choice, thread_counts=(place.threads,))
        run = repro.lowering_source(place, options, self.target_options, schedule)
        run += _RUN.format(
            shim=SHIM_SOURCE.read_text(), choice=choice, environment=choice.environment()
        )
        parts = (devices, kernels, oclgrind, shim, runtime, images)
        return repro.assemble(*parts, run=run)


def _packed(place: Place, options: BuildOptions) -> tuple[Place, BuildOptions]:
    """Texels are NCHW4c. A pack that moves nothing must not become a view of a buffer."""
    left_out = (*options.without_passes, "RewriteDataflowReshape")
    return replace(place, layout=DataLayoutType.NCHW4c), replace(options, without_passes=left_out)


def _has_fixed_pictures(model: onnx.ModelProto) -> bool:
    """No input of rank 4 is symbolic or empty. The importer makes an empty axis symbolic too."""
    shapes = (value.type.tensor_type.shape.dim for value in model.graph.input)
    return all(dimension.dim_value for shape in shapes if len(shape) == 4 for dimension in shape)
