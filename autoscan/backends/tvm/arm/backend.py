"""Cross-compiles a program, hands it to the guest, and says what really ran."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import onnx
import tvm

from autoscan.backends.arm.connection import Connection, GuestDied, GuestError, Route, encode
from autoscan.backends.arm.route import features_of, is_under_qemu, route_to, why_wrong_cpu
from autoscan.backends.protocol import BuildOptions, DeviceCrashed, Evidence, Run, Unsupported
from autoscan.backends.tools.arm import TVM_SERVER, find_runtime, find_toolchain
from autoscan.backends.tools.store import SetupError
from autoscan.backends.tvm import library, repro, running
from autoscan.backends.tvm.arm.guest import Guest
from autoscan.backends.tvm.arm.instructions import count_instructions
from autoscan.backends.tvm.arm.sve import schedule_sve
from autoscan.backends.tvm.base import LinkingBackend, Prepared, host_kernels
from autoscan.backends.tvm.evidence import merged, with_threads
from autoscan.backends.tvm.lowering import Lowered, lower
from autoscan.backends.tvm.schedule import schedule_cpu
from autoscan.errors import suggest
from autoscan.places import Place, PrecisionType, Table
from autoscan.values import Feeds

# Covers the usual places, so that the guest seldom restarts for a larger thread pool.
_POOL_SIZE = 4
_IN_PYTHON = "TVM runs {} in Python, which its AArch64 runtime lacks."
_RUN = """
# `autoscan setup arm` made these files. The server only passes tensors to TVM's AArch64 runtime.
LINKER = {linker!r}
ROUTE = {route!r}


def run(model, inputs):
    program = to_bytes(compile_model(model), [LINKER])
    guest = Guest(ROUTE, {threads})
    vm = {{"main": lambda *tensors: guest.run(program, tensors, {threads})}}
    return call(vm, tvm.cpu(), model, inputs)
