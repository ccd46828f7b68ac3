"""A built program as bytes: its kernels as a shared library, and the VM's bytecode.

`export_library` would take as long as the compile itself, as it runs LLVM a second time to embed
the bytecode and then starts a C++ compiler.
"""

import functools
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tvm_ffi


def why_no_linker() -> str | None:
    return None if sys.platform == "linux" else "autoscan links TVM's kernels on Linux only"


def why_no_host_linker() -> str | None:
    lack = "c++ is not on the PATH: install a C++ compiler, whose linker is needed"
    return why_no_linker() or (None if shutil.which("c++") else lack)


@functools.cache
def host_linker() -> tuple[str, ...]:
    """The linker alone starts much faster than a compiler. libgcc has the float16 conversions."""
    linker, libgcc = (
        _output_of(["c++", option]) for option in ("-print-prog-name=ld", "-print-libgcc-file-name")
    )
    return (linker, libgcc)


def link(module: Any, linker: Sequence[str]) -> bytes:
    """Takes an LLVM module. `linker` is an `ld` for the target, followed by any libraries."""
    with tempfile.TemporaryDirectory(prefix="autoscan-") as name:
        kernels, linked = Path(name, "lib.o"), Path(name, "lib.so")
        module.write_to_file(str(kernels))
        _output_of([linker[0], "-shared", "-o", str(linked), str(kernels), *linker[1:]])
        return linked.read_bytes()


def load_library(library: bytes) -> Any:
    # dlopen knows a library by its path, so each needs a new one.
    with tempfile.NamedTemporaryFile(prefix="autoscan-", suffix=".so") as file:
        file.write(library)
        file.flush()
        return tvm_ffi.load_module(file.name, keep_module_alive=False)


def bytecode_of(executable: Any) -> bytes:
    with tempfile.NamedTemporaryFile(prefix="autoscan-", suffix=".vm") as file:
        executable.mod.write_to_file(file.name)
        return file.read()


def to_bytes(executable: Any, linker: Sequence[str]) -> tuple[bytes, bytes]:
    """The shared library, which is empty if there is no kernel, and the bytecode."""
    # A program without kernels has an empty C module in their place.
    module = next((m for m in executable.mod.imports if m.kind == "llvm"), None)
    return link(module, linker) if module else b"", bytecode_of(executable)


def _output_of(command: list[str]) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed: {done.stderr.strip()}")
    return done.stdout.strip()
