import os
from pathlib import Path

# Imported here, or pytester would unload them after each run, and numpy cannot be loaded twice.
import hypothesis.database  # noqa: F401
import pytest

import autoscan.plugin.running
import autoscan.testing.operators
import autoscan.testing.passes  # noqa: F401
from autoscan.engine.core import Engine
from autoscan.places import load_config

pytest_plugins = ["pytester"]

# The files with the marker `quick`. They need no extra and no tool, so CI also runs them on the
# oldest and the newest versions of our dependencies, and on macOS.
QUICK = """
backends/test_onnx_backend.py backends/test_refusals.py engine/test_planted_faults.py
generate/test_drawing.py oracle/test_comparison.py oracle/test_masks.py places/test_config.py
programs/test_dataflow.py test_portability.py
triage/test_signature.py
"""


def is_quick(path):
    return path in (Path(__file__).parent / name for name in QUICK.split())


def pytest_ignore_collect(collection_path, config):
    """The other files may import TVM, which is slow or missing."""
    if config.option.markexpr == "quick" and collection_path.is_file():
        return not is_quick(collection_path) or None
    return None


def pytest_itemcollected(item):
    if is_quick(item.path):
        item.add_marker("quick")


@pytest.fixture(scope="session")
def engine():
    """The real backends with their packaged settings, shared because workers are slow to start."""
    with Engine(load_config(Path(__file__).parents[1] / "places.toml")) as shared:
        yield shared


@pytest.fixture
def project(pytester, monkeypatch):
    """An empty folder in which a user works."""
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
    return pytester


@pytest.fixture
def engine_with(tmp_path, monkeypatch):
    """Makes an engine from the text of a places.toml."""
    monkeypatch.chdir(tmp_path)
    engines = []

    def make(text, **options):
        (tmp_path / "places.toml").write_text(text)
        engines.append(Engine(load_config(tmp_path / "places.toml"), **options))
        return engines[-1]

    yield make
    for made in engines:
        made.close()
