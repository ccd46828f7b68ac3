import os
from types import SimpleNamespace

import pytest
from browser import Browser, find_chromium

from autoscan.cli import main


@pytest.fixture
def report(tmp_path, monkeypatch, capsys):
    """Runs `autoscan report` in tmp_path."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capsys.readouterr()
        status = main(["report", *map(str, arguments)])
        out, error = capsys.readouterr()
        return SimpleNamespace(
            status=status, out=out, error=error, folder=tmp_path / "autoscan-report"
        )

    return run


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    if not find_chromium():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("There is no chromium on PATH.")
    started = Browser(tmp_path_factory.mktemp("profile"))
    yield started
    started.close()


@pytest.fixture
def browser(chromium):
    """Whatever a test does, the page raises nothing and loads nothing but itself."""
    chromium.resize()
    yield chromium
    chromium.next_frame()
    assert chromium.heard("Runtime.exceptionThrown") == []
    assert chromium.heard("Log.entryAdded") == []
    assert len(chromium.heard("Network.requestWillBeSent")) == 1
