"""One pytest item for each place of a test."""

import re
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import pytest

from autoscan.errors import UsageError
from autoscan.folders import suites_folder
from autoscan.garbage import seldom_collected
from autoscan.places import Config, Place, Selection, load_config
from autoscan.places.sampling import Depth, bucket, covering_sample
from autoscan.plugin.options import DEFAULT_PROFILE, PROFILES, is_standard

PLACE_FIXTURE, CASE_ARGUMENT = "scan_place", "scan_case"
_WORKLOADS_ARE_OFF = "Workloads are off; -m workload runs them."
_SHARE_WITHOUT_COMPILE = 0.2
_SMOKE_SAMPLE = 40  # of the other places, one in this many runs


class ScanClass(pytest.Class):
    """pytest's own collector refuses a class that has an __init__."""

    places: list[Place]
    cases: list[tuple[Any, Place]]
    depths: dict[Place, Depth]  # of the places that run by the standard profile's plan
    seconds: dict[Place, float]  # roughly
    collection: "Collection"
    identity: str | None = None  # of its code, once that was needed

    def collect(self) -> Iterable[pytest.Item | pytest.Collector]:
        if not getattr(self.obj, "__test__", True):
            return []
        if self.get_closest_marker("workload") and not self.collection.admits_workloads():
            return []
        try:
            instance = self.newinstance()
            self.collection.fill(self, instance)
        except UsageError as error:
            raise self.CollectError(f"{self.nodeid}: {error}") from None
        if not self.places:
            return []
        self.add_marker(pytest.mark.usefixtures(PLACE_FIXTURE))
        self._register_setup_class_fixture()
        self._register_setup_method_fixture()
        if pytest.version_tuple >= (9, 1):
            self.session._fixturemanager.parsefactories(holder=instance, node=self)
        else:
            self.session._fixturemanager.parsefactories(instance, self.nodeid)
        return super(pytest.Class, self).collect()


