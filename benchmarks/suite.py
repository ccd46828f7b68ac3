"""The packaged test of each operator."""

import functools
import runpy
from pathlib import Path
from typing import NamedTuple

from autoscan import OperatorTest

ROOT = Path(__file__).parents[1]


class Test(NamedTuple):
    id: str  # for pytest
    test_class: type


@functools.cache
def operator_tests():
    tests = {}
    for file in sorted((ROOT / "op_tests").glob("test_*.py")):
        for name, value in runpy.run_path(str(file), run_name=file.stem).items():
            if isinstance(value, type) and value.__bases__ == (OperatorTest,) and value.operator:
                tests[value.operator] = Test(f"op_tests/{file.name}::{name}", value)
    return tests
