"""The backend of a CKernel: this machine's compiler and CPU, or the cross compiler and a guest."""

import functools
import os
import platform
import re
import shlex
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import onnx

from autoscan.backends.arm.connection import GuestDied, Route
from autoscan.backends.arm.route import features_of, is_under_qemu, route_with, why_wrong_cpu
from autoscan.backends.tools.arm import Server, Toolchain, find_compiler
from autoscan.backends.tools.store import SetupError, install_once, run_tool
from autoscan.errors import UsageError
from autoscan.kernels.arm import ArmDevice, KernelGuest
from autoscan.kernels.backend import KernelBackend
from autoscan.kernels.binding import Binding
from autoscan.kernels.c import Build, NativeDevice
from autoscan.kernels.launching import PLACEMENTS, Device
from autoscan.kernels.prototypes import prototype_named, prototypes_in
from autoscan.kernels.scripts import DeviceSource, embedded
from autoscan.places import Place, PrecisionType, TargetType

SERVER = Server(Path(__file__).parents[1] / "backends/tools/arm_kernel_server.c", "arm")
_CXX_SUFFIXES = (".cc", ".cpp", ".cxx", ".c++", ".C")
_SVE_BITS = (128, 256, 512)  # those of today's CPUs, one for each placement
_SCRIPT = """\
library = SCRATCH.name + "/kernel.so"
Build({compiler!r}, [{sources}], {flags!r}, {folder!r}).into(library)
device = {device}({first}{name!r}, library, prototypes_in(library), {entitled!r})"""


