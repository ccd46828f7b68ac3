"""Finding and installing OpenCL drivers."""

import os
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

from autoscan.backends.extras import has_tvm, not_installed
from autoscan.backends.tools.conda import install_packages
from autoscan.backends.tools.store import Recipe, Say, SetupError, installed, run_tool

POCL, INTEL = "pocl", "intel-opencl"
INTEL_LICENCE = "the Intel End User License Agreement for Developer Tools"
SYSTEM_VENDORS = Path("/etc/OpenCL/vendors")
# OpenCL's loader takes a driver's library, an .icd file or a folder of them from this variable.
VENDORS_VARIABLE = "OCL_ICD_VENDORS"
ADVICE = {
    "auto": "no OpenCL driver is installed: run `autoscan setup opencl`",
    "system": "the system has no OpenCL driver: install one, or remove the driver key",
    "pocl": "autoscan's pocl is not installed: run `autoscan setup opencl.pocl`",
    "intel": "Intel's OpenCL runtime is not installed: run `autoscan setup opencl.intel`",
    "oclgrind": "Oclgrind is not installed, and conda-forge lacks it: `apt install oclgrind`",
}
_USER_VENDORS = os.environ.get(VENDORS_VARIABLE)
_FIND_DEVICE = """
import contextlib, sys, pyopencl as cl
for platform in cl.get_platforms():
    with contextlib.suppress(cl.Error):
        print(f"{platform.get_devices()[0].name.strip()} ({platform.name})")
        sys.exit()
sys.exit("the OpenCL driver has no device")
"""
_BUILD_SHIM = """
import sys
from autoscan.backends.tools.store import SetupError
from autoscan.backends.tvm.opencl import session
try:
    session.shim_library()
except SetupError as error:
    sys.exit(str(error))
"""


def find_driver(name: str) -> str | None:
    """The value of VENDORS_VARIABLE for a key of ADVICE, if that driver is installed."""
    if name == "auto":
        # Setup installs pocl only if the system's drivers offer no device, or on request.
        return _USER_VENDORS or find_driver("pocl") or find_driver("system")
    if name == "system":
        if sys.platform == "darwin":
            return _USER_VENDORS or str(SYSTEM_VENDORS)  # its framework needs no .icd file
        real = [
            file for file in SYSTEM_VENDORS.glob("*.icd") if "oclgrind" not in file.name.lower()
        ]
        return _USER_VENDORS or (str(SYSTEM_VENDORS) if real else None)
    if name == "oclgrind":
        program = shutil.which("oclgrind")
        prefix = Path(program).resolve().parent.parent if program else None
        return _library(prefix, "lib*/oclgrind/liboclgrind-rt-icd.so", "lib*/liboclgrind-rt-icd.so")
    return _pocl_in(installed(POCL)) if name == "pocl" else _intel_in(installed(INTEL))


def _library(prefix: Path | None, *patterns: str) -> str | None:
    found = (file for pattern in patterns if prefix for file in sorted(prefix.glob(pattern)))
    return next((str(file) for file in found if file.exists()), None)


def _pocl_in(prefix: Path | None) -> str | None:
    return _library(prefix, "lib/libpocl.so.*", "lib/libpocl.*.dylib")


def _intel_in(prefix: Path | None) -> str | None:
    return _library(prefix, "lib/libintelocl.so", "lib/*/libintelocl.so")


def _device_of(driver: str) -> str:
    """Asked in a process of its own, because a driver starts threads and may crash."""
    if not (vendors := find_driver(driver)):
        raise SetupError(ADVICE[driver])
    environment = {**os.environ, VENDORS_VARIABLE: vendors}
    return run_tool([sys.executable, "-P", "-c", _FIND_DEVICE], environment=environment).strip()


def _with_shim(device: str, say: Say) -> str:
    if has_tvm():
        say("checking the OpenCL runtime for TVM")
        run_tool([sys.executable, "-P", "-c", _BUILD_SHIM], timeout=600)
    return device


def _require_pyopencl() -> None:
    if not find_spec("pyopencl"):
        raise SetupError(not_installed("pyopencl"))


def _default(say: Say) -> str:
    _require_pyopencl()
    try:
        device = _device_of("auto")
    except SetupError as error:
        if _USER_VENDORS:
            raise SetupError(f"{VENDORS_VARIABLE} is {_USER_VENDORS}, and {error}") from None
        if find_driver("auto"):
            say(f"the OpenCL driver that is here does not work: {error}")
        return _pocl(say)
    return _with_shim(device, say)


def _pocl(say: Say) -> str:
    _require_pyopencl()
    install_packages(POCL, ["pocl-cpu >=7.1,<8"], say, lambda prefix: bool(_pocl_in(prefix)))
    return _with_shim(_device_of("pocl"), say)


def _intel(say: Say) -> str:
    _require_pyopencl()
    if not find_driver("intel"):
        say(f"Intel's OpenCL runtime is not open source: using it means accepting {INTEL_LICENCE}")
    # Later builds of TBB need a newer libstdc++ than the system's, which Python has loaded by then.
    specs = ["intel-opencl-rt 2024.2.*", "tbb 2022.0.*"]
    install_packages(INTEL, specs, say, lambda prefix: bool(_intel_in(prefix)))
    return _with_shim(f"{_device_of('intel')}, under {INTEL_LICENCE}", say)


def _oclgrind(say: Say) -> str:
    _require_pyopencl()
    return _with_shim(_device_of("oclgrind"), say)


RECIPES: dict[str, Recipe] = {
    "opencl": _default,
    "opencl.pocl": _pocl,
    "opencl.intel": _intel,
    "opencl.oclgrind": _oclgrind,
}
