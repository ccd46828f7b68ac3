"""The pytest plugin. pytest loads this in every run, so the rest is imported only when needed."""

import sys
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from autoscan.plugin import options
from autoscan.plugin.stale_results import StaleResults

if TYPE_CHECKING:
    from autoscan.plugin.collecting import Collection
    from autoscan.plugin.reporting import Reporter

_COLLECTION = pytest.StashKey["Collection"]()
_REPORTER = pytest.StashKey["Reporter"]()


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    options.add_options(parser)
    # The earliest hook: a run may fail while its options are parsed.
    if config := pluginmanager.get_plugin("pytestconfig"):
        pluginmanager.register(StaleResults(config), "autoscan-stale-results")


@pytest.hookimpl(wrapper=True)  # so that it comes before xdist's
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, object, object]:
    options.use_all_cores(config)
    return (yield)


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(_Starter(config), "autoscan-starter")
    config.addinivalue_line("markers", "workload: an autoscan test that only `-m workload` runs")
    options.resolve(config)
    if options.any_given(config):
        collection_of(config).require_valid_options()
        if not hasattr(config, "workerinput"):
            _reporter_of(config)


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    node.workerinput["scan_seed"] = node.config.option.scan_seed


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makeitem(collector: Any, name: str, obj: object) -> Any:
    base = sys.modules.get("autoscan.testing.base")
    if base and isinstance(obj, type) and issubclass(obj, base.AutoScanTest):
        return collection_of(collector.config).collector_for(collector, name, obj)
    return None


@pytest.fixture
def scan_place(request: pytest.FixtureRequest) -> Any:
    """The place of the running autoscan item."""
    return request.param


def collection_of(config: pytest.Config) -> "Collection":
    if _COLLECTION not in config.stash:
        from autoscan.plugin.changed import Changed
        from autoscan.plugin.collecting import Collection
        from autoscan.plugin.running import Runner

        collection = config.stash[_COLLECTION] = Collection(config)
        config.pluginmanager.register(collection, "autoscan-collection")
        config.pluginmanager.register(runner := Runner(config, collection), "autoscan-runner")
        if config.option.scan_changed:
            config.pluginmanager.register(Changed(config, runner), "autoscan-changed")
    return config.stash[_COLLECTION]


def _reporter_of(config: pytest.Config) -> "Reporter":
    if _REPORTER not in config.stash:
        from autoscan.plugin.reporting import Reporter

        config.stash[_REPORTER] = Reporter(config)
        config.pluginmanager.register(config.stash[_REPORTER], "autoscan-reporter")
    return config.stash[_REPORTER]


class _Starter:
    """xdist's controller collects nothing, and learns of autoscan items from their reports."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(self._config, "workerinput"):
            return
        if hasattr(report, "autoscan"):
            _reporter_of(self._config).add(report.autoscan)
        if hasattr(report, "autoscan_seconds"):
            _reporter_of(self._config).progress.add(report)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if news := getattr(node, "workeroutput", {}).get("autoscan"):
            _reporter_of(self._config).hear(news)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        if collection := self._config.stash.get(_COLLECTION, None):
            news = collection.news()
            if hasattr(self._config, "workeroutput"):
                self._config.workeroutput["autoscan"] = news
            else:
                _reporter_of(self._config).hear(news)
                if not (self._config.option.collectonly or session.testsfailed or news["problem"]):
                    _reporter_of(self._config).progress.start(collection.plan(session.items))
        return (yield)
