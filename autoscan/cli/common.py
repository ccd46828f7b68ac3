"""The options and the ending that the commands share."""

import argparse
from collections.abc import Iterable
from pathlib import Path

from autoscan.engine.core import Engine
from autoscan.engine.result import Result
from autoscan.places import DataLayoutType, Place, PrecisionType, Selection, load_config
from autoscan.plugin.options import BASE_HELP
from autoscan.records import DEFAULT_OUT, unmet_tables
from autoscan.text import printable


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


def add_base_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--base", metavar="BUILD", help=BASE_HELP)


def engine_for(arguments: argparse.Namespace) -> Engine:
    config = load_config(arguments.config).with_base(vars(arguments).get("base"))
    return Engine(config, use_known=not arguments.no_known)


def places_for_a_model(selection: Selection) -> list[Place]:
    """A target or variant stands for its plainest place; a glob over ids is taken as it is."""

    def oddness(place: Place) -> tuple[bool, bool]:
        return place.precision is not PrecisionType.FP32, place.layout is not DataLayoutType.NCHW

    listed = selection.listed_places()
    by_id = Selection(selection.config, [p for p in selection.patterns if "-" in p])
    by_table = Selection(selection.config, [p for p in selection.patterns if "-" not in p])
    first: dict[str, Place] = {}
    if by_table.patterns or not selection.patterns:
        for place in sorted(filter(by_table.selects, listed), key=oddness):
            first.setdefault(place.table, place)
    return [p for p in listed if first.get(p.table) == p or (by_id.patterns and by_id.selects(p))]


def exit_status(results: Iterable[Result]) -> int:
    results = list(results)
    if any(result.failed_checks for result in results):
        return 1
    if not any(result.matched_programs or result.known_programs for result in results):
        return 2
    unmet = unmet_tables(result.record() for result in results)
    for sentence in unmet:
        print(printable(sentence))
    return 1 if unmet else 0
