"""TVM and LLVM on this machine's CPU."""

import functools
import json
import platform
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import onnx
import tvm
from tvm.target import codegen

from autoscan.backends.protocol import BuildOptions, Evidence, PlainCall, Run
from autoscan.backends.tvm import library, repro, running
from autoscan.backends.tvm.base import LinkingBackend, Prepared, host_kernels
from autoscan.backends.tvm.evidence import kernel_attributes, merged, with_threads
from autoscan.backends.tvm.lowering import Lowered, lower
from autoscan.backends.tvm.plain_calls import pipeline_calls, stock_calls
from autoscan.backends.tvm.schedule import schedule_cpu
from autoscan.backends.tvm.threads import observed_threads, on_threads
from autoscan.backends.tvm.tuning import schedule_randomly
from autoscan.errors import UsageError, suggest
from autoscan.places import DataLayoutType, Place
from autoscan.values import Feeds

SCHEDULES = ("rule", "random")
_RUN = """
def run(model, inputs):
    vm = load(compile_model(model), tvm.cpu())
    return {call}
"""


@dataclass(frozen=True)
class X86Executable:
    vm: Any
    model: onnx.ModelProto
    evidence: Evidence

    def run(self, inputs: Feeds, threads: int) -> Run:
        outputs = on_threads(threads, lambda: running.call(self.vm, tvm.cpu(), self.model, inputs))
        return Run(outputs, with_threads(self.evidence, threads, observed_threads(threads)))


class X86Backend(LinkingBackend):
    own_steps = "autoscan's schedule"

    @functools.cached_property
    def target_options(self) -> dict[str, Any]:
        cpu = self.table.settings["mcpu"]
        if cpu == "native":
            cpu = codegen.llvm_get_system_cpu()
        options = {"kind": "llvm", "mtriple": codegen.llvm_get_system_triple()}
        if cpu not in (known := list(codegen.llvm_get_cpu_archlist(tvm.target.Target(options)))):
            raise UsageError(
                f"[{self.table.name}] mcpu: LLVM has no {cpu!r}. {suggest(cpu, known)}"
            )
        return options | {"mcpu": str(cpu), "mtriple": str(options["mtriple"])}

    @functools.cached_property
    def target(self) -> Any:
        return tvm.target.Target(self.target_options)

    @property
    def random_seed(self) -> int | None:
        """None for the fixed rule."""
        if (name := self.table.settings["schedule"].lower()) not in SCHEDULES:
            raise UsageError(f"[{self.table.name}] schedule: {name!r}? {suggest(name, SCHEDULES)}")
        return self.table.settings["schedule_seed"] if name == "random" else None

    def why_unavailable(self, place: Place) -> str | None:
        if platform.machine() != "x86_64":
            return f"this machine is {platform.machine()}, not x86-64"
        if reason := super().why_unavailable(place) or library.why_no_host_linker():
            return reason
        if self.table.settings["mcpu"] != "native" and (lacking := self._lacking_features()):
            return f"this CPU lacks {', '.join(lacking)}, which {self.target.attrs['mcpu']} needs"
        return None

    def _lacking_features(self) -> list[str]:
        present = host_features()
        return sorted(
            f for f in codegen.llvm_get_cpu_features(self.target) if not present.get(f, True)
        )

    def link(self, programs: Sequence[Prepared], *, optimise: bool) -> tuple[Any, str] | None:
        """The loaded library, and the CPU that its code is for."""
        if not (kernels := host_kernels(programs)):
            return None
        cpu = json.loads(kernels.unoptimised["_get_target_string"]()).get("mcpu")
        return kernels.loaded(optimise=optimise), cpu

    def load(self, program: Prepared, linked: tuple[Any, str] | None) -> X86Executable:
        module, cpu = linked if linked and program.code.host else (None, None)
        vm = running.load(program.code.with_kernels(module), tvm.cpu())
        evidence = merged(program.evidence, self._variant_evidence(program, cpu))
        return X86Executable(vm, program.model, evidence)

    def lower(self, model: onnx.ModelProto, place: Place, options: BuildOptions) -> Lowered:
        seed = self.random_seed
        schedule = schedule_cpu if seed is None else functools.partial(schedule_randomly, seed=seed)
        lowered = lower(model, place, options, self.target, schedule=schedule)
        if seed is None or not (sampled := kernel_attributes(lowered.mod, "sampled_decisions")):
            return lowered
        facts = {"sampled_decisions": {name: str(text) for name, text in sampled.items()}}
        return replace(lowered, evidence=merged(lowered.evidence, Evidence(facts=facts)))

    def _variant_evidence(self, program: Prepared, cpu: str | None) -> Evidence:
        idle = Evidence(not_applicable=("variant",) if program.place.variant else ())
        if not program.code.host:
            return idle
        evidence = Evidence(facts={"cpu": cpu})
        if cpu != self.target_options["mcpu"]:
            return merged(evidence, Evidence({"variant": f"the code is for {cpu}"}))
        if self.random_seed is None:
            return evidence
        if problems := program.evidence.facts.get("unscheduled"):
            return merged(evidence, Evidence({"variant": f"no random schedule for {problems[0]}"}))
        return evidence if "sampled_decisions" in program.evidence.facts else merged(evidence, idle)

    def repro_source(self, place: Place, options: BuildOptions) -> str:
        schedule = "schedule_cpu"
        if self.random_seed is not None:
            schedule = f"functools.partial(schedule_randomly, seed={self.random_seed})"
        return self._source(place, options, schedule)

    def plain_calls(
        self, model: onnx.ModelProto, place: Place, options: BuildOptions
    ) -> list[PlainCall]:
        calls = [*stock_calls(model), *pipeline_calls(model, options, self.target_options)]
        if all(isinstance(each, str) for each in options.passes):
            source = self._source(place, options, None)
            is_plain = place.layout is DataLayoutType.NCHW and not options.tiles
            needs = "autoscan's guarded and poisoned memory" if is_plain else ""
            run = "outputs = run(model, inputs)"
            calls.append(PlainCall("without autoscan's schedule", source, "", run, needs=needs))
        return calls

    def _source(self, place: Place, options: BuildOptions, schedule: str | None) -> str:
        call = f"on_threads({place.threads}, lambda: call(vm, tvm.cpu(), model, inputs))"
        lowering = repro.lowering_source(place, options, self.target_options, schedule)
        return repro.assemble(run=lowering + "\n" + _RUN.format(call=call))


def host_features() -> dict[str, bool]:
    """LLVM's instruction set features. Those it does not list only tune the code."""
    features = tvm.get_global_func("tvm.codegen.llvm.GetHostCPUFeatures")()
    return {str(name): bool(present) for name, present in features.items()}
