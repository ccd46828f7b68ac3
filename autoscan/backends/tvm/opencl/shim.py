"""Compiling shim.cc against the importable TVM."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import tvm
import tvm_ffi


def include_folders() -> list[str]:
    ffi = tvm_ffi.libinfo
    return [
        tvm.libinfo.find_include_path(),
        ffi.find_include_path(),
        ffi.find_dlpack_include_path(),
    ]


def compile_shim(source: str, folder: Path) -> Path:
    """TVM loads its libraries globally, so the result needs no linking against them."""
    (folder / "shim.cc").write_text(source)
    command = [
        *shlex.split(os.environ.get("CXX") or "c++"),
        *("-std=c++17", "-shared", "-fPIC", "shim.cc", "-o", "shim.so"),
        *(f"-I{include}" for include in include_folders()),
        *(("-undefined", "dynamic_lookup") if sys.platform == "darwin" else ()),
    ]
    subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True)
    return folder / "shim.so"
