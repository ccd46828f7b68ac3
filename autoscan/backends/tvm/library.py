"""A built program as bytes: its kernels as a shared library, and the VM's bytecode.

`export_library` would take as long as the compile itself, as it runs LLVM a second time to embed
the bytecode and then starts a C++ compiler.
"""

import functools
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import tvm
import tvm_ffi


@functools.cache
def host_linker() -> tuple[str, ...]:
    """The linker alone starts much faster than a compiler. libgcc has the float16 conversions."""
    linker, libgcc = (
        _output_of(["c++", option]) for option in ("-print-prog-name=ld", "-print-libgcc-file-name")
    )
    return (linker, libgcc)


def to_bytes(executable: Any, linker: Sequence[str]) -> bytes:
    """`linker` is an `ld` for the target, followed by any libraries."""
    library = b""
    with tempfile.TemporaryDirectory(prefix="autoscan-") as name:
        code, kernels, linked = (Path(name, file) for file in ("code.vm", "lib.o", "lib.so"))
        executable.mod.write_to_file(str(code))
        # A program without kernels has an empty C module in their place.
        if module := next((m for m in executable.mod.imports if m.kind == "llvm"), None):
            module.write_to_file(str(kernels))
            _output_of([linker[0], "-shared", "-o", str(linked), str(kernels), *linker[1:]])
            library = linked.read_bytes()
        return len(library).to_bytes(8) + library + code.read_bytes()


def split(payload: bytes) -> tuple[bytes, bytes]:
    """The shared library, which is empty if there is no kernel, and the bytecode."""
    end = 8 + int.from_bytes(payload[:8])
    return payload[8:end], payload[end:]


def from_bytes(payload: bytes) -> Any:
    library, code = split(payload)
    module = tvm.get_global_func("ffi.Module.load_from_bytes.relax.VMExecutable")(code)
    if library:
        # dlopen knows a library by its path, so each needs a new one.
        with tempfile.NamedTemporaryFile(prefix="autoscan-", suffix=".so") as file:
            file.write(library)
            file.flush()
            module.import_module(tvm_ffi.load_module(file.name, keep_module_alive=False))
    return module


def from_bytes_or(payload: bytes, build: Callable[[], Any]) -> Any:
    """TVM cannot read back every constant that it writes, such as one of shape [2, 0].

    That must not make a program fail only because builds are stored.
    """
    try:
        return from_bytes(payload)
    except tvm.error.InternalError:
        return build()


def _output_of(command: list[str]) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed: {done.stderr.strip()}")
    return done.stdout.strip()