"""


@dataclass(frozen=True)
class ArmExecutable:
    backend: "ArmBackend"
    program: tuple[bytes, bytes]  # the library and the bytecode
    model: onnx.ModelProto
    evidence: Evidence

    def run(self, inputs: Feeds, threads: int) -> Run:
        with self.backend.guest(threads) as guest:
            vm = {"main": lambda *tensors: guest.run(self.program, tensors, threads)}
            outputs = running.call(vm, tvm.cpu(), self.model, inputs)
        if guest.threads_seen or not self.evidence.facts["parallel_loops"]:
            return Run(outputs, with_threads(self.evidence, threads, guest.threads_seen or 1))
        # These inputs reached no parallel loop.
        return Run(outputs, merged(self.evidence, Evidence({}, ("threads",), {"threads": 1})))


class ArmBackend(LinkingBackend):
    def __init__(self, table: Table) -> None:
        super().__init__(table)
        self._guest: Guest | None = None
        self._lacking: set[str] = set()  # kept, as an error takes an emulated guest 0.1 s
        self._sve_bits = table.settings["sve_bits"]

    def why_unavailable(self, place: Place) -> str | None:
        if why := super().why_unavailable(place) or self._why_no_target(place):
            return why
        try:
            with self.guest() as guest:
                return why_wrong_cpu(self.table, guest) or self._why_unfit(guest, place)
        except SetupError as error:
            return str(error)
        except (DeviceCrashed, OSError) as error:
            check = f"check [{self.table.name}] in places.toml, or run `autoscan setup arm`"
            return f"TVM's AArch64 runtime did not start ({' '.join(str(error).split())}): {check}"

    def is_emulated(self) -> bool:
        return is_under_qemu(route_for(self.table))

    def lower(self, model: onnx.ModelProto, place: Place, options: BuildOptions) -> Lowered:
        schedule = schedule_sve if self._sve_bits else schedule_cpu
        target = tvm.target.Target(self._target(place))
        return lower(model, place, options, target, schedule=schedule)

    def link(self, programs: Sequence[Prepared], *, optimise: bool) -> bytes:
        kernels, linker = host_kernels(programs), [find_toolchain().linker]
        # Most loops get their SVE instructions from LLVM's vectoriser.
        optimise = optimise or bool(self._sve_bits)
        return kernels.shared_library(linker, optimise=optimise) if kernels else b""

    def load(self, program: Prepared, linked: bytes) -> ArmExecutable:
        counts = Evidence(facts=count_instructions(linked, program.prefix))
        evidence = merged(program.evidence, counts)
        parts = linked, library.bytecode_of(program.code.executable)
        for name in sorted(self._lacking):
            if encode(name.encode()) in parts[1]:
                raise Unsupported(_IN_PYTHON.format(name))
        with self.guest() as guest:
            guest.load(parts)
        return ArmExecutable(self, parts, program.model, self._with_variant(evidence, guest))

    def repro_source(self, place: Place, options: BuildOptions) -> str:
        schedule = "schedule_sve" if self._sve_bits else "schedule_cpu"
        lowering = repro.lowering_source(place, options, self._target(place), schedule)
        run = _RUN.format(
            linker=find_toolchain().linker, route=route_for(self.table), threads=place.threads
        )
        return repro.assemble(library, Connection, Guest, schedule_sve, run=lowering + run)

    @contextlib.contextmanager
    def guest(self, threads: int = 1) -> Iterator[Guest]:
        """A running guest with at least that many threads. Its errors become the engine's."""
        try:
            if self._guest and threads > self._guest.max_threads:
                self._guest.close()
            if not (self._guest and self._guest.close.alive):
                self._guest = Guest(route_for(self.table), max(threads, _POOL_SIZE))
            yield self._guest
        except GuestDied as error:
            raise DeviceCrashed(str(error)) from None
        except GuestError as error:
            if missing := re.search(r"Cannot find ffi::Function (relax\.run\.\w+)", str(error)):
                self._lacking.add(missing[1])
                raise Unsupported(_IN_PYTHON.format(missing[1])) from None
            raise

    def _needs_fp16(self, place: Place) -> bool:
        return place.precision is PrecisionType.FP16 and self.table.settings["native_fp16"]

    def _target(self, place: Place) -> dict[str, Any]:
        features = ["+neon", *self.table.settings["mattr"]]
        features += ["+fullfp16"] if self._needs_fp16(place) else []
        features += ["+sve"] if self._sve_bits else []
        cpu = self.table.settings["mcpu"]
        return {"kind": "llvm", "mtriple": "aarch64-linux-gnu", "mcpu": cpu, "mattr": features}

    def _why_no_target(self, place: Place) -> str | None:
        if "aarch64" not in tvm.target.codegen.llvm_get_targets():
            return f"the LLVM of the TVM in {tvm.__path__[0]} was built without AArch64"
        # Given an unknown CPU, TVM would go on with a generic one.
        cpu, generic = self.table.settings["mcpu"], self._target(place) | {"mcpu": "generic"}
        known = list(tvm.target.codegen.llvm_get_cpu_archlist(tvm.target.Target(generic)))
        if cpu not in known:
            return f"[{self.table.name}] mcpu: LLVM knows no {cpu!r}. {suggest(cpu, known)}"
        return None

    def _why_unfit(self, guest: Guest, place: Place) -> str | None:
        if self._needs_fp16(place) and "fp16" not in features_of(guest):
            return (
                "the AArch64 CPU has no fp16 arithmetic: to compute through fp32, "
                f"set [{self.table.name}] native_fp16 = false in places.toml"
            )
        if self._sve_bits and guest.sve_bits != self._sve_bits:
            has = f"{guest.sve_bits}-bit SVE" if guest.sve_bits else "no SVE"
            return f"the AArch64 CPU offers {has}: this needs {self._sve_bits}-bit SVE, or QEMU"
        return None

    def _with_variant(self, evidence: Evidence, guest: Guest) -> Evidence:
        facts = {"mcpu": self.table.settings["mcpu"], "cpu_features": features_of(guest)}
        if not self._sve_bits:
            return merged(evidence, Evidence(facts=facts))
        facts["sve_bits"] = guest.sve_bits
        if guest.sve_bits != self._sve_bits:
            variant = Evidence({"variant": f"the vectors had {guest.sve_bits} bits"})
        elif evidence.facts["sve_instructions"]:
            variant = Evidence()
        elif evidence.facts["parallel_loops"] or evidence.facts.get("unscheduled"):
            variant = Evidence({"variant": "the loops were compiled without SVE instructions"})
        else:
            variant = Evidence(not_applicable=("variant",))
        return merged(evidence, Evidence(facts=facts), variant)


def route_for(table: Table) -> Route:
    return route_to(TVM_SERVER, find_runtime, table)
