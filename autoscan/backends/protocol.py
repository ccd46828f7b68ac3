"""What the engine asks of a backend. All of it runs inside a worker process."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol

import onnx

from autoscan.places import Place, Table, TargetType
from autoscan.values import Feeds, Value

# With `report_ops` and `passes`, Evidence.facts has under this key the "onnx_ops" and "native_ops"
# of the same build without those passes.
CONTROL = "without_passes"
# If a worker dies, each line of its output that starts so is added to the message.
LAST_WORDS = "autoscan: "


class Unsupported(Exception):
    """The backend said, in its own recognisable way, that it lacks an operator, type or layout."""


class CompiledOnly(Exception):
    """Raised by `run`: code was generated for a device that is not here."""


class DeviceCrashed(Exception):
    """A process that the backend drives has died. The engine starts a new worker."""


@dataclass(frozen=True)
class BuildOptions:
    # False gives the runtime's plainest execution, for its use as a second reference.
    optimize: bool = True
    # Graph passes that must run, and passes to leave out: the backend's names, or pass objects.
    passes: tuple[Any, ...] = ()
    without_passes: tuple[Any, ...] = ()
    # Fill in Evidence.onnx_ops and native_ops, also where that costs time.
    report_ops: bool = False
    # Fill in Evidence.fired, also where that costs time.
    report_fired: bool = False
    # One pair of tile sizes for each loop of the program's heaviest kernel.
    tiles: tuple[tuple[int, int], ...] = ()
    # Where a worker finds a KernelTest's kernel. It is hashable, and its repr identifies it.
    kernel: Any = None


@dataclass(frozen=True)
class Evidence:
    """What really ran. The axes are "precision", "layout", "threads" and "variant"."""

    # For each axis that did not take effect, what happened instead.
    fallback: Mapping[str, str] = field(default_factory=dict)
    # Axes with nothing to act on: no loop to share out, no tensor of that rank.
    not_applicable: tuple[str, ...] = ()
    # Observations that JSON can hold, such as kernels, dtypes, layout and threads.
    facts: Mapping[str, Any] = field(default_factory=dict)
    # The operators left after optimisation, by ONNX's names and the backend's own, if it can tell.
    onnx_ops: tuple[str, ...] | None = None
    native_ops: tuple[str, ...] | None = None
    # An optimiser's model, serialised. The engine runs that, and ignores the run's outputs.
    rewritten: bytes | None = None
    # The passes and schedule rules that changed the program, of `Backend.passes_and_rules`.
    fired: tuple[str, ...] = ()
    # How the run was made, to be shown below a wrong result.
    remark: str = ""


@dataclass(frozen=True)
class Run:
    outputs: Sequence[Value]
    evidence: Evidence = field(default_factory=Evidence)
    overwritten: tuple[str, ...] = ()  # inputs that the run changed; the worker fills this in


@dataclass(frozen=True)
class PlainCall:
    """Python that calls the backend without autoscan, for a failure's repro.py.

    It may use `np`, `onnx`, `model`, and `inputs` (by name, in the graph's order).
    """

    where: str  # completes "It fails ...", if there is something to say
    imports: str
    build: str
    run: str | None  # it leaves the list `outputs`; None for a call that only builds
    is_bare: bool = False  # it has no optional pass, and nothing of the place but its types
    needs: str = ""  # completes "It needs ...", for a failure that no plainer call shows
    starts_a_tool: bool = False  # which would outlive a script that gives up on a hang


class Executable(Protocol):
    def run(self, inputs: Feeds, threads: int) -> Run:
        """Inputs and outputs are logical (NCHW) tensors, the outputs in the graph's order."""


class Backend(ABC):
    """One instance serves one table of places.toml, for as long as its worker lives."""

    # What known issues call it; by default, the table's name.
    name = ""
    # True if the thread count is fixed once the runtime starts: each count gets its own worker.
    fixed_threads: ClassVar[bool] = False
    # True if `compile` runs `BuildOptions.passes`, and refuses a name that it does not have.
    checks_passes: ClassVar[bool] = False
    # The target on which it runs most plainly, if it has several.
    home: ClassVar[TargetType | None] = None
    # Completes "It needs ...", for a failure that only `repro_source` shows.
    own_steps = ""
    # What pip calls it, for `autoscan bisect`; then those of its needs that go with a release.
    distributions: tuple[str, ...] = ()
    # True if a test's pass objects cannot be pickled, and must be called in the test's process.
    calls_passes_remotely: ClassVar[bool] = False
    # How many small programs `compile_batch` should get at once. With 1 it is never called.
    batch_size: ClassVar[int] = 1

    def __init__(self, table: Table) -> None:
        self.table = table

    @classmethod  # noqa: B027
    def preload(cls) -> None:
        """Slow imports. Workers are forked afterwards, so this must start no thread."""

    def library(self) -> str:
        """The module under test. A run says where it was imported from."""
        return type(self).__module__

    def version(self) -> str:
        return "0"

    def why_unavailable(self, place: Place) -> str | None:
        """None if the place can run; else what is missing, and how to get it."""
        return None

    def is_emulated(self) -> bool:
        """True if its run times say nothing about the real device."""
        return False

    def newest_versions(self) -> tuple[int, int] | None:
        """The highest IR version and default-domain opset that this release loads."""
        return None

    def passes_and_rules(self) -> Sequence[str]:
        """All that `Evidence.fired` could name, so that a run can list those that never fired."""
        return ()

    @abstractmethod
    def compile(self, model: onnx.ModelProto, place: Place, options: BuildOptions) -> Executable:
        """Build for the place's precision and layout; the result serves every thread count.

        The model's tensors already have the place's precision. Its dimensions may be symbolic.
        """

    def compile_batch(
        self, programs: Sequence[tuple[onnx.ModelProto, Place, BuildOptions]]
    ) -> Sequence[Executable | None]:
        """Build them with shared code generation. The places are all of this table.

        None leaves a program to `compile`. So does any failure of a program that was built here.
        """
        return [None] * len(programs)

    def screen(self, model: onnx.ModelProto, place: Place) -> None:  # noqa: B027
        """The first steps of `compile`, if they are far cheaper than the rest.

        A campaign tries many more programs here, and checks those for which it raises. So it
        may also raise on an early sign of a wrong result.
        """

    def optional_passes(self, options: BuildOptions) -> Sequence[Any]:
        """The passes of such a build that can be left out, those in `options.passes` first."""
        return options.passes

    def require_operators(self, names: Sequence[str]) -> None:  # noqa: B027
        """Raise UsageError for a name, or a glob, that `Evidence.native_ops` could never hold."""

    def repro_source(self, place: Place, options: BuildOptions) -> str | PlainCall | None:
        """Exactly as `compile` and `run` call it, for a failure that no plain call shows.

        Text is Python that defines `run(model, inputs) -> outputs` without importing autoscan.
        """
        return None

    def plain_calls(
        self, model: onnx.ModelProto, place: Place, options: BuildOptions
    ) -> Sequence[PlainCall]:
        """As its users call it, the plainest first. The first that fails alike is the repro.py."""
        return ()

    def generated_kernels(
        self, model: onnx.ModelProto, place: Place, options: BuildOptions | None
    ) -> Mapping[str, str] | None:
        """Their source by name, if it generates code. Without `options`, those of a bare call."""
        return None
