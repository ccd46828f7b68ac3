"""TVM's OpenCL kernels, on any OpenCL driver.

`images`, `kernels`, `runtime` and `shim` import only names from autoscan, because their source is
copied into repro.py. So is that of `devices` and `oclgrind` in backends/opencl.
"""

import os

# Read when pyopencl is imported. Its own cache would grow without bound, outside of ours.
os.environ.setdefault("PYOPENCL_NO_CACHE", "1")

from autoscan.backends.tvm.opencl.backend import OpenClBackend

__all__ = ["OpenClBackend"]
