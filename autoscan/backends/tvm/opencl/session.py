"""The OpenCL driver, device and runtime of this process."""

import hashlib
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tvm
import tvm_ffi

from autoscan.backends.opencl import devices
from autoscan.backends.opencl.drivers import vendors_of
from autoscan.backends.opencl.oclgrind import OclgrindError, OclgrindLog
from autoscan.backends.tools.opencl import VENDORS_VARIABLE
from autoscan.backends.tools.store import SetupError, install_once
from autoscan.backends.tvm.gpu import has_runtime
from autoscan.backends.tvm.opencl import shim
from autoscan.backends.tvm.opencl.programs import Programs
from autoscan.backends.tvm.opencl.runtime import Runtime
from autoscan.places import Table

tvm_ffi.register_error(OclgrindError)  # so that it keeps its class on its way through the VM
SHIM_SOURCE = Path(__file__).with_name("shim.cc")
# Unless the table lists its own. A CPU driver starts the most, and a run uses a part of them.
THREAD_COUNTS = tuple(range(1, 9))


@dataclass(frozen=True)
class Choice:
    vendors: str
    platform: str
    device: str
    build_options: str
    thread_counts: tuple[int, ...]

    @classmethod
    def of(cls, table: Table) -> "Choice":
        platform, device, options = (
            table.settings[key] for key in ("platform", "device", "build_options")
        )
        return cls(vendors_of(table), platform, device, options, table.threads or THREAD_COUNTS)

    def environment(self) -> dict[str, str]:
        # The number of threads for pocl 4 and later, for older pocl, and for Intel's runtime.
        names = ("POCL_CPU_MAX_CU_COUNT", "POCL_MAX_PTHREAD_COUNT", "DPCPP_CPU_NUM_CUS")
        return dict.fromkeys(names, str(max(self.thread_counts)))


def shim_library() -> Path | None:
    """Built once for each set of TVM's headers. None if TVM has an OpenCL runtime of its own."""
    if has_runtime("opencl"):
        return None
    source = SHIM_SOURCE.read_text()
    digest = hashlib.sha256(source.encode())
    tvm_headers, ffi_headers, _ = map(Path, shim.include_folders())
    for header in sorted([*(tvm_headers / "tvm/runtime").rglob("*.h"), *ffi_headers.rglob("*.h")]):
        digest.update(header.read_bytes())
    try:
        folder = install_once(
            f"opencl-shim-{digest.hexdigest()[:12]}",
            lambda folder: shim.compile_shim(source, folder),
            lambda line: None,
            lambda folder: (folder / "shim.so").is_file(),
        )
    except (OSError, subprocess.CalledProcessError) as error:
        detail = str(getattr(error, "stderr", None) or error).strip()[-600:]
        raise SetupError(
            f"the OpenCL runtime for TVM did not build; it needs a C++17 compiler: {detail}"
        ) from None
    return folder / "shim.so"


class Session:
    """A driver cannot be unloaded, so a process has one session."""

    _open: "Session | None" = None

    def __init__(self, choice: Choice) -> None:
        self.choice = choice
        library = shim_library()
        self.check = OclgrindLog().check
        self.programs = Programs(choice.build_options)
        os.environ.update({VENDORS_VARIABLE: choice.vendors, **choice.environment()})
        self.device = devices.choose_device(choice.platform, choice.device)
        self.runtime = None
        if library:
            self.runtime = Runtime(
                self.device, choice.thread_counts, self.programs.build, self.check
            )
            self.runtime.install(library)
        self.tvm_device = self._tvm_device()

    @classmethod
    def open(cls, table: Table) -> "Session":
        choice = Choice.of(table)
        if cls._open is None:
            cls._open = cls(choice)
        if cls._open.choice != choice:
            raise devices.NoDevice("this process already uses other OpenCL settings")
        return cls._open

    def _tvm_device(self) -> Any:
        index = 0
        while (device := tvm.opencl(index)).exist:
            if device.device_name.strip() == self.device.name.strip():
                return device
            index += 1
        raise devices.NoDevice(f"TVM's own OpenCL runtime does not offer {self.device.name}")
