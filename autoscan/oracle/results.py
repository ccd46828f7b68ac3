"""What the oracle tells the engine."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, TypeAlias

from autoscan.oracle.budget import Limits
from autoscan.oracle.estimate import Law, Possible
from autoscan.oracle.inference import Inferred
from autoscan.values import Array, Value, tensors_in

# "special" is a wrong value where the expected one is NaN, infinite or a signed zero.
Symptom: TypeAlias = Literal["count", "dtype", "shape", "value", "special"]


@dataclass(frozen=True)
class Tolerance:
    """A test's own bound, `atol + rtol * |expected|`, in place of the derived one."""

    atol: float = 0.0
    rtol: float = 0.0


@dataclass(frozen=True)
class Expected:
    """One tensor that a backend must give."""

    value: Array
    bound: Array  # absolute, per element
    mask: Array  # set where the value is open
    signed_zeros: bool = False
    quantised: bool = False  # the bound counts quantisation steps
    step: Array | None = None  # the size of such a step in a dequantised tensor
    scattered: bool = False  # the errors are independent, so that their total is bounded too
    law: Law | None = None  # judges a random tensor
    possible: Possible | None = None  # judges the masked elements
    max_gain: float | None = None  # how far the errors may scale it as a whole
    origin: str = ""  # where its NaN or its mask comes from
    keys: tuple[int | str, ...] | None = None  # ascending, if it stands for a map


@dataclass(frozen=True)
class Expectation:
    """What a model must give for one set of inputs."""

    names: list[str]
    # One entry per output; none at all if the reference has no result.
    expected: list[Expected | list[Expected] | None] = field(default_factory=list)
    disputed: str | None = None  # why no trustworthy result exists
    undefined: bool = False  # don't run it: the spec leaves the run undefined, or it is too large
    exceeded: Limits | None = None  # the limits under which it was too large
    from_spec: bool = False  # our own corrections gave every value
    convention: str | None = None  # what it takes from custom, because no text settles it
    sizes_are_open: bool = False  # rounding decides one, whatever shape inference says
    objection: str | None = None  # what shape inference has against a correction
    infer: Callable[[], list[Inferred]] = list  # asks shape inference about the outputs
    # Gives the same with slower bounds, which may be up to `reach` times as wide.
    look_again: Callable[[], "Expectation"] | None = None
    reach: float = 0.0
    blames_nan: bool = False  # it has no result, but met nothing that would explain NaN

    @cached_property
    def at_second_look(self) -> "Expectation":
        closer = self.look_again().expected if self.look_again else []
        return replace(self, expected=closer or self.expected, look_again=None)

    @property
    def outputs(self) -> list[Value]:
        return self._column("value")

    @property
    def bounds(self) -> list[Value]:
        return self._column("bound")

    @property
    def masks(self) -> list[Value]:
        return self._column("mask")

    @property
    def nbytes(self) -> int:
        values = (*self.outputs, *self.bounds, *self.masks)
        # A bound or mask that is the same everywhere is a view of one element.
        return sum(t.nbytes for value in values for t in tensors_in(value) if any(t.strides))

    def _column(self, name: str) -> list[Value]:
        return [
            [getattr(item, name) for item in entry]
            if isinstance(entry, list)
            else getattr(entry, name, None)
            for entry in self.expected
        ]


@dataclass(frozen=True)
class Difference:
    """The first output that is wrong."""

    output: str
    symptom: Symptom
    # One or two lines: the first wrong element with its expected value and bound, or both shapes.
    message: str
    wrong: Array | None = None  # a boolean mask, for the symptoms "value" and "special"
    # Below 1 if the errors are too large only together: `wrong` then marks those over this share
    # of their bound.
    bound_share: float = 1.0


def share_compared(compared: int, masked: int) -> str:
    """Rounded down, so that only all is 100%."""
    if not masked:
        return "100%" if compared else "-"
    return f"{1000 * compared // (compared + masked) / 10:g}% ({masked:,} masked)"


@dataclass(frozen=True)
class Comparison:
    verdict: Literal["match", "mismatch", "disputed"]
    difference: Difference | None = None
    reason: str = ""  # why it is disputed
    compared: int = 0  # elements
    masked: int = 0
    worst_error: float = 0.0  # absolute
    worst_share: float = 0.0  # of the bound
    allowed: tuple[str, ...] = ()  # the values of `allow` that had to widen the bounds
    differences: tuple[Difference, ...] = ()  # one for each tensor with wrong elements

    @property
    def share(self) -> str:
        return share_compared(self.compared, self.masked)

    @property
    def agrees(self) -> bool:
        """Nothing is wrong in what was compared, though that may be too little for a match."""
        return self.verdict == "match" or (self.compared > 0 and self.difference is None)
