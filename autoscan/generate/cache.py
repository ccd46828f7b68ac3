"""What one item leaves for the next and for later runs: features, sizes and large results.

Only the reference's results are kept. What a backend gave, and any verdict, never is.
"""

import contextlib
import functools
import io
import pickle
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar, cast

import hypothesis
import ml_dtypes
import numpy as np
import onnx

from autoscan.backends import cache
from autoscan.oracle import Expectation
from autoscan.programs.custom import may_have_custom
from autoscan.programs.models import digest_of_data
from autoscan.records.checks import Case
from autoscan.values import Feeds, tensors_in

T = TypeVar("T")
_PACKAGE = Path(__file__).parents[1]
_WORTH_STORING_SECONDS = 0.0006  # about what it costs to write an entry and to read it once
# Bytes of model and inputs. Smaller results are quick to compute, and larger ones have no room.
_SMALLEST_STORED, _LARGEST_STORED = 16 << 10, 4 << 20


def remembered(what: str, compute: Callable[[], T]) -> T:
    """`what` names all that the result depends on, besides autoscan and its libraries."""
    key = cache.key_of(our_code(), what)
    if entry := cache.SCANS.read(key):
        return cast(T, pickle.loads(entry))
    started = time.perf_counter()
    result = compute()
    if time.perf_counter() - started < _WORTH_STORING_SECONDS:
        return result
    stream = io.BytesIO()
    # Such as the law of a random result, which is a local function.
    with contextlib.suppress(pickle.PicklingError, AttributeError):
        _CompactPickler(stream, protocol=5).dump(result)
        cache.SCANS.write(key, stream.getvalue())
    return result


def expectation_of(case: Case, inputs: Feeds) -> Expectation:
    """That of a large program is stored, since each of its places needs it."""
    size = case.nbytes + sum(t.nbytes for v in inputs.values() for t in tensors_in(v))
    is_stored = _SMALLEST_STORED <= size <= _LARGEST_STORED and not case.stored
    if not is_stored or may_have_custom(case.model):  # whose reference may have changed
        return case.expect(inputs)
    what = f"result {case.reference.limits} {case.digest} {digest_of_data(inputs)}"
    expectation = remembered(what, lambda: replace(case.expect(inputs), infer=list))
    return replace(expectation, infer=case.reference.inference(inputs))


def users_code() -> str:
    """Changes with any loaded module that is not installed, since a test may draw from each."""
    elsewhere = (f"{_PACKAGE}/", f"{sys.prefix}/lib", f"{sys.base_prefix}/lib")
    names = (getattr(m, "__dict__", {}).get("__file__") for m in list(sys.modules.values()))
    files = (Path(n) for n in names if isinstance(n, str) and not n.startswith(elsewhere))
    return cache.identity_of(filter(Path.is_file, files))


@functools.cache
def our_code() -> str:
    versions = (module.__version__ for module in (hypothesis, ml_dtypes, np, onnx))
    return cache.key_of(cache.identity_of(_PACKAGE.rglob("*.py")), sys.version, *versions)


class _CompactPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """A bound or mask that is the same everywhere stays a view of one element."""
        if type(value) is np.ndarray and value.size > 1 and not any(value.strides):
            return np.ndarray, (
                value.shape,
                value.dtype,
                value.flat[:1].tobytes(),
                0,
                value.strides,
            )
        return NotImplemented
