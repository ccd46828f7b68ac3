"""AutoScanTest."""

import numbers
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

from autoscan.backends.protocol import BuildOptions
from autoscan.engine.core import Engine
from autoscan.engine.result import Result
from autoscan.errors import UsageError
from autoscan.generate.trials import SizedTrialFactory, TrialFactory
from autoscan.ops.registry import Spec
from autoscan.places import Config, Place
from autoscan.places.sampling import Depth
from autoscan.programs.cases import FixedCase
from autoscan.programs.config import ProgramConfig
from autoscan.records import load_facts
from autoscan.records.checks import Case, Check
from autoscan.runners.models.scan import DEFAULT_REDUCE_SECONDS, ModelScan
from autoscan.runners.scan import DEFAULT_SHRINK_SECONDS, Scan, ScanDefinition, Settings
from autoscan.testing.declaring import CxxConfig, declared_places, with_variants
from autoscan.testing.drawn import DrawState, predictors_before_any_draw
from autoscan.testing.ignoring import IgnoreReasons, reason_that_excuses
from autoscan.testing.models import model_of, program_of
from autoscan.testing.predictors import for_target
from autoscan.workers.remote_call import remotely_callable

Teller = Callable[[ProgramConfig, CxxConfig], bool]


class ScanFailed(AssertionError):
    """Its message is the whole report."""


@dataclass(frozen=True)
class Item:
    """What the pytest plugin gives a test, for one place."""

    engine: Engine
    settings: Settings
    result: Result
    programs: int
    programs_are_fixed: bool  # by an option, which beats the test's own max_examples
    address: str = ""  # what pytest takes to run this item
    reproduce: str | None = None  # an option, which beats the test's own
    depth: Depth | None = None  # if it runs by the standard profile's plan


