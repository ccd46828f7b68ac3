"""Tests of passes on TVM's low-level IR: tables of examples, and properties."""

import copy
import functools
import pkgutil
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, ClassVar

from autoscan.backends.remote_function import RemoteFunction
from autoscan.errors import UsageError
from autoscan.places import Config, Place, TargetType
from autoscan.programs.ir import Ir
from autoscan.records.checks import Check
from autoscan.runners.ir import IrScan
from autoscan.runners.scan import ScanDefinition
from autoscan.testing.base import AutoScanTest
from autoscan.testing.declaring import CxxConfig
from autoscan.testing.ignoring import REASON_BY_VERDICT
from autoscan.workers.remote_call import remotely_callable


class _IrTest(AutoScanTest):
    # Whether a schedule may decline a drawn transformation. That check is then `unsupported`.
    may_refuse: ClassVar[bool] = False

    def transform(self, ir: Any, scope: Any) -> Any:
        """Runs where TVM may be imported. `scope` has `variables`, `analyzer` and `arguments`.

        It returns an expression, a kernel, its module or schedule, or a plain Python value.
        """
        raise UsageError("The test must define transform(self, ir, scope).")

    def collect_places(self, config: Config) -> list[Place]:
        if not self._declarations:
            return [Place(TargetType.X86)]
        places = super().collect_places(config)
        if any(place.target is not TargetType.X86 for place in places):
            raise UsageError("Tests of the low-level IR run on TargetType.X86 alone.")
        return places

    def _remote(self, *arguments: Any) -> AbstractContextManager[RemoteFunction]:
        idle = copy.copy(self)
        idle._item, idle._ignored = None, ()
        job = functools.partial(_examine, idle.transform, *arguments)
        return remotely_callable(job, f"{type(self).__name__}.transform", type(self).__module__)

    def _ir_scan(self) -> IrScan:
        item, config = self._running(), CxxConfig(self.place)
        item.result.details.subject = f"IR: {type(self).__name__.removeprefix('Test')}"

        def excuse(given: Ir, check: Check) -> str | None:
            needed = REASON_BY_VERDICT.get(check.verdict)
            fitting = ((teller, note) for teller, why, note in self._ignored if why is needed)
            return next((note for teller, note in fitting if teller(given, config)), None)  # type: ignore[arg-type]

        return IrScan(
            item.engine, item.settings, item.result, item.address, self.may_refuse, excuse
        )


class IrTableTest(_IrTest):
    """One item for each row of (input, expected). They are compared after simplification."""

    rows: ClassVar[Mapping[str, tuple[Any, Any]] | Sequence[tuple[Any, Any]]] = ()

    def pytest_generate_tests(self, metafunc: Any) -> None:
        if "row" in metafunc.fixturenames:
            rows = self._named_rows()
            metafunc.parametrize("row", list(rows.values()), ids=list(rows))

    def collect_places(self, config: Config) -> list[Place]:
        self._named_rows()
        return super().collect_places(config)

    def test(self, row: tuple[Any, Any]) -> None:  # type: ignore[override]
        given = _as_ir(row[0])
        with self._remote(given, row[1], False) as job:
            self._ir_scan().run_row(job, given)

    def _named_rows(self) -> dict[str, tuple[Any, Any]]:
        rows = dict(self.rows if isinstance(self.rows, Mapping) else enumerate(self.rows))
        if not rows or not all(isinstance(r, tuple | list) and len(r) == 2 for r in rows.values()):
            raise UsageError("rows must be a list or a dict of pairs (input, expected).")
        return {str(name): row for name, row in rows.items()}


class IrPropertyTest(_IrTest):
    """The drawn expression or kernel must have the same values after `transform` as before."""

    def sample_ir(self, draw: Any) -> Any:
        """An Ir; or a pair of it and what is expected, if that is not the Ir itself."""
        raise UsageError("The test must define sample_ir(self, draw).")

    def _scan(self, definition: ScanDefinition) -> None:
        def sample(draw: Any) -> tuple[Ir, Any]:
            drawn = self.sample_ir(draw)
            given, expected = drawn if isinstance(drawn, tuple) else (drawn, None)
            return _as_ir(given), expected

        with self._remote() as job:
            scan = self._ir_scan()
            scan.run_drawn(job, sample, definition.name, definition.programs, definition.reproduce)


def _examine(*arguments: Any) -> Any:
    """By name, since only the process that runs this may import TVM."""
    return pkgutil.resolve_name("autoscan.backends.tvm.lowlevel:examine")(*arguments)


def _as_ir(given: Any) -> Ir:
    return given if isinstance(given, Ir) else Ir(given)
