"""The backend: TVM generates OpenCL C, and a driver runs it."""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import onnx
import tvm

from autoscan.backends.protocol import BuildOptions, Evidence, Run, Unsupported
from autoscan.backends.tools.store import SetupError
from autoscan.backends.tvm import gpu, running
from autoscan.backends.tvm.base import TvmBackend
from autoscan.backends.tvm.evidence import merged
from autoscan.backends.tvm.lowering import lower
from autoscan.backends.tvm.opencl.devices import NoDevice, has_threads
from autoscan.backends.tvm.opencl.runtime import DeviceLimit, Launch
from autoscan.backends.tvm.opencl.session import Session
from autoscan.places import Place, PrecisionType
from autoscan.values import Feeds

EXTENSIONS = {PrecisionType.FP16: "cl_khr_fp16", PrecisionType.FP64: "cl_khr_fp64"}
INTEL_ADVICE = (
    "Intel's runtime has it: run `autoscan setup opencl.intel`, then use --place opencl.intel"
)


@contextlib.contextmanager
def recognising_limits() -> Iterator[None]:
    try:
        yield
    except DeviceLimit as limit:
        raise Unsupported(str(limit)) from None


@dataclass(frozen=True)
class OpenClExecutable:
    session: Session
    vm: Any
    model: onnx.ModelProto
    evidence: Evidence

    def run(self, inputs: Feeds, threads: int) -> Run:
        session, runtime = self.session, self.session.runtime
        if runtime:
            runtime.start(threads)
        with recognising_limits():
            outputs = running.call(self.vm, session.tvm_device, self.model, inputs)
        session.check()
        session.programs.keep()
        launches = runtime.launches if runtime else None
        facts = {
            "platform": session.device.platform.name,
            "device": session.device.name,
            "runtime": "autoscan" if runtime else "tvm",
        }
        threading = thread_evidence(session.device, launches, threads)
        return Run(outputs, merged(self.evidence, Evidence(facts=facts), threading))


def thread_evidence(device: Any, launches: list[Launch] | None, asked: int) -> Evidence:
    """`launches` is None under TVM's own runtime, which always takes the whole device."""
    if not has_threads(device) or launches == []:
        return Evidence(not_applicable=("threads",))
    units = launches[0].compute_units if launches else device.max_compute_units
    fallback = {} if units == asked else {"threads": f"{units} ran instead of {asked}"}
    return Evidence(fallback, facts={"threads": units})


class OpenClBackend(TvmBackend):
    @functools.cached_property
    def _why_no_session(self) -> str | None:
        try:
            Session.open(self.table)
        except (NoDevice, SetupError) as error:
            return str(error)
        return None

    def why_unavailable(self, place: Place) -> str | None:
        if why := super().why_unavailable(place) or self._why_no_session:
            return why
        device = Session.open(self.table).device
        extension = EXTENSIONS.get(place.precision)
        if extension and extension not in device.extensions:
            return f"{device.platform.name} has no {extension} on {device.name}. {INTEL_ADVICE}"
        if has_threads(device) and place.threads > device.max_compute_units:
            return (
                f"{device.name} has {device.max_compute_units} compute units. A CPU driver starts "
                f"more if [{self.table.name}] in places.toml lists {place.threads} under threads"
            )
        return None

    def compile(
        self, model: onnx.ModelProto, place: Place, options: BuildOptions
    ) -> OpenClExecutable:
        session = Session.open(self.table)
        target = tvm.target.Target(self.target_config(session.device))
        lowered = lower(model, place, options, target, schedule=gpu.schedule_gpu)
        payload, evidence = gpu.to_bytes(lowered.build()), lowered.evidence
        with recognising_limits():
            vm = running.load(gpu.from_bytes(payload), session.tvm_device)
        return OpenClExecutable(session, vm, model, evidence)

    def target_config(self, device: Any) -> dict[str, Any]:
        """TVM's defaults, lowered where the device has less."""
        default = tvm.target.Target("opencl").attrs
        limits = {
            "max_num_threads": device.max_work_group_size,
            "max_threads_per_block": device.max_work_group_size,
            "max_shared_memory_per_block": device.local_mem_size,
        }
        less = {key: limit for key, limit in limits.items() if limit < default[key]}
        return gpu.target_config(self.table, **less)
