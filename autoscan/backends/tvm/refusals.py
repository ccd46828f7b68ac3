"""TVM's deliberate refusals. Every other exception on a valid program is a finding.

Add a pattern only for a message in which TVM says that it lacks a feature. A message that calls a
valid program invalid, and an internal check that fails, are bugs and do not belong here.
"""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

import tvm
import tvm_ffi

from autoscan.backends.blame import files_below_ours
from autoscan.backends.protocol import DeviceCrashed, Unsupported
from autoscan.errors import InternalError

REFUSALS = (
    # Operands that the importer takes only as constants, or only with static shapes.
    r"Only constant \w+ (currently )?supported",
    r"TopK k must be a constant",
    r"CumSum with non-constant axis input is not supported",
    r"Dynamic (pads|axes) are not supported",
    r"Dynamic Split not yet supported",
    r"Dynamic Tile requires known input rank",
    r"requires a statically (known|typed) ",
    r"Type (?!<class 'NoneType'>).* for (scale|size) is currently unsupported",
    r"Slice with dynamic parameters does not support ShapeExpr input",
    r"cannot handle ShapeExpr inputs",
    r"Squeeze axis -?\d+ has a symbolic extent",
    r"Cannot broadcast symbolic dimension",
    r"Scatter with .* is unsupported",
    r"affine_grid legalization requires static target_shape",
    # Attributes, ranks and types that it lacks.
    r"(Quantize|Dequantize)Linear .* is not supported yet",
    r"Unsupported output datatype attribute for operation",
    r"(scale|zero_point) param datatype should be one of",
    r"Unsupported input datatype for operation",
    r"only support float32 and float16 for now",
    r"Scatter is deprecated in ONNX 11",
    r"Only .* reductions are supported",
    r"Unsupported PRelu slope shape",
    r"unknown dtype `object`",
    r"Cannot convert type (u?int[24]|float4_e2m1fn) to (OpenCL|Metal) type",
    r"not supported for (isnan op|finiteness ops)",
    r"Types .* are supported only, but",
    r"is not currently supported",
    r"Only resize1d/resize2d/resize3d are supported",
    r"Unsupported coordinate_transformation_mode: half_pixel_symmetric",
    r"Currently only 1D/2D/3D/ pooling is supported",
    r"currently only supports ",
    r"LRN only supports 3D or 4D input",
    r"TopK sorted must be 1 for Relax frontend",
    r"Empty optional graph outputs are not supported",
    r"Model IR version \d+ not supported",
    r"Legalization (for|of) .* is not supported yet",
)
tvm_ffi.register_error(DeviceCrashed)  # so that it keeps its class on its way through the VM
_REFUSAL = re.compile("|".join(REFUSALS))


def is_refusal(error: Exception) -> bool:
    # tvm.error.OpNotImplemented is a NotImplementedError.
    return isinstance(error, NotImplementedError) or bool(_REFUSAL.search(str(error)))


def raise_unless_from_tvm(error: Exception, doing: str) -> None:
    """For a step of ours that has a way out when TVM declines it. Our own bugs may not take it."""
    if InternalError.LEAD in str(error):
        raise error
    below = files_below_ours(error)[1:]
    packages = [Path(package.__file__ or "").parent for package in (tvm, tvm_ffi)]
    if not any(f.suffix != ".py" or any(map(f.is_relative_to, packages)) for f in below):
        raise InternalError(f"{error!r} while {doing}") from error


def report_overrun(message: str) -> NoReturn:
    """Without our guard the process would die, now or later. Beyond the guard it still may."""
    raise DeviceCrashed(message)


@contextlib.contextmanager
def recognising_refusals() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        _, lead, ours = str(error).partition(InternalError.LEAD)
        if lead:  # on its way through TVM's C++, an exception loses its class
            raise InternalError(ours) from error
        if is_refusal(error):
            raise Unsupported(str(error).strip() or "TVM has not implemented this.") from error
        raise
