"""Running an item: its engine, its outcome, and its record."""

import inspect
from collections.abc import Generator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from autoscan.errors import UsageError
from autoscan.garbage import seldom_collected
from autoscan.places import Place
from autoscan.plugin.collecting import Collection, place_of, scan_class_of
from autoscan.plugin.options import DEFAULT_PROFILE, PROFILES, is_standard
from autoscan.plugin.reporting import out_folder

if TYPE_CHECKING:
    from autoscan.changes.reach_map import ReachMap
    from autoscan.changes.selection import MappedItem
    from autoscan.engine.core import Engine
    from autoscan.engine.result import Result
    from autoscan.runners.scan import Settings

_RESULT = pytest.StashKey["Result"]()


class Runner:
    """The engine is imported on first use, which xdist's controller never makes."""

    def __init__(self, config: pytest.Config, collection: Collection) -> None:
        self._pytest = config
        self._collection = collection
        self._has_told_plan = False
        self._engines: dict[str, Engine] = {}
        self._reach_maps: dict[str, ReachMap] = {}
        # --scan-changed sets these: the tables that leave items out, and the rounds of the rest.
        self.narrowed: set[str] = set()
        self.rounds = 1

    def engine_for(self, own_backend: str) -> "Engine":
        from autoscan.engine.core import Engine

        if own_backend not in self._engines:
            option, config = self._pytest.option, self._collection.config
            config = config.with_backend(own_backend) if own_backend else config
            engine = Engine(config, use_known=not option.scan_no_known, timed=option.scan_timing)
            if not (own_backend or option.scan_timing):
                engine.pool.trace()
            self._pytest.add_cleanup(engine.close)
            self._engines[own_backend] = engine
        return self._engines[own_backend]

    @cached_property
    def settings(self) -> "Settings":
        from hypothesis.database import DirectoryBasedExampleDatabase

        from autoscan.runners.scan import DEFAULT_SHRINK_SECONDS, Settings

        option, out = self._pytest.option, out_folder(self._pytest)
        cache = getattr(self._pytest, "cache", None)
        earlier = cache.mkdir("autoscan") if cache else out / ".earlier-failures"
        seconds = option.scan_shrink_seconds
        return Settings(
            out=out,
            seed=option.scan_seed,
            keep_going=option.scan_keep_going or option.scan_keep_duplicates,
            keep_duplicates=option.scan_keep_duplicates,
            shrink_seconds=DEFAULT_SHRINK_SECONDS if seconds is None else seconds,
            earlier_failures=DirectoryBasedExampleDatabase(earlier),
        )

    @pytest.hookimpl(wrapper=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> Generator[None, object, object]:
        if (place := place_of(pyfuncitem)) is None:
            return (yield)
        from autoscan.testing.base import ScanFailed

        result = self._result(pyfuncitem, place)
        try:
            self._start(pyfuncitem, result)
            with seldom_collected():
                returned = yield
        except UsageError as error:
            status, message = "failed", f"{pyfuncitem.nodeid}: {error}"
        except ScanFailed as error:
            status, message = "failed", str(error)
        else:
            status, message = result.conclusion()
            if status != "failed":  # a failure cuts the item short
                self._record_reach(pyfuncitem, place)
        if status == "failed":
            pytest.fail(message, pytrace=False)
        if status == "skipped":
            pytest.skip(message)
        if status == "xfailed":
            pytest.xfail(message)
        return returned

    def _start(self, item: pytest.Function, result: "Result") -> None:
        from autoscan.testing.base import Item

        place, option, config = result.place, self._pytest.option, self._collection.config
        table = config.tables.get(place.table)
        reason = config.why_unlisted(place)
        depth, selection = scan_class_of(item).depths.get(place), self._collection.selection
        is_asked_for = selection.selects(place) or (depth and selection.selects_with_suites(place))
        if not (reason or is_asked_for or item.instance.collect_by_default(place)):
            reason = f"[{place.table}] has enabled = false; --place {place.table} runs it"
        programs = option.scan_examples or PROFILES[option.scan_profile or DEFAULT_PROFILE]
        is_fixed = not is_standard(self._pytest)
        count = programs or (table.smoke_programs if table else 1)
        count *= 1 if option.scan_examples else item.instance.profile_factor(place)
        engine = self.engine_for(item.instance.own_backend())
        address = f"{item.path}::{item.nodeid.partition('::')[2]}"
        is_narrowed = place.table in self.narrowed
        item.instance.start_item(
            Item(
                engine,
                replace(self.settings, rounds=self.rounds if is_narrowed else 1),
                result,
                count,
                is_fixed,
                address,
                option.scan_reproduce,
                depth,
            )
        )
        result.required = not (reason or is_narrowed) and selection.names(place.table)
        if table and not reason and (reason := engine.why_cannot_run(result)):
            if result.failed_checks:
                pytest.fail(f"{place}: {result.unavailable}", pytrace=False)
            if option.scan_require_places and is_asked_for and place.precision in table.precisions:
                pytest.fail(f"{place} is required, and cannot run: {reason}", pytrace=False)
        if reason:
            result.unavailable = reason
            pytest.skip(reason)
        engine.pool.reach.calls.clear()
        info = engine.pool.info(place)
        result.details.backend, result.details.backend_path = str(info), info.path

    def mapped(self, item: pytest.Item) -> "MappedItem | None":
        """None if its programs depend on more than its code: on a model, or on a kernel."""
        from autoscan.backends.cache import identity_of
        from autoscan.changes.selection import MappedItem

        option, owner, place = self._pytest.option, scan_class_of(item), place_of(item)
        assert place and isinstance(item, pytest.Function)
        if item.instance.own_backend() or item.instance.is_model_test() or option.scan_reproduce:
            return None
        if owner.identity is None:
            modules = (inspect.getmodule(each) for each in owner.obj.__mro__)
            files = {owner.path, *(Path(f) for m in modules if (f := getattr(m, "__file__", None)))}
            owner.identity = identity_of(files)
        programs = option.scan_seed, option.scan_profile or DEFAULT_PROFILE, option.scan_examples
        name = f"{owner.identity} {owner.name} {item.name} {programs} {owner.depths.get(place)}"
        build = item.nodeid.replace(place.id, replace(place, threads=1).id)
        return MappedItem(name, place, build)

    def _record_reach(self, item: pytest.Item, place: Place) -> None:
        from autoscan.changes.reach_map import ReachMap

        if (mapped := self.mapped(item)) and not self._pytest.option.scan_timing:
            engine = self.engine_for("")
            if place.table not in self._reach_maps:
                table = engine.config.tables[place.table]
                self._reach_maps[place.table] = ReachMap(table, engine.pool.info(place).path)
            self._reach_maps[place.table].write(mapped.name, engine.pool.reach.calls)

    def _result(self, item: pytest.Item, place: Place) -> "Result":
        from autoscan.engine.result import Result

        if _RESULT not in item.stash:
            name = item.nodeid.replace(f"[{place.id}]", "").replace(f"[{place.id}-", "[")
            item.stash[_RESULT] = Result(name.replace(f"-{place.id}]", "]"), place)
        return item.stash[_RESULT]

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, Any]:
        report = yield
        if place := place_of(item):
            report.autoscan_seconds = scan_class_of(item).seconds[place]
            if not self._has_told_plan:
                report.autoscan_plan = self._collection.plan(item.session.items)
                self._has_told_plan = True
        is_last_word = report.when == "call" or (report.when == "setup" and not report.passed)
        if is_last_word and place:
            record = self._result(item, place).record()
            del item.stash[_RESULT]
            # A mark, a fixture or the test's own code may have decided otherwise.
            status: Any = (
                "xfailed" if report.skipped and hasattr(report, "wasxfail") else report.outcome
            )
            if not record.failures and (status != record.status or report.failed):
                record.reason = _reason(report)
            record.status, record.seconds = status, round(report.duration, 3)
            report.autoscan = record.to_json()
            # Where CI is set, pytest's short summary would print the whole failure a second time.
            if crash := getattr(report.longrepr, "reprcrash", None):
                crash.message = crash.message.partition("\n")[0]
        return report


def _reason(report: pytest.TestReport) -> str:
    if isinstance(report.longrepr, tuple):
        return report.longrepr[2].removeprefix("Skipped: ")
    crash = getattr(report.longrepr, "reprcrash", None)
    text = getattr(report, "wasxfail", None) or (crash.message if crash else report.longreprtext)
    return str(text).removeprefix("Failed: ")[:2000]
