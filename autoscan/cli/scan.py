"""Run the op and pass suites that ship in the package. It also takes pytest's arguments."""

import argparse
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

import pytest

from autoscan.folders import SUITES, suites_folder
from autoscan.plugin.options import add_options
from autoscan.records import Record

# The other commands' options, under their names in pytest.
_ALIASES = {
    "--out": "--scan-out",
    "--config": "--scan-config",
    "--seed": "--scan-seed",
    "--no-known": "--scan-no-known",
    "--base": "--scan-base",
    "--changed": "--scan-changed",
    "--timing": "--scan-timing",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """For --help alone: pytest does the parsing."""
    parser.add_argument(
        "pytest_arguments",
        nargs="*",
        metavar="PYTEST_ARGUMENT",
        help="such as -k conv, -n auto, or op_tests/test_pooling.py",
    )

    def add(name: str, **settings: Any) -> None:
        aliases = [alias for alias, meaning in _ALIASES.items() if meaning == name]
        parser.add_argument(*aliases, name, **settings)

    add_options(cast(Any, SimpleNamespace(getgroup=lambda _: SimpleNamespace(addoption=add))))


class _Statuses:
    """A pytest plugin that notes how the items ended."""

    def __init__(self) -> None:
        self.seen: set[str] = set()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if record := getattr(report, "autoscan", None):
            self.seen.add(Record.from_json(record).status)


def run(arguments: argparse.Namespace) -> int:
    root = suites_folder()
    given = []
    for word in arguments.pytest_arguments:
        name, equals, value = word.partition("=")
        given.append(_ALIASES.get(name, name) + equals + value)
    # `op_tests/test_convolution.py` picks one of the shipped files.
    chosen = [word for word in given if word.partition("/")[0] in SUITES]
    statuses = _Statuses()
    status = pytest.main(
        [
            *("--rootdir", str(root), "-c", str(Path(__file__).with_name("scan.ini"))),
            *("-o", f"cache_dir={Path.cwd() / '.pytest_cache'}"),
            *(str(root / name) for name in chosen or SUITES),
            *(word for word in given if word not in chosen),
        ],
        plugins=[statuses],
    )
    has_ended = status in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
    if has_ended and statuses.seen == {"skipped"}:
        print("autoscan: nothing was compared: every item was skipped.", file=sys.stderr)
        return 2
    return int(status) if has_ended else 2