class CBackend(KernelBackend):
    def why_unavailable(self, place: Place) -> str | None:
        if sys.platform != "linux" or not shutil.which("readelf"):
            return "a CKernel needs Linux, and readelf from binutils"
        try:
            if place.target is TargetType.ARM:
                return self._why_unfit_guest(place)
            if not shutil.which(compiler := _native_compiler(is_cxx=False)[0]):
                return f"there is no C compiler {compiler!r}: install one, or set CC"
            return why_cpu_lacks(self.table.settings["mcpu"]) if self._is_x86 else None
        except SetupError as error:
            return str(error)
        except (GuestDied, OSError) as error:
            return f"the AArch64 side did not start ({' '.join(str(error).split())})"

    def is_emulated(self) -> bool:
        return self.table.target is TargetType.ARM and is_under_qemu(self._route)

    def device(self, bound: Binding, place: Place, scratch: Path) -> Device:
        kernel, build, library = bound.kernel, self._build(bound, place), scratch / "kernel.so"
        if not library.exists():
            build.into(str(scratch / "partial.so"))
            (scratch / "partial.so").rename(library)
        prototypes = prototypes_in(str(library))
        prototype_named(kernel.name, prototypes, ", ".join(Path(x).name for x in build.sources))
        arguments = kernel.name, str(library), prototypes, kernel.entitled
        if place.target is TargetType.ARM:
            return ArmDevice(self._route, self._sve_bits(build), *arguments)
        return NativeDevice(*arguments)

    def device_source(self, bound: Binding, place: Place, model: onnx.ModelProto) -> DeviceSource:
        build, is_arm = self._build(bound, place), place.target is TargetType.ARM
        statements = _SCRIPT.format(
            **build._asdict() | {"sources": ", ".join(embedded(Path(x)) for x in build.sources)},
            device="ArmDevice" if is_arm else "NativeDevice",
            first=f"{self._route!r}, {self._sve_bits(build)!r}, " if is_arm else "",
            name=bound.kernel.name,
            entitled=bound.kernel.entitled,
        )
        arm = ("autoscan.backends.arm.connection", "autoscan.kernels.arm") if is_arm else ()
        return DeviceSource(statements, ("autoscan.kernels.c", *arm), PLACEMENTS)

    @property
    def _is_x86(self) -> bool:
        return self.table.target is TargetType.X86

    def _build(self, bound: Binding, place: Place) -> Build:
        sources, flags = tuple(map(str, bound.sources)), bound.kernel.flags.get(place.target, ())
        is_cxx = any(source.endswith(_CXX_SUFFIXES) for source in sources)
        if not any(flag.startswith(("-march=", "-mcpu=")) for flag in flags):
            flags = (*self._cpu_flags(place), *flags)
        if place.target is not TargetType.ARM:
            compiler = _native_compiler(is_cxx)
        else:
            compiler = (re.sub("gcc$", "g++" if is_cxx else "gcc", self._toolchain.compiler),)
        if not shutil.which(compiler[0]):
            advice = "run `autoscan setup arm`" if place.target is TargetType.ARM else "set CXX"
            raise UsageError(f"A kernel in C++ needs {compiler[0]}: install it, or {advice}.")
        return Build(compiler, sources, flags, str(bound.folder))

    def _cpu_flags(self, place: Place) -> list[str]:
        settings = self.table.settings
        if place.target is not TargetType.ARM:
            return [f"-march={settings['mcpu']}"] if self._is_x86 else []
        features = ["+no" + x[1:] if x[0] == "-" else x for x in settings["mattr"] if x != "+neon"]
        features += ["+fp16"] * self._needs_fp16(place) + ["+sve"] * bool(settings["sve_bits"])
        if settings["mcpu"] != "generic":
            return [f"-mcpu={settings['mcpu']}{''.join(features)}"]
        return [f"-march=armv8.2-a{''.join(features)}"] if features else []

    def _needs_fp16(self, place: Place) -> bool:
        return place.precision is PrecisionType.FP16 and self.table.settings["native_fp16"]

    def _sve_bits(self, build: Build) -> tuple[int, ...]:
        """Where the table leaves the vector length open, QEMU can try several."""
        flags = " ".join(build.flags)
        if fixed := re.search(r"-msve-vector-bits=(\d+)", flags):
            if self._route.sve_bits not in (0, int(fixed[1])):
                raise UsageError(f"{fixed[0]} does not fit [{self.table.name}] in places.toml.")
            return (int(fixed[1]),) * len(PLACEMENTS)
        is_open = not self._route.sve_bits and is_under_qemu(self._route)
        return _SVE_BITS if is_open and re.search(r"\+sve|=armv9", flags) else ()

    @functools.cached_property
    def _toolchain(self) -> Toolchain:
        tools = find_compiler()

        def build(folder: Path) -> None:
            options = ["-O2", "-s", "-pthread", str(SERVER.source), "-ldl"]
            run_tool([tools.compiler, *options, "-o", folder / "server"])

        folder = install_once(SERVER.name, build, lambda line: None)
        return replace(tools, server=str(folder / "server"))

    @functools.cached_property
    def _route(self) -> Route:
        return route_with(self._toolchain, [], self.table)

    def _why_unfit_guest(self, place: Place) -> str | None:
        guest, wanted = KernelGuest(self._route), self._route.sve_bits
        guest.close()
        if self._needs_fp16(place) and "fp16" not in features_of(guest):
            return "the AArch64 CPU has no fp16 arithmetic"
        if wanted and guest.sve_bits != wanted:
            return f"the AArch64 CPU does not offer {wanted}-bit SVE"
        return why_wrong_cpu(self.table, guest)


def why_cpu_lacks(cpu: str) -> str | None:
    """By the extensions that the compiler would use for it, and for this machine's."""
    if platform.machine() != "x86_64":
        return f"this machine is {platform.machine()}"
    if cpu == "native":
        return None

    def extensions(name: str) -> set[str]:
        command = [
            *_native_compiler(is_cxx=False),
            f"-march={name}",
            "-dM",
            "-E",
            "-xc",
            os.devnull,
        ]
        return set(re.findall(r"#define __([A-Z][A-Z0-9_]*)__ 1\n", run_tool(command)))

    missing = sorted(extensions(cpu) - extensions("native"))
    return f"this CPU lacks {missing[0]}, which {cpu} has" if missing else None


def _native_compiler(is_cxx: bool) -> tuple[str, ...]:
    variable, usual = ("CXX", "c++") if is_cxx else ("CC", "cc")
    return tuple(shlex.split(os.environ.get(variable, ""))) or (usual,)
