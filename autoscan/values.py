"""What goes into and comes out of a program."""

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
# A tensor, an ONNX sequence, or an empty ONNX optional.
Value: TypeAlias = Array | list[Array] | None
Feeds: TypeAlias = dict[str, Value]

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)


def is_float(dtype: np.dtype[Any]) -> bool:
    """Unlike `dtype.kind`, this knows bfloat16 and the 8-bit floats."""
    return dtype.kind == "f" or (dtype.kind == "V" and "float" in dtype.name)


def tensors_in(value: Value) -> list[Array]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]
