"""The operators of ai.onnx.ml that prepare features, where `onnx.reference` leaves the text."""

from typing import Any

import numpy as np

from autoscan.oracle.corrections import Undefined, correction, left_open
from autoscan.oracle.errors import ReferenceFailure
from autoscan.oracle.precision import is_text, real
from autoscan.values import Array

_KINDS = {"floats": np.float64, "int64s": np.int64, "strings": object, "tensor": None}


@correction("ai.onnx.ml.Normalizer")
def normalizer(x: Array, *, norm: str) -> Array:
    """onnx.reference divides by the largest absolute value, where the text has the largest."""
    x = real(x)
    if norm == "MAX":
        divisor = x.max(-1, keepdims=True, initial=-np.inf)
    elif norm in ("L1", "L2"):
        divisor = np.linalg.norm(x, int(norm[1]), -1, keepdims=True)
    else:
        raise ReferenceFailure(f"Normalizer has no norm {norm!r}")
    return np.where(divisor == 0, x, x / divisor)


@left_open("ai.onnx.ml.Normalizer")
def maximum_of_nan(x: Array, *, norm: str) -> Any:
    return np.isnan(real(x)).any(-1, keepdims=True) if norm == "MAX" else None


@correction("ai.onnx.ml.Scaler")
def scaler(x: Array, *, offset: Any, scale: Any) -> Array:
    """onnx.reference cuts the result off to the type of an integer input."""
    return (real(x) - np.array(offset or 0.0)) * np.array(scale or 1.0)


@correction("ai.onnx.ml.Imputer")
def imputer(x: Array, *, attributes: dict[str, Any]) -> Any:
    """onnx.reference takes only matrices."""
    kind = "float" if x.dtype.kind == "f" else "int64"
    values, old = attributes.get(f"imputed_value_{kind}s"), attributes[f"replaced_value_{kind}"]
    if not values:
        return NotImplemented
    return np.where(np.isnan(x) if np.isnan(old) else x == old, np.array(values, x.dtype), x)


@correction("ai.onnx.ml.FeatureVectorizer")
def feature_vectorizer(*inputs: Array, inputdimensions: Any) -> Any:
    """A vector is one row. onnx.reference makes a column of it."""
    rows = [np.atleast_2d(x) for x in inputs]
    if inputdimensions and [x.shape[1] for x in rows] != inputdimensions:
        return NotImplemented
    return np.concatenate(rows, 1)


@correction("ai.onnx.ml.OneHotEncoder")
def one_hot_encoder(x: Array, *, cats_int64s: Any, cats_strings: Any, zeros: int) -> Array:
    """onnx.reference looks a fraction up without casting it."""
    if is_text(x.dtype):
        is_hot = x[..., None] == np.array(cats_strings or [], object)
    elif np.isfinite(x).all():
        is_hot = x.astype(np.int64)[..., None] == np.array(cats_int64s or [], np.int64)
    else:
        raise Undefined("a category cannot be cast to int64")
    if not zeros and not is_hot.any(-1).all():
        raise Undefined("a category is not in the list")
    return real(is_hot)


def _looked_up(x: Array, keys: Any, values: Array, default: Any) -> Array:
    def key(item: Any) -> Any:
        return None if item != item else item  # any NaN finds any other

    if len(keys) != len(values):
        raise ReferenceFailure(f"{len(keys)} keys are mapped to {len(values)} values")
    table = dict(zip(map(key, np.asarray(keys, object).tolist()), values.tolist(), strict=True))
    found = [table.get(key(item), default) for item in x.reshape(-1).tolist()]
    return np.array(found, values.dtype).reshape(x.shape)


@correction("ai.onnx.ml.LabelEncoder", since=2)
def label_encoder(x: Array, *, attributes: dict[str, Any]) -> Any:
    """onnx.reference never finds a NaN."""
    keys = next((attributes[f"keys_{k}"] for k in _KINDS if f"keys_{k}" in attributes), None)
    kind = next((kind for kind in _KINDS if f"values_{kind}" in attributes), None)
    if keys is None or kind is None:
        return NotImplemented
    values = np.asarray(attributes[f"values_{kind}"], _KINDS[kind])
    own = "string" if is_text(values.dtype) else "float" if values.dtype.kind == "f" else "int64"
    default = attributes.get("default_tensor", attributes[f"default_{own}"])
    return _looked_up(x, keys, values, np.asarray(default).item())


@correction("ai.onnx.ml.CategoryMapper")
def category_mapper(
    x: Array, *, cats_int64s: Any, cats_strings: Any, default_int64: int, default_string: str
) -> Array:
    numbers, texts = np.array(cats_int64s or [], np.int64), np.array(cats_strings or [], object)
    if is_text(x.dtype):
        return _looked_up(x, texts, numbers, default_int64)
    return _looked_up(x, numbers, texts, default_string)


@correction("ai.onnx.ml.ZipMap")
def zip_map(x: Array, *, classlabels_int64s: Any, classlabels_strings: Any) -> list[Array]:
    """Each map is a tensor of its values, by ascending key."""
    keys = classlabels_strings or classlabels_int64s or []
    if x.ndim not in (1, 2) or x.shape[-1] != len(keys):
        raise ReferenceFailure(f"ZipMap has {len(keys)} keys for the shape {list(x.shape)}")
    if len(set(keys)) < len(keys):
        raise Undefined("a key is repeated")
    return list(np.atleast_2d(x)[:, sorted(range(len(keys)), key=keys.__getitem__)])
