"""The plugin's command-line options, and the profiles."""

import argparse
import math
import os
from pathlib import Path

import pytest

from autoscan.cpu import core_count
from autoscan.folders import SUITES, suites_folder

# Programs per item. Under smoke, each table's smoke_programs. Under standard, an operator's test
# that declares no place has a plan instead.
PROFILES = {"smoke": None, "standard": 10, "dev": 10, "ci": 25, "nightly": 200}
DEFAULT_PROFILE = "standard"
BASE_HELP = "fail only on what differs from this build: a folder, NAME==VERSION, or installed"
_BYTES_PER_PROCESS = 2 << 30  # with a worker for each backend


def add_options(parser: pytest.Parser) -> None:
    add = parser.getgroup("autoscan").addoption
    add(
        "--place",
        action="append",
        default=[],
        metavar="PATTERN",
        help="run only this target, variant or glob over place ids; repeatable",
    )
    add("--scan-profile", choices=PROFILES, help=f"how much to run (default: {DEFAULT_PROFILE})")
    add("--scan-examples", type=_count, metavar="N", help="programs per item")
    add("--scan-seed", type=int, metavar="N", help="seed of the draws (default: 0)")
    add("--scan-out", metavar="DIR", help="for results.json and failures (default: autoscan-out)")
    add("--scan-config", metavar="FILE", help="use this in place of places.toml")
    add("--scan-shard", type=_shard, metavar="I/N", help="run the I-th of N parts, from 1")
    add(
        "--scan-require-places",
        action="store_true",
        help="fail if a selected place that places.toml lists cannot run, or if nothing matched",
    )
    add("--scan-no-known", action="store_true", help="known issues fail too")
    add("--scan-base", metavar="BUILD", help=BASE_HELP)
    add(
        "--scan-changed",
        action="store_true",
        help="with a base: run only what the difference between the two builds can affect",
    )
    add("--scan-timing", action="store_true", help="record compile and median run times")
    add("--scan-keep-going", action="store_true", help="report every distinct failure of an item")
    add(
        "--scan-keep-duplicates",
        action="store_true",
        help="as --scan-keep-going, and also save the failures that look like another, unshrunk",
    )
    add("--scan-reproduce", metavar="FOLDER", help="draw only the program of this saved failure")
    add(
        "--scan-shrink-seconds",
        type=_seconds,
        metavar="S",
        help="time for shrinking each failure (default: 20)",
    )


def any_given(config: pytest.Config) -> bool:
    option = config.option
    return bool(
        option.place
        or option.scan_config
        or option.scan_shard
        or option.scan_require_places
        or option.scan_out
        or option.scan_changed
        or option.scan_base is not None
    )


def is_standard(config: pytest.Config) -> bool:
    return config.option.scan_profile in (None, "standard") and not config.option.scan_examples


def use_all_cores(config: pytest.Config) -> None:
    """For a whole packaged suite, unless the command says otherwise."""
    option, folder = config.option, suites_folder()
    asked = {Path(config.invocation_params.dir, argument).resolve() for argument in config.args}
    is_whole = asked and asked <= {(folder / name).resolve() for name in SUITES}
    is_open = getattr(option, "numprocesses", 0) is None and option.dist == "no"
    is_watched = option.keyword or option.collectonly or option.usepdb or option.capture == "no"
    if is_whole and is_open and not is_watched and not hasattr(config, "workerinput"):
        import psutil

        cores = core_count()
        count = min(cores, psutil.virtual_memory().total // _BYTES_PER_PROCESS)
        if count > 1:
            option.numprocesses, option.dist = count, "worksteal"
    if is_whole and getattr(option, "numprocesses", None):
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # each core is busy already


def resolve(config: pytest.Config) -> None:
    option = config.option
    if hasattr(config, "workerinput"):
        option.scan_seed = config.workerinput["scan_seed"]
    elif option.scan_seed is None:
        option.scan_seed = int.from_bytes(os.urandom(4)) if option.scan_profile == "nightly" else 0


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1 up, not {text!r}")
    return int(text)


def _seconds(text: str) -> float:
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected seconds, from 0 up, not {text!r}")


def _shard(text: str) -> list[int]:
    index, _, count = text.partition("/")
    if not (index.isdecimal() and count.isdecimal() and 1 <= int(index) <= int(count)):
        raise argparse.ArgumentTypeError(f"expected I/N with I from 1 to N, not {text!r}")
    return [int(index), int(count)]
