"""What arm.ort needs beside the compiler and QEMU: ONNX Runtime's AArch64 library, and a server."""

import importlib.metadata
from collections.abc import Sequence
from pathlib import Path

from autoscan.backends.tools.arm import Server, fetch_libraries, install_server, try_server
from autoscan.backends.tools.store import Say, SetupError, install_once, installed
from autoscan.places import Table

SERVER = Server(Path(__file__).with_name("arm_ort_server.c"), "arm.ort")
LIBRARY = "libonnxruntime.so"
_OWN_BUILD = f"name the folder of your own {LIBRARY} as [arm.ort] runtime in places.toml"


def find_runtime(table: Table) -> list[str]:
    if own := table.settings["runtime"]:
        folder = table.folder / Path(own).expanduser()
        for library in (folder / LIBRARY, folder / "lib" / LIBRARY):
            if library.is_file():
                return [str(library)]
        raise SetupError(
            f"[{table.name}] runtime in places.toml names {folder}, which does not hold {LIBRARY}"
        )
    if (official := installed(_runtime_name())) and _has_library(official):
        return [str(official / LIBRARY)]
    raise SetupError("ONNX Runtime's AArch64 library is missing: run `autoscan setup arm.ort`")


def set_up(tables: Sequence[Table], say: Say) -> str:
    toolchain = install_server(SERVER, say)
    if not all(table.settings["runtime"] for table in tables):
        install_once(_runtime_name(), lambda folder: _fetch(folder, say), say, _has_library)
    return try_server(toolchain, tables, find_runtime, say)


def _wheel_version() -> str:
    try:
        return importlib.metadata.version("onnxruntime")
    except importlib.metadata.PackageNotFoundError:
        raise SetupError(f"onnxruntime is not installed from its wheel: {_OWN_BUILD}") from None


def _runtime_name() -> str:
    return f"arm-ort-{_wheel_version()}"


def _has_library(folder: Path) -> bool:
    return (folder / LIBRARY).is_file()


def _fetch(folder: Path, say: Say) -> None:
    pin = f"onnxruntime=={_wheel_version()}"
    say(f"downloading the AArch64 wheel of {pin}, about 23 MB")
    fetch_libraries([pin], [LIBRARY], folder, f"You can {_OWN_BUILD}.")