class Collection:
    def __init__(self, config: pytest.Config) -> None:
        self._pytest = config
        self._offered: set[Place] = set()
        self._left_out = 0
        self._workloads_are_off = False
        self._problem: str | None = None

    @cached_property
    def config(self) -> Config:
        # Under `autoscan scan` the root is ours, and a checkout has a places.toml of its own.
        is_ours = self._pytest.inipath and self._pytest.inipath.name == "scan.ini"
        search = () if is_ours else (self._pytest.rootpath,)
        config = load_config(self._pytest.option.scan_config, search=search)
        config = config.with_base(self._pytest.option.scan_base)
        if config.known_issue_files:
            from autoscan.engine.backend_names import known_issues_of

            known_issues_of(config)  # a mistake is one error, not one per item
        return config

    @cached_property
    def selection(self) -> Selection:
        return Selection(self.config, self._pytest.option.place)

    def require_valid_options(self) -> None:
        try:
            self.selection.require_possible_patterns()
            has_base = any(table.base for table in self.config.tables.values())
            if self._pytest.option.scan_changed and not has_base:
                raise UsageError("--scan-changed needs a base: give --scan-base.")
        except UsageError as error:
            raise pytest.UsageError(str(error)) from None

    def news(self) -> dict[str, Any]:
        """What the reporter needs to know, in a form that xdist can send."""
        return {"left_out": self._left_out, "problem": self._problem}

    def collector_for(self, parent: Any, name: str, test_class: type) -> Any:
        # Paddle-Lite's tests may have any name. A base class for others is not a test.
        is_leaf = (
            test_class.__module__ == parent.module.__name__ and not test_class.__subclasses__()
        )
        if not (parent.classnamefilter(name) or (is_leaf and not name.startswith("_"))):
            return []
        try:
            _ = self.config
        except UsageError as error:
            self._problem = str(error)
            return []
        collector = ScanClass.from_parent(parent, name=name)
        collector.collection = self
        return collector

    def admits_workloads(self) -> bool:
        self._workloads_are_off = "workload" not in self._pytest.option.markexpr
        return not self._workloads_are_off

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self) -> Generator[None, object, object]:
        with seldom_collected():
            return (yield)

    def pytest_report_collectionfinish(self) -> list[str]:
        return [_WORKLOADS_ARE_OFF] if self._workloads_are_off else []

    def fill(self, collector: ScanClass, test: Any) -> None:
        """With the places to run on and, for a case table, each case with each of its places."""
        declared = test.collect_places(self.config)
        collector.cases, collector.depths = [], {}
        if table := test.collect_cases(declared):
            collector.cases = [(case, p) for case, own in table for p in self._chosen(test, own)]
            collector.places = list(dict.fromkeys(place for _, place in collector.cases))
        elif is_standard(self._pytest) and test.sampled_spec:
            is_packaged = collector.path.parent == suites_folder() / "op_tests"
            collector.depths = self._sampled(test, declared, is_packaged)
            collector.places = list(collector.depths)
        else:
            collector.places = self._chosen(test, declared)
        collector.seconds = {
            place: self._seconds(test, place, collector.depths.get(place), bool(table))
            for place in collector.places
        }

    def _chosen(self, test: Any, declared: list[Place]) -> list[Place]:
        from autoscan.testing.base import stable_name

        self._offered.update(declared)
        named = test.named_devices
        places = [
            place
            for place in declared
            # A test that is only for disabled tables, by name, is skipped rather than unseen.
            if self.selection.selects(place)
            or (not self.selection.patterns and (not place.variant or place.variant in named))
            or (not self.selection.patterns and test.collect_by_default(place))
        ]
        if self._pytest.option.scan_profile == "smoke":
            kept = list(self._smoke_places(stable_name(type(test)), places))
            if (spec := test.sampled_spec) and spec.is_further:
                kept = [place for place in kept if place.threads == 1] or kept
            self._left_out += len(places) - len(kept)
            return kept
        return places

    def _sampled(self, test: Any, declared: list[Place], is_packaged: bool) -> dict[Place, Depth]:
        from autoscan.testing.base import stable_name

        chosen = set(self._chosen(test, declared))
        selection = self.selection
        places = [
            place
            for place in declared
            if place in chosen or (is_packaged and selection.selects_with_suites(place))
        ]
        spelt_out = {place for place in chosen if selection.spells_out(place)}
        name, tables, spec = stable_name(type(test)), self.config.tables, test.sampled_spec
        idle = {
            key
            for key, table in tables.items()
            if key not in selection.patterns and bucket(name, table.sample_one_in)
        }
        depths = covering_sample(
            name,
            (place for place in places if place not in spelt_out and place.table not in idle),
            self.config,
            is_core=spec.is_core,
            deepest=Depth.CAPPED if is_packaged and spec.is_further else Depth.FULL,
            # The packaged suite has dozens of these, and a layout treats them all alike.
            one_layout_of_a_kind=is_packaged and spec.is_elementwise and not spec.is_core,
        )
        for place in places:
            is_unseen = place.variant in test.named_devices and place.table not in tables
            if place in spelt_out or is_unseen or place.id in self._ids_asked_for:
                depths.setdefault(place, Depth.FULL)
        self._left_out += len(chosen - depths.keys())
        return {place: depths[place] for place in places if place in depths}

    @cached_property
    def _ids_asked_for(self) -> set[str]:
        """Any item can be run by its id, whether it is in the sample or not."""
        return {found for each in self._pytest.args for found in re.findall(r"\[(.*)\]$", each)}

    def _seconds(self, test: Any, place: Place, depth: Depth | None, is_case: bool) -> float:
        from autoscan.search.plan import Plan

        if self.config.why_unlisted(place):
            return 0.0
        table, option = self.config.tables[place.table], self._pytest.option
        if depth:
            plan = Plan.of(test.sampled_spec, depth, table, place)
            return table.program_seconds * plan.expected_programs
        count = option.scan_examples or PROFILES[option.scan_profile or DEFAULT_PROFILE]
        share = 1 if place.threads == 1 else _SHARE_WITHOUT_COMPILE
        return table.program_seconds * share * (1 if is_case else count or table.smoke_programs)

    def plan(self, items: Iterable[pytest.Item]) -> dict[str, Any]:
        """What the run will do, in a form that xdist can send."""
        places = [(item, place) for item in items if (place := place_of(item))]
        return {
            "profile": self._pytest.option.scan_profile or DEFAULT_PROFILE,
            "items": dict(Counter(place.table for _, place in places)),
            "seconds": sum(scan_class_of(item).seconds[place] for item, place in places),
            "left_out": self._left_out,
        }

    def _smoke_places(self, test: str, places: list[Place]) -> Iterator[Place]:
        first: dict[str, Place] = {}
        for place in sorted(places, key=lambda place: bool(self.config.why_unlisted(place))):
            first.setdefault(place.table, replace(place, threads=1))
        for place in places:
            build = replace(place, threads=1)  # other thread counts share its compiles
            if build == first[place.table] or bucket(f"{test} {build}", _SMOKE_SAMPLE) == 0:
                yield place

    @pytest.hookimpl(trylast=True)  # the place ends the id, in every release of pytest
    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if not isinstance(owner := metafunc.definition.parent, ScanClass):
            return
        if owner.cases and CASE_ARGUMENT in metafunc.fixturenames:
            ids = [f"{case.name}-{place}" for case, place in owner.cases]
            names = [CASE_ARGUMENT, PLACE_FIXTURE]
            metafunc.parametrize(names, owner.cases, ids=ids, indirect=[PLACE_FIXTURE])
        else:
            ids = [place.id for place in owner.places]
            metafunc.parametrize(PLACE_FIXTURE, owner.places, ids=ids, indirect=True)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> None:
        try:
            if self._problem:
                raise UsageError(self._problem)
            if not session.testsfailed and self._pytest.option.place:
                self.selection.require_every_pattern_used(self._offered)
        except UsageError as error:
            self._problem = " ".join([str(error), *self.pytest_report_collectionfinish()])
            items.clear()
            if not hasattr(self._pytest, "workerinput"):
                raise pytest.UsageError(self._problem) from None
        if shard := self._pytest.option.scan_shard:
            index, count = shard
            is_ours = {item: bucket(_shard_key(item), count) == index - 1 for item in items}
            self._pytest.hook.pytest_deselected(items=[i for i in items if not is_ours[i]])
            items[:] = [item for item in items if is_ours[item]]


def place_of(item: pytest.Item) -> Place | None:
    callspec = getattr(item, "callspec", None)
    return callspec.params.get(PLACE_FIXTURE) if callspec else None


def scan_class_of(item: pytest.Item) -> ScanClass:
    assert isinstance(item.parent, ScanClass)
    return item.parent


def _shard_key(item: pytest.Item) -> str:
    """Free of the root folder, which differs between machines, and of the thread count."""
    name = f"{item.path.name}::{item.nodeid.partition('::')[2]}"
    place = place_of(item)
    return name.replace(place.id, place.id.rpartition("-")[0]) if place else name
