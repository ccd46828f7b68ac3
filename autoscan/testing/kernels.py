"""KernelTest: a test of one hand-written kernel."""

import ast
import contextlib
import inspect
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from autoscan.errors import UsageError
from autoscan.kernels.backend import KernelRequest, Origin, form_of
from autoscan.kernels.binding import Binding
from autoscan.kernels.kinds import Kernel, TirKernel
from autoscan.kernels.programs import ModelPrograms, OperatorPrograms
from autoscan.kernels.sizes import sweep
from autoscan.ops import spec_of
from autoscan.places import Config, Place
from autoscan.programs.config import ProgramConfig
from autoscan.records.checks import Case
from autoscan.runners.scan import ScanDefinition
from autoscan.testing.base import AutoScanTest, Item, reproduce_text
from autoscan.testing.models import proto_of

# Times the ten programs of the standard profile, this is the whole sweep of sizes.
_FACTOR = 200
# Where each program is compiled, or is simulated, it is the sizes beside the powers of two.
_FACTOR_IF_SLOW = 12
_OCLGRIND = "opencl.oclgrind"


class KernelTest(AutoScanTest):
    """Set `kernel`, and either set `operator` or define `sample_program_configs`.

    A kernel in C or OpenCL also needs `launch(self, kernel, *operands, *results, **attributes)`.
    """

    operator: ClassVar[str] = ""
    kernel: Any = None
    # False keeps NaN, infinities and -0 out of its data.
    special_values: ClassVar[bool] = True

    _served: Place | None = None

    def sample_program_configs(self, draw: Any) -> ProgramConfig:
        """By default, the programs of `operator` that `launch` takes."""
        if self.is_model_test():
            prepare: Callable[..., Any] = self.prepare_input_data
            given = prepare(draw) if inspect.signature(prepare).parameters else prepare()
            return self._model_programs(draw, given)
        return self._operator_programs(draw)

    @property
    def place(self) -> Place:
        """That of the running item. `launch` may read it too."""
        return self._served or super().place

    # What the plugin calls.

    def collect_places(self, config: Config) -> list[Place]:
        kernel = self.kernel
        if not isinstance(kernel, Kernel):
            raise UsageError("Set `kernel` to a CKernel, OpenClKernel, PythonKernel or TirKernel.")
        if not self._declarations:
            self.enable_testing_on_place(kernel.default_targets)
        places, targets = (
            super().collect_places(config),
            kernel.default_targets + kernel.other_targets,
        )
        if stray := next((place for place in places if place.target not in targets), None):
            allowed = ", ".join(map(str, targets))
            raise UsageError(f"A {type(kernel).__name__} runs on {allowed}, not on {stray.target}.")
        # A variant such as arm.ort is another runtime, and no other CPU.
        backends = {name: table.backend for name, table in config.tables.items()}
        return [p for p in places if backends.get(p.table) in (None, backends[p.target.value])]

    def collect_by_default(self, place: Place) -> bool:
        """pocl adds barriers of its own around loops, and so hides many that are missing."""
        return place.table == _OCLGRIND

    def own_backend(self) -> str:
        return str(self.kernel.backend)

    def profile_factor(self, place: Place) -> int:
        is_slow = isinstance(self.kernel, TirKernel) or place.table == _OCLGRIND
        return _FACTOR_IF_SLOW if is_slow else _FACTOR

    def start_item(self, item: Item) -> None:
        if self.operator:
            item.result.ops[op := spec_of(self.operator).op] = None
            item.result.details.subject = op
        super().start_item(item)

    def serve(self, place: Place) -> None:
        """Bind the test to one place, in the worker that runs `launch`."""
        self._served = place

    @cached_property
    def _operator_programs(self) -> OperatorPrograms:
        if not self.operator:
            raise UsageError("The test must set `operator`, or define sample_program_configs.")
        parameters = Binding(self).parameters
        return OperatorPrograms(spec_of(self.operator), parameters, self.place.precision)

    @cached_property
    def _model_programs(self) -> ModelPrograms:
        return ModelPrograms(proto_of(self.get_model())[0])

    @cached_property
    def _scratch(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(prefix="autoscan-kernel-")

    def _definition(self, programs: int, quant: bool, passes: tuple[Any, ...]) -> ScanDefinition:
        if passes:
            raise UsageError("A kernel has no passes.")
        definition, item = super()._definition(programs, quant, passes), self._running()
        origin = self._origin(item.address)

        def complete(case: Case, program: ProgramConfig) -> Case:
            case = definition.complete(case, program)
            with self._draw_state.as_after(program):
                attributes = repr(dict(filter(_is_plain, vars(self).items())))
            request = KernelRequest(origin, form_of(case.model), attributes, case.tolerance)
            return replace(case, options=replace(case.options, kernel=request))

        is_swept = type(self).sample_program_configs is KernelTest.sample_program_configs
        is_swept &= type(self).prepare_input_data is AutoScanTest.prepare_input_data
        special_values = definition.factory.special_values and self.special_values
        return replace(
            definition,
            factory=replace(definition.factory, special_values=special_values),
            complete=complete,
            item=item.address,
            prefixes=sweep(programs) if is_swept else (),
        )

    def _origin(self, address: str) -> Origin:
        file, *classes, _ = address.partition(f"[{self.place.id}")[0].split("::")
        modules = {getattr(m, "__dict__", {}).get("__file__"): n for n, m in [*sys.modules.items()]}
        module = modules.get(file, Path(file).stem)
        return Origin(file, module, tuple(classes), self.kernel.identity, self._scratch.name)

    def _scan_model(self, definition: ScanDefinition) -> None:
        """A kernel runs the whole of a model or nothing, so it is one more source of programs."""
        self._scan(definition)

    def _run(self, definition: ScanDefinition, reproduce: Any) -> None:
        try:
            super()._run(replace(definition, reproduce=reproduce_text(reproduce)), reproduce)
        finally:  # the next kernel must not meet what this one left in the process
            self._running().engine.pool.restart(self.place)
            vars(self).pop("_scratch").cleanup()


def _is_plain(attribute: tuple[str, Any]) -> bool:
    name, value = attribute
    if name.startswith("_") or name == "kernel":
        return False
    with contextlib.suppress(ValueError, SyntaxError):
        ast.literal_eval(repr(value))
        return True
    return False
