"""One pytest item for each place of a test."""

import hashlib
from collections.abc import Generator, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import pytest

from autoscan.errors import UsageError
from autoscan.garbage import seldom_collected
from autoscan.places import Config, Place, Selection, load_config

PLACE_FIXTURE, CASE_ARGUMENT = "scan_place", "scan_case"
_WORKLOADS_ARE_OFF = "Workloads are off; -m workload runs them."
_SMOKE_SAMPLE = 40  # of the other places, one in this many runs


class ScanClass(pytest.Class):
    """pytest's own collector refuses a class that has an __init__."""

    places: list[Place]
    cases: list[tuple[Any, Place]]
    collection: "Collection"

    def collect(self) -> Iterable[pytest.Item | pytest.Collector]:
        if not getattr(self.obj, "__test__", True):
            return []
        if self.get_closest_marker("workload") and not self.collection.admits_workloads():
            return []
        try:
            instance = self.newinstance()
            self.places, self.cases = self.collection.items_of(instance)
        except UsageError as error:
            raise self.CollectError(f"{self.nodeid}: {error}") from None
        if not self.places:
            return []
        self.add_marker(pytest.mark.usefixtures(PLACE_FIXTURE))
        self._register_setup_class_fixture()
        self._register_setup_method_fixture()
        self.session._fixturemanager.parsefactories(holder=instance, node=self)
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
        config = load_config(self._pytest.option.scan_config, search=(self._pytest.rootpath,))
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

    def items_of(self, test: Any) -> tuple[list[Place], list[tuple[Any, Place]]]:
        """The places to run on and, for a case table, each case with each of its places."""
        declared = test.collect_places(self.config)
        if not (table := test.collect_cases(declared)):
            return self._chosen(test, declared), []
        cases = [(case, place) for case, own in table for place in self._chosen(test, own)]
        return list(dict.fromkeys(place for _, place in cases)), cases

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
        ]
        if self._pytest.option.scan_profile == "smoke":
            kept = list(self._smoke_places(stable_name(type(test)), places))
            self._left_out += len(places) - len(kept)
            return kept
        return places

    def _smoke_places(self, test: str, places: list[Place]) -> Iterator[Place]:
        first: dict[str, Place] = {}
        for place in sorted(places, key=lambda place: bool(self.config.why_unlisted(place))):
            first.setdefault(place.table, replace(place, threads=1))
        for place in places:
            build = replace(place, threads=1)  # other thread counts share its compiles
            if build == first[place.table] or _bucket(f"{test} {build}", _SMOKE_SAMPLE) == 0:
                yield place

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
            is_ours = {item: _bucket(_shard_key(item), count) == index - 1 for item in items}
            self._pytest.hook.pytest_deselected(items=[i for i in items if not is_ours[i]])
            items[:] = [item for item in items if is_ours[item]]


def place_of(item: pytest.Item) -> Place | None:
    callspec = getattr(item, "callspec", None)
    return callspec.params.get(PLACE_FIXTURE) if callspec else None


def _shard_key(item: pytest.Item) -> str:
    """Free of the root folder, which differs between machines, and of the thread count."""
    name = f"{item.path.name}::{item.nodeid.partition('::')[2]}"
    place = place_of(item)
    return name.replace(place.id, place.id.rpartition("-")[0]) if place else name


def _bucket(text: str, count: int) -> int:
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8]) % count
