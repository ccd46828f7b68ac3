"""List the places, and for each unavailable one why and how to fix it."""

import argparse
from collections import defaultdict
from collections.abc import Iterable

from autoscan.cli.common import add_place_options
from autoscan.places import Place, Selection, load_config
from autoscan.workers.pool import Pool


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_place_options(parser)
    parser.add_argument("--ids", action="store_true", help="print one line for each place")


def run(arguments: argparse.Namespace) -> int:
    config = load_config(arguments.config)
    by_table: dict[str, list[Place]] = defaultdict(list)
    for place in Selection(config, arguments.place).listed_places():
        by_table[place.table].append(place)
    pool = Pool(config)
    try:
        for table, places in by_table.items():
            by_reason: dict[str | None, list[Place]] = defaultdict(list)
            for place in places:
                by_reason[pool.why_unavailable(place)].append(place)
            for reason, group in by_reason.items():
                state = f"unavailable: {reason}" if reason else f"ready ({pool.info(group[0])})"
                for name in map(str, group) if arguments.ids else [_pattern(table, group)]:
                    print(
                        f"{name}  {state}" if arguments.ids else f"{table}: {state}\n    {name}",
                        flush=True,
                    )
    finally:
        pool.close()
    disabled = [name for name, table in config.tables.items() if not table.enabled]
    if disabled and not arguments.place:
        print(f"\nThese run only when --place names them: {', '.join(disabled)}")
    return 0


def _pattern(table: str, places: list[Place]) -> str:
    axes = zip(*((p.precision, p.layout, f"t{p.threads}") for p in places), strict=True)
    return "-".join([table, *map(_braces, axes)])


def _braces(values: Iterable[object]) -> str:
    distinct = list(dict.fromkeys(map(str, values)))
    return distinct[0] if len(distinct) == 1 else f"{{{','.join(distinct)}}}"
