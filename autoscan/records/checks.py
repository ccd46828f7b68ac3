"""A check: one program, with one set of input data, on one place."""

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import onnx

from autoscan.backends.protocol import BuildOptions, Evidence
from autoscan.oracle import Comparison, Expectation, Reference, Tolerance
from autoscan.oracle.stored import DEFAULT_TOLERANCE, stored_expectation, tolerance_for
from autoscan.places import Place
from autoscan.programs.models import digest_of
from autoscan.values import Feeds, Value


class Verdict(enum.StrEnum):
    MATCH = "match"
    MISMATCH = "mismatch"
    ERROR = "error"
    CRASH = "crash"
    TIMEOUT = "timeout"
    KNOWN = "known"
    PREEXISTING = "preexisting"
    UNDECIDED = "undecided"
    UNSUPPORTED = "unsupported"
    FALLBACK = "fallback"
    COMPILED = "compiled"
    INVALID = "invalid"
    DISPUTED = "disputed"


FAILURES = frozenset({Verdict.MISMATCH, Verdict.ERROR, Verdict.CRASH, Verdict.TIMEOUT})
GAPS = frozenset({Verdict.UNSUPPORTED, Verdict.FALLBACK})
UNCLAIMED = "outside the device's claims"  # begins the message of a program that was not sent
# The oracle's symptoms; "ops": the optimised graph lacks the expected operators; and "inputs": the
# run overwrote them.
SYMPTOMS = ("count", "dtype", "shape", "value", "special", "ops", "inputs")


@dataclass(frozen=True)
class ExpectedOps:
    """The operators that must remain after optimisation."""

    names: tuple[str, ...]
    native: bool = False  # the backend's own names, not ONNX's
    exact: bool = False  # and no others
    due_to_passes: bool = False  # the same must not come out without the case's passes


class EarlierRun(NamedTuple):
    model: onnx.ModelProto | None  # None for the very build that is checked
    inputs: Feeds


@dataclass(frozen=True, eq=False)
class Case:
    """A model, and how to build and judge it."""

    model: onnx.ModelProto
    options: BuildOptions = field(default_factory=BuildOptions)
    tolerance: Tolerance | None = None
    expected_ops: ExpectedOps | None = None
    # A test's own known issues: the note of the one that describes this check, if any.
    excuse: Callable[["Check"], str | None] | None = None
    # The results that came with the model, for its one set of inputs. They replace the reference's.
    stored: Expectation | None = None
    # Runs to make first, in a new process: a failure needs the state that they leave.
    earlier: tuple[EarlierRun, ...] = ()
    _last: list[tuple[Feeds, Expectation]] = field(default_factory=list, init=False, repr=False)

    @cached_property
    def reference(self) -> Reference:
        return Reference(self.model)

    @cached_property
    def digest(self) -> str:
        return digest_of(self.model)

    @cached_property
    def nbytes(self) -> int:
        """Of the model. Protobuf serialises it to tell, which takes seconds for a large one."""
        return self.model.ByteSize()

    @property
    def build_options(self) -> BuildOptions:
        return replace(self.options, report_ops=True) if self.expected_ops else self.options

    def expect(self, inputs: Feeds) -> Expectation:
        """The last answer is kept, since one set of inputs goes to several places in turn."""
        if self.stored:
            return self.stored
        is_kept = self._last and self._last[0][0] is inputs
        if not is_kept or self._last[0][1].exceeded not in (None, self.reference.limits):
            self._last[:] = [(inputs, self.reference.expect(inputs))]
        return self._last[0][1]

    def held_to(self, outputs: Sequence[Value], tolerance: Tolerance = DEFAULT_TOLERANCE) -> "Case":
        """With these as its expected results."""
        stored = stored_expectation([output.name for output in self.model.graph.output], outputs)
        return replace(self, stored=stored, tolerance=tolerance_for(outputs, tolerance))

    def rebuilt(self, options: BuildOptions) -> "Case":
        """The same model and expected results, built another way and judged on values alone."""
        other = Case(self.model, options, self.tolerance, stored=self.stored)
        shared = ("reference", "digest", "nbytes", "_last")
        vars(other).update({name: getattr(self, name) for name in shared})
        return other


@dataclass(frozen=True, eq=False)
class Check:
    case: Case
    place: Place
    inputs: Feeds
    verdict: Verdict
    message: str = ""
    symptom: str | None = None
    detail: str = ""  # a traceback, or a dead process's last output
    built: bool = True  # False if it ended while compiling, so that other data changes nothing
    lost_coverage: bool = False  # unsupported or fallback, and not among the backend's gaps
    known: tuple[str, ...] = ()  # the issues that explain it
    expectation: Expectation | None = None
    outputs: list[Value] | None = None
    comparison: Comparison | None = None
    evidence: Evidence | None = None
    varies: str = ""  # how, if other runs on the same inputs were right
    history: tuple[EarlierRun, ...] = ()  # what its worker ran before a failure
    base: "Check | None" = None  # the same check on the base build, if it was made
    compile_seconds: float = 0.0
    run_seconds: float = 0.0

    @property
    def agrees(self) -> bool:
        """A match, or a result that is right as far as it goes, such as NaN where NaN is due."""
        if self.verdict is Verdict.DISPUTED and self.comparison:
            return self.comparison.agrees
        return self.verdict is Verdict.MATCH

    @property
    def rewritten(self) -> onnx.ModelProto | None:
        """What an optimiser made of the model."""
        serialised = self.evidence.rewritten if self.evidence else None
        return None if serialised is None else onnx.ModelProto.FromString(serialised)

    @property
    def failed(self) -> bool:
        return self.verdict in FAILURES or self.lost_coverage
