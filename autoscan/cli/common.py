"""The options and the ending that the commands share."""

import argparse
from collections.abc import Iterable
from pathlib import Path

from autoscan.engine.core import Engine
from autoscan.engine.tally import Tally
from autoscan.places import load_config
from autoscan.report.results import DEFAULT_OUT


def add_place_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--place",
        action="append",
        default=[],
        metavar="PATTERN",
        help="a target, a variant, or a glob over place ids; repeatable",
    )
    parser.add_argument("--config", type=Path, metavar="FILE", help="use this as places.toml")


def add_run_options(parser: argparse.ArgumentParser) -> None:
    add_place_options(parser)
    parser.add_argument(
        "--out",
        type=Path,
        default=Path(DEFAULT_OUT),
        metavar="DIR",
        help="for results and failures",
    )
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="of generated data")
    parser.add_argument("--no-known", action="store_true", help="known issues fail too")


def engine_for(arguments: argparse.Namespace) -> Engine:
    return Engine(load_config(arguments.config), use_known=not arguments.no_known)


def exit_status(tallies: Iterable[Tally]) -> int:
    tallies = list(tallies)
    if any(tally.failed_checks for tally in tallies):
        return 1
    return 0 if any(tally.matched_programs or tally.known for tally in tallies) else 2