class AutoScanTest:
    """A property-based test: it declares where it is valid, and draws ONNX programs.

    A subclass calls `enable_testing_on_place` in `__init__` and defines `sample_program_configs`.
    pytest makes one item for each declared place. An item runs the drawn programs on its place,
    compares the results with the reference, and shrinks and saves what fails.
    """

    dynamic_shapes: ClassVar[bool] = False
    """If true, each program is built once with symbolic dimensions, and run on many shapes."""
    data_sets: ClassVar[int] = TrialFactory.data_sets
    """How many sets of input data each program runs on."""

    # Set by a test of one operator that declares no place: the standard profile samples those.
    sampled_spec: Spec | None = None

    _item: Item | None = None
    _devices: list[str] | None = None
    # Tuples, so that a subclass may declare before it calls our __init__, or without.
    _declarations: tuple[tuple[Any, ...], ...] = ()
    _ignored: tuple[tuple[Teller, IgnoreReasons, str], ...] = ()

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """It accepts and ignores any arguments, as tests pass theirs on."""

    # What a test writes.

    def sample_program_configs(self, draw: Any) -> ProgramConfig:
        """Return one program. `draw(strategy)` gives a value of a Hypothesis strategy.

        Take every random choice from `draw`, so that a failure can be repeated and shrunk.
        """
        raise UsageError("The test must define sample_program_configs(self, draw).")

    def is_program_valid(self, program_config: ProgramConfig, predictor_config: CxxConfig) -> bool:
        """Return false to drop this program on this place.

        The program's tensors have `shape` and `dtype` filled in.
        """
        return True

    def sample_predictor_configs(self) -> Any:
        """Return `(configs, op_list, (atol, rtol))`, or yield one such triple for each config.

        It is optional, and is called after each draw. `configs` is a list of `CxxConfig`; they
        declare the places if `__init__` declared none. `op_list` names the ONNX operators that
        must remain after optimisation, or is a dict by target of the backend's own names. The
        tolerances replace the derived error bound. `op_list` and the tolerances may be `None`.
        """
        return None

    def add_ignore_pass_case(self) -> None:
        """Declare the test's own known issues here, by calling `add_ignore_check_case`."""

    def pinned_programs(self) -> Sequence[ProgramConfig | FixedCase]:
        """Return programs that always run, before the drawn ones."""
        return ()

    def is_model_test(self) -> bool:
        """Return true to test the model of `get_model`, in place of drawn programs."""
        return False

    def get_model(self) -> Any:
        """Return a model test's model: a path, a ModelProto, or its bytes."""
        raise UsageError("A model test must define get_model(self).")

    def prepare_input_data(self) -> Any:
        """Return a model test's inputs, as arrays or `TensorConfig`s by name.

        Inputs that are left out are generated. An override may take a `draw` argument.
        """
        return None

    def test(self) -> None:
        """What pytest runs for each place. Override it to pass arguments to `run_and_statis`."""
        self.run_and_statis()

    # What a test calls.

    def enable_testing_on_place(
        self,
        target: Any = None,
        precision: Any = None,
        layout: Any = None,
        thread: Any = None,
        places: Any = None,
    ) -> None:
        """Declare places on which the test is valid. Call it in `__init__`, as often as needed.

        Each of the first four arguments is a value or a list, and their product is declared.

        Args:
            target: A `TargetType`.
            precision: A `PrecisionType`; fp32 if left out.
            layout: A `DataLayoutType`; nchw if left out.
            thread: A thread count; 1 if left out.
            places: A list of `Place`s. Those with the first entry's target are declared. The
                others are fallbacks, as in Paddle-Lite, and make no item.
        """
        # pytest makes an instance for every item, so they are expanded only when asked for.
        arguments = (target, precision, layout, thread, places)
        self._declarations += (tuple(a[:] if isinstance(a, list) else a for a in arguments),)

    def enable_devices_on_nnadapter(self, device_names: str | Iterable[str]) -> None:
        """Limit `TargetType.NNAdapter` to these devices. Otherwise it means every device."""
        names = [device_names] if isinstance(device_names, str) else list(device_names)
        for name in names:
            if not isinstance(name, str) or not re.fullmatch(r"\w+", name, re.ASCII):
                raise UsageError(f"A device's name has letters, digits and underscores: {name!r}.")
        self._devices = [*(self._devices or []), *map(str.lower, names)]

    def add_ignore_check_case(self, teller: Teller, reason: IgnoreReasons, note: str = "") -> None:
        """Excuse one kind of failure on some programs. They still run, and other failures count.

        Args:
            teller: Takes `(program_config, predictor_config)`, and returns true for the programs.
            reason: The kind of failure that is excused.
            note: The text that the summary and the report show.
        """
        if not callable(teller) or not isinstance(reason, IgnoreReasons):
            raise UsageError("add_ignore_check_case takes a function and one of IgnoreReasons.")
        self._ignored += ((teller, reason, str(note) or reason.name),)

    @property
    def place(self) -> Place:
        """The place of the running item."""
        return self._running().result.place

    def get_predictor_configs(self) -> list[CxxConfig]:
        """The running item's place as a list of one config; before an item runs, every place."""
        return [CxxConfig(self.place)] if self._item else list(map(CxxConfig, self._declared()))

    def get_target(self) -> str:
        """The running target, such as "ARM". It equals "arm" and `TargetType.ARM` too."""
        return _TargetName(self.place.target.name)

    def get_nnadapter_device_name(self) -> str | None:
        """The running item's device, or None if its target is not NNAdapter."""
        return self.place.variant if self.place.target.value == "nnadapter" else None

    def run_and_statis(
        self,
        quant: bool = False,
        max_examples: int | None = None,
        reproduce: str | os.PathLike[str] | None = None,
        min_success_num: int = 1,
        passes: Any = None,
    ) -> None:
        """Draw programs and check them on the running item's place. A failure fails the item.

        Args:
            quant: Put QuantizeLinear and DequantizeLinear around each node of the float program.
            max_examples: How many programs to run. `--scan-examples` overrides it, and so does
                any `--scan-profile` but `standard`.
            reproduce: A failure's folder. Only that failure's draw runs.
            min_success_num: How many programs must match. It is capped at the number that were
                asked for or exist.
            passes: Graph passes that must run: a name, a pass object, a list of those, or a dict
                of such lists by target.
        """
        item = self._running()
        programs = item.programs
        if max_examples is not None:
            asked = _count("max_examples", max_examples, least=1)
            programs = programs if item.programs_are_fixed else asked
        wanted = min(max(_count("min_success_num", min_success_num, least=0), 1), programs)
        item.result.min_matches = item.result.matched_programs + wanted
        with self._portable(passes) as own:
            definition = self._definition(programs, quant, own)
            if max_examples is not None:
                definition = replace(definition, plan=None)
            self._run(definition, item.reproduce or reproduce)

    def run_case(self, case: FixedCase, quant: bool = False, passes: Any = None) -> None:
        """Check one fixed case on the running item's place. The rest is as in `run_and_statis`."""
        with self._portable(passes) as own:
            self._scan_case(case, self._definition(0, quant, own))
        self._conclude()

    # What the plugin calls.

    def collect_places(self, config: Config) -> list[Place]:
        """The declared places, with the variants that `config` has for their targets."""
        advice = "Places are needed before any draw: call enable_testing_on_place in __init__."
        declared = self._declared() or [
            place
            for predictor in predictors_before_any_draw(self, advice)
            for place in predictor.places
        ]
        if not declared:
            raise UsageError("It declares no place. Call enable_testing_on_place in __init__.")
        return list(dict.fromkeys(with_variants(declared, self._devices, config)))

    def collect_cases(self, declared: list[Place]) -> list[tuple[FixedCase, list[Place]]]:
        """Those that get items of their own, each with its places."""
        return []

    def own_backend(self) -> str:
        """The `module:Class` that takes the place of each table's backend, if any."""
        return ""

    def collect_by_default(self, place: Place) -> bool:
        """Whether a run without `--place` takes it, if it can, though its table is disabled."""
        return False

    def profile_factor(self, place: Place) -> int:
        """It runs so many times the programs that the profile asks for."""
        return 1

    @property
    def named_devices(self) -> list[str]:
        """The devices that `enable_devices_on_nnadapter` named."""
        return self._devices or []

    def start_item(self, item: Item) -> None:
        """Bind the test to one place, before `test` runs."""
        self._item = item
        self.add_ignore_pass_case()

    def _running(self) -> Item:
        if self._item is None:
            raise UsageError("No place is running yet: ask this in a hook, under pytest.")
        return self._item

    def _conclude(self) -> None:
        status, message = self._running().result.conclusion()
        if status == "failed":
            raise ScanFailed(message)

    def _scan_model(self, definition: ScanDefinition) -> None:
        item, settings = self._running(), self._running().settings
        model = model_of(
            self.get_model(), self.prepare_input_data, definition.programs, settings.seed
        )

        def complete(case: Case) -> Case:
            no_program: Any = None  # only excuses read it, and they must not see the whole model
            built = definition.complete(case, no_program)
            return replace(built, excuse=None)

        def excuse(check: Check) -> str | None:
            own = (
                definition.complete(check.case, program_of(check)).excuse if self._ignored else None
            )
            return own(check) if own else None

        seconds = settings.shrink_seconds * DEFAULT_REDUCE_SECONDS / DEFAULT_SHRINK_SECONDS
        scan = ModelScan(item.engine, settings.out, settings.seed, seconds, complete, excuse)
        scan.run(model, item.result)

    def _scan_case(self, case: FixedCase, definition: ScanDefinition) -> None:
        item, factory = self._running(), definition.factory
        if case.dynamic:
            sizes = case.dynamic if isinstance(case.dynamic, Mapping) else None
            factory = SizedTrialFactory(**vars(factory), sizes=sizes)
        tiles = tuple((int(outer), int(inner)) for outer, inner in case.tiles)

        def complete(plain: Case, program: ProgramConfig) -> Case:
            full = definition.complete(plain, program)
            return replace(full, options=replace(full.options, tiles=tiles))

        if case.note:
            item.result.notes[case.note] = None
        alone = replace(
            definition, factory=factory, programs=0, complete=complete, pinned=[case.program]
        )
        # It runs every time, so there is no need to remember that it failed.
        Scan(item.engine, replace(item.settings, earlier_failures=None), alone, item.result).run()

    def _declared(self) -> list[Place]:
        places = (
            place for arguments in self._declarations for place in declared_places(*arguments)
        )
        return list(dict.fromkeys(places))

    @contextmanager
    def _portable(self, passes: Any) -> Iterator[tuple[Any, ...]]:
        """This place's passes, with pass objects in a form that a worker can take."""
        is_remote = self._running().engine.pool.info(self.place).calls_passes_remotely
        with ExitStack() as stack:
            yield tuple(
                stack.enter_context(remotely_callable(each, _name_of(each), type(self).__module__))
                if is_remote and callable(each)
                else each
                for each in for_target(passes, self.place.target)
            )

    def _run(self, definition: ScanDefinition, reproduce: Any) -> None:
        item = self._running()
        if self.is_model_test():
            item.result.min_matches = 1
            self._scan_model(definition)
            return self._conclude()
        pinned = list(self.pinned_programs())
        for case in pinned if reproduce is None else ():
            if isinstance(case, FixedCase) and case.runs_on(self.place):
                self._scan_case(case, definition)
        plain = [program for program in pinned if not isinstance(program, FixedCase)]
        if item.settings.keep_going or not item.result.failures:
            definition = replace(definition, pinned=plain, reproduce=reproduce_text(reproduce))
            self._scan(definition)
        return self._conclude()

    def _scan(self, definition: ScanDefinition) -> None:
        item = self._running()
        recording = replace(definition, sample=self._draw_state.recording(definition.sample))
        Scan(item.engine, item.settings, recording, item.result).run()

    def _definition(self, programs: int, quant: bool, passes: tuple[Any, ...]) -> ScanDefinition:
        place, config = self.place, CxxConfig(self.place)
        state = self._draw_state = DrawState(self, place)
        options = BuildOptions(passes=passes)

        def is_valid(program: ProgramConfig) -> bool:
            with state.as_after(program):
                return bool(self.is_program_valid(program, config))

        def complete(case: Case, program: ProgramConfig) -> Case:
            def excuse(check: Check) -> str | None:
                needed = reason_that_excuses(check)
                fitting = (
                    (teller, note) for teller, reason, note in self._ignored if reason is needed
                )
                with state.as_after(program):
                    return next((note for teller, note in fitting if teller(program, config)), None)

            predictor = state.predictor_of(program)
            expected_ops = predictor.expected_ops(place.target)
            return Case(case.model, options, predictor.tolerance, expected_ops, excuse)

        item = self._running()
        table = item.engine.config.tables[place.table]
        data_sets = _count("data_sets", self.data_sets, least=1)
        return ScanDefinition(
            name=stable_name(type(self)),
            sample=self.sample_program_configs,
            factory=TrialFactory(
                place, table.special_values, bool(quant), self.dynamic_shapes, data_sets
            ),
            programs=programs,
            is_valid=is_valid,
            complete=complete,
            item="" if all(isinstance(each, str) for each in passes) else item.address,
        )


def stable_name(test_class: type) -> str:
    """The same wherever the test is installed, and whichever folder pytest starts in."""
    return f"{test_class.__module__.rpartition('.')[2]}.{test_class.__qualname__}"


class _TargetName(str):
    def __eq__(self, other: object) -> bool:
        return self.lower() == str(other).lower()

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


def _name_of(graph_pass: Any) -> str:
    name = getattr(getattr(graph_pass, "info", None), "name", None)
    return str(name or getattr(graph_pass, "__name__", type(graph_pass).__name__))


def _count(name: str, value: Any, *, least: int) -> int:
    if not isinstance(value, numbers.Integral) or not least <= int(value) <= sys.maxsize:
        raise UsageError(f"{name} must be a whole number from {least} up, not {value!r}.")
    return int(value)


def reproduce_text(reproduce: Any) -> str | None:
    if reproduce is None:
        return None
    if not isinstance(reproduce, str | os.PathLike):
        raise UsageError("reproduce= takes a failure's folder, or its `reproduce` text.")
    if os.path.isdir(reproduce):  # noqa: PTH112  (Path.is_dir raises on a long text)
        return load_facts(Path(reproduce)).reproduce
    return str(reproduce)
