"""A piece of TVM's low-level IR, as a test describes it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Ir:
    """`source` is an expression in Python's syntax, a kernel in TVMScript, or a TVM object."""

    source: Any
    # The least and the greatest value of variables, by name. Others may have any value.
    ranges: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    # For the test's `transform`, such as the loop to split.
    arguments: Mapping[str, Any] = field(default_factory=dict)

    def given(self, **arguments: Any) -> "Ir":
        return Ir(self.source, self.ranges, {**self.arguments, **arguments})


@dataclass(frozen=True)
class Discrepancy:
    """How a transformed piece differs from what was expected, in lines for the user."""

    text: str
    # The schedule declined the transformation.
    refused: bool = False
