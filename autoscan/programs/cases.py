"""A named program with fixed shapes, for a case table."""

import numbers
import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from fnmatch import fnmatchcase
from typing import Any, Self

import numpy as np

from autoscan.errors import UsageError
from autoscan.places import Place
from autoscan.programs.config import OpConfig, ProgramConfig, TensorConfig
from autoscan.programs.data import Values


@dataclass(frozen=True)
class FixedCase:
    """A named program, for a `CaseTableTest` or for `pinned_programs`."""

    name: str
    program: ProgramConfig
    _: KW_ONLY
    # True frees the dimensions that can vary. A dict gives a size to each name in the shapes.
    dynamic: bool | Mapping[str, int] = False
    # A tile, and the tile within it, for each loop of the heaviest kernel.
    tiles: Sequence[Sequence[int]] = ()
    # Targets, variants or globs over ids. They narrow the test's places.
    places: str | Sequence[str] = ()
    note: str = ""  # shown with the result

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not re.fullmatch(r"[\w.+-]+", self.name, re.ASCII):
            raise UsageError(f"A case's name has letters, digits and _.+- only: {self.name!r}.")
        if not isinstance(self.program, ProgramConfig):
            raise UsageError(f"The case {self.name} needs a ProgramConfig.")
        pairs = isinstance(self.tiles, Sequence) and all(
            isinstance(pair, Sequence) and len(pair) == 2 and all(map(_is_size, pair))
            for pair in self.tiles
        )
        if not pairs:
            raise UsageError(f"The tiles of {self.name} must be pairs of whole numbers above 0.")
        if isinstance(self.dynamic, Mapping):
            shapes = (tensor.shape or () for tensor in self.program.inputs.values())
            names = {size for shape in shapes for size in shape if isinstance(size, str)}
            if names != self.dynamic.keys() or not all(map(_is_size, self.dynamic.values())):
                raise UsageError(
                    f"dynamic of {self.name} must give a size above 0 to each of {sorted(names)}."
                )

    @classmethod
    def of_operator(
        cls,
        name: str,
        op: str,
        *operands: Any,
        attrs: Mapping[str, Any] | None = None,
        dtype: Any = None,
        values: Values | None = None,
        **options: Any,
    ) -> Self:
        """An operand is an input's shape or TensorConfig, a constant's array, or None."""
        names = ["" if given is None else f"x{index}" for index, given in enumerate(operands)]
        inputs, weights = {}, {}
        for tensor, given in zip(names, operands, strict=True):
            if isinstance(given, np.ndarray):
                weights[tensor] = TensorConfig(data=given)
            elif isinstance(given, TensorConfig):
                inputs[tensor] = given
            elif given is not None:
                inputs[tensor] = TensorConfig(given, dtype, values=values or Values())
        node = OpConfig(op, names, ["y"], dict(attrs or {}))
        return cls(name, ProgramConfig([node], weights, inputs, ["y"]), **options)

    def runs_on(self, place: Place) -> bool:
        patterns = [self.places] if isinstance(self.places, str) else self.places
        names = (place.id, place.table, place.target.value)
        return not patterns or any(fnmatchcase(n, str(p).lower()) for p in patterns for n in names)


def _is_size(value: object) -> bool:
    return isinstance(value, numbers.Integral) and int(value) > 0
