"""Building OpenCL programs."""

import os
from pathlib import Path
from typing import Any

import pyopencl as cl

from autoscan.backends.tvm.opencl import pocl
from autoscan.backends.tvm.opencl.runtime import build_source
from autoscan.folders import cache_home


class Programs:
    def __init__(self, vendors: str, options: str) -> None:
        self.options = options
        self.header = pocl.find_header(Path(vendors))
        os.environ["POCL_CACHE_DIR"] = str(cache_home() / "pocl")

    def build(self, context: Any, source: str) -> Any:
        if self.header:
            short = pocl.with_declarations(source, self.header)
            try:
                return build_source(context, short, f"{pocl.SKIP_HEADER} {self.options}")
            except cl.Error:
                pass
        return build_source(context, source, self.options)

    def keep(self) -> None:
        pass
