"""What goes into and comes out of a program."""

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
# A tensor, an ONNX sequence, or an empty ONNX optional. A backend's sequence may hold dicts.
Value: TypeAlias = Array | list[Array] | None
Feeds: TypeAlias = dict[str, Value]

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)


def is_float(dtype: np.dtype[Any]) -> bool:
    """Unlike `dtype.kind`, this knows bfloat16 and the 8-bit floats."""
    return dtype.kind == "f" or (dtype.kind == "V" and "float" in dtype.name)


def tensors_in(value: Value) -> list[Array]:
    if value is None:
        return []
    return list(map(as_tensor, value)) if isinstance(value, list) else [value]


def as_tensor(item: Array | dict[Any, float]) -> Array:
    """A ZipMap's sequence holds maps. The tensor of one holds its values, by ascending key."""
    if isinstance(item, dict):
        return np.array([item[key] for key in sorted(item)], np.float32)
    return item
