"""What one item leaves for the next and for later runs: its choice of programs, and their results.

Only the reference's results are kept. What a backend gave, and any verdict, never is.
"""

import contextlib
import functools
import io
import pickle
import sys
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar, cast

import hypothesis
import ml_dtypes
import numpy as np
import onnx

from autoscan.backends import cache
from autoscan.findings.checks import Case
from autoscan.generate.drawing import ChoiceSequence
from autoscan.generate.novelty import Chosen, Sample, chosen_again, chosen_programs
from autoscan.oracle import Expectation
from autoscan.programs.custom import may_have_custom
from autoscan.programs.models import digest_of_data
from autoscan.values import Feeds

T = TypeVar("T")
_PACKAGE = Path(__file__).parents[1]
_WORTH_STORING_SECONDS = 0.0006  # about what it costs to write an entry and to read it once
# A program's data seed, its choices, and a fingerprint of what they gave.
_Record = tuple[int, ChoiceSequence, str]


def remembered(what: str, compute: Callable[[], T]) -> T:
    """`what` names all that the result depends on, besides autoscan and its libraries."""
    key = cache.key_of(_our_code(), what)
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


def remembered_of(case: Case, data_sets: Sequence[Feeds], what: str, compute: Callable[[], T]) -> T:
    """Something that the reference says of this program and data."""
    if may_have_custom(case.model):  # its reference may have changed
        return compute()
    parts = [what, repr(case.reference.limits), case.digest, *map(digest_of_data, data_sets)]
    return remembered(" ".join(parts), compute)


def expectations_of(case: Case, data_sets: Sequence[Feeds]) -> list[Expectation]:
    expectations = remembered_of(
        case,
        data_sets,
        "results",
        lambda: [replace(case.expect(inputs), infer=list) for inputs in data_sets],
    )
    return [
        replace(expectation, infer=case.reference.inference(inputs))
        for expectation, inputs in zip(expectations, data_sets, strict=True)
    ]


def recalled_programs(sample: Sample, seed: int, occasion: str) -> Generator[Chosen, None, None]:
    """As `chosen_programs`, but those chosen before on this `occasion` need no rivals drawn.

    Closing it stores the choice.
    """
    key = cache.key_of(_our_code(), f"choice {occasion} {seed}")
    stored: list[_Record] = pickle.loads(entry) if (entry := cache.SCANS.read(key)) else []
    recalled = 0
    for chosen in _as_before(sample, stored):
        recalled += 1
        yield chosen
    records: list[_Record] = []
    try:
        for chosen in chosen_programs(sample, seed, persistent=True):
            records.append((chosen.instance.seed, chosen.choices, _fingerprint(chosen)))
            if len(records) > recalled:
                yield chosen
    finally:
        cache.SCANS.write(key, pickle.dumps(records))


def users_code() -> str:
    """Changes with any loaded module that is not installed, since a test may draw from each."""
    elsewhere = (f"{_PACKAGE}/", f"{sys.prefix}/lib", f"{sys.base_prefix}/lib")
    names = (getattr(m, "__dict__", {}).get("__file__") for m in list(sys.modules.values()))
    files = (Path(n) for n in names if isinstance(n, str) and not n.startswith(elsewhere))
    return cache.identity_of(filter(Path.is_file, files))


@functools.cache
def _our_code() -> str:
    versions = (module.__version__ for module in (hypothesis, ml_dtypes, np, onnx))
    return cache.key_of(cache.identity_of(_PACKAGE.rglob("*.py")), sys.version, *versions)


def _as_before(sample: Sample, records: list[_Record]) -> Iterator[Chosen]:
    """They end where the test draws otherwise, as it may from a file or a variable."""
    for data_seed, choices, fingerprint in records:
        chosen = chosen_again(sample, data_seed, choices)
        if chosen is None or _fingerprint(chosen) != fingerprint:
            return
        yield chosen


def _fingerprint(chosen: Chosen) -> str:
    ranges = [(node.value, node.constraints) for node in chosen.nodes]
    return cache.key_of(repr((ranges, sorted(chosen.labels))))[:16]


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
