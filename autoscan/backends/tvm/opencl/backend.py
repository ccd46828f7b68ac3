"""The backend: TVM generates OpenCL C, and a driver runs it."""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import onnx
import tvm

from autoscan.backends import cache
from autoscan.backends.protocol import BuildOptions, Evidence, PlainCall, Run, Unsupported
from autoscan.backends.tools.store import SetupError
from autoscan.backends.tvm import gpu, library, repro, running
from autoscan.backends.tvm.base import TvmBackend
from autoscan.backends.tvm.evidence import kernel_attributes, merged
from autoscan.backends.tvm.lowering import lower
from autoscan.backends.tvm.opencl import devices, images, kernels, oclgrind, runtime, shim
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
class OpenClExecutable:
    session: Session
    vm: Any
    model: onnx.ModelProto
    place: Place
    evidence: Evidence
    signatures: list[kernels.Signature]
    built: Built | None

    def run(self, inputs: Feeds, threads: int) -> Run:
        session, ours = self.session, self.session.runtime
        if ours:
            ours.start(threads)
        with recognising_limits():
            outputs = running.call(self.vm, session.tvm_device, self.model, inputs)
        session.check()
        if self.built:
            session.programs.keep(self.built)
        return Run(outputs, self._evidence(ours.launches if ours else None, threads))

    def _evidence(self, launches: list[runtime.Launch] | None, threads: int) -> Evidence:
        evidence, device = self.evidence, self.session.device
        if self.place.layout.value in images.SCOPES:
            seen: dict[str, Any]
            if launches is None:  # TVM's own runtime does not tell, so go by the declarations
                seen = {each.name: list(each.images) for each in self.signatures}
            else:
                seen = {each.kernel: list(map(list, each.images)) for each in launches}
            evidence = with_images(evidence, self.place, seen)
        facts = {
            "platform": device.platform.name,
            "device": device.name,
            "runtime": "tvm" if launches is None else "autoscan",
        }
        return merged(evidence, Evidence(facts=facts), thread_evidence(device, launches, threads))


class OpenClBackend(TvmBackend):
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
        if why := super().why_unavailable(place) or self._why_no_session:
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
        lower(
            model, replace(place, layout=buffers), BuildOptions(), target, schedule=gpu.schedule_gpu
        )

    def compile(
        self, model: onnx.ModelProto, place: Place, options: BuildOptions
    ) -> OpenClExecutable:
        session = self.session
        build = self._build_images if place.layout.value in images.SCOPES else self._build
        device_key = repr((self.target_options, runtime.image_limits(session.device)))
        payload, evidence = self.cached(
            model, place, options, lambda: build(model, place, options), device_key
        )
        with recognising_limits():
            module = gpu.from_bytes(payload, "opencl")
            # Buffers and images are two virtual devices, and the VM wants a device for each.
            vm = running.load(module, [session.tvm_device] * 2)
        saved, _ = library.split(payload)
        source, signatures = kernels.read_module(saved) if saved else ("", [])
        built = session.programs.claim(source)
        return OpenClExecutable(session, vm, model, place, evidence, signatures, built)

    def _build(
        self,
        model: onnx.ModelProto,
        place: Place,
        options: BuildOptions,
        schedule: Any = gpu.schedule_gpu,
    ) -> cache.Build:
        target = tvm.target.Target(self.target_options)
        lowered = lower(model, place, options, target, schedule=schedule)
        wanting = list(kernel_attributes(lowered.mod, "wants_images"))
        extra = Evidence(facts={"kernels_wanting_images": wanting})
        evidence = (
            lowered.evidence if schedule is gpu.schedule_gpu else merged(lowered.evidence, extra)
        )
        return gpu.to_bytes(lowered.build(), "opencl"), evidence

    def _build_images(
        self, model: onnx.ModelProto, place: Place, options: BuildOptions
    ) -> cache.Build:
        schedule = functools.partial(images.schedule_images, **self._image_options(place))
        why, fault = f"buffers ran: {images.NO_SUCH_SHAPE}", None
        try:
            if _has_fixed_pictures(model):
                return self._build(model, *_packed(place, options), schedule)
        except (Unsupported, UsageError):
            raise
        except Exception as error:
            fault = error
            why = f"autoscan could not build for images: {type(error).__name__}: {error}"
        # The packing and the schedule are ours. If the fault is TVM's, this build raises too.
        payload, evidence = self._build(model, replace(place, layout=DataLayoutType.NCHW), options)
        if fault:
            raise_unless_from_tvm(fault, "building for images")
        return payload, merged(evidence, Evidence({"layout": why}))

    def _image_options(self, place: Place) -> dict[str, Any]:
        limits = runtime.image_limits(self.session.device)
        return {"scope": images.SCOPES[place.layout.value], "limits": limits}

    def plain_calls(
        self, model: onnx.ModelProto, place: Place, options: BuildOptions
    ) -> list[PlainCall]:
        return [*super().plain_calls(model, place, options), codegen_call("opencl")]

    def repro_source(self, place: Place, options: BuildOptions) -> str:
        schedule = "schedule_gpu"
        if place.layout.value in images.SCOPES:
            schedule = f"functools.partial(schedule_images, **{self._image_options(place)!r})"
            place, options = _packed(place, options)
        choice = replace(self.session.choice, thread_counts=(place.threads,))
        run = repro.lowering_source(place, options, self.target_options, schedule)
        run += _RUN.format(
            shim=SHIM_SOURCE.read_text(), choice=choice, environment=choice.environment()
        )
        parts = (gpu.schedule_gpu, devices, kernels, oclgrind, shim, runtime, images)
        return repro.assemble(*parts, run=run)


def _packed(place: Place, options: BuildOptions) -> tuple[Place, BuildOptions]:
    """Texels are NCHW4c. A pack that moves nothing must not become a view of a buffer."""
    left_out = (*options.without_passes, "RewriteDataflowReshape")
    return replace(place, layout=DataLayoutType.NCHW4c), replace(options, without_passes=left_out)


def _has_fixed_pictures(model: onnx.ModelProto) -> bool:
    """No input of rank 4 is symbolic or empty. The importer makes an empty axis symbolic too."""
    shapes = (value.type.tensor_type.shape.dim for value in model.graph.input)
    return all(dimension.dim_value for shape in shapes if len(shape) == 4 for dimension in shape)
