"""Record a run's failures and refusals as known issues and gaps, which later runs here use."""

import argparse
import functools
import os
from pathlib import Path

from autoscan.accept.acceptance import FURTHER_SEEDS, Acceptance
from autoscan.accept.acceptor import Acceptor
from autoscan.accept.file import AcceptedFile, Entry
from autoscan.cpu import core_count
from autoscan.engine.core import Engine
from autoscan.errors import UsageError
from autoscan.places import load_config
from autoscan.records.runs import load_run
from autoscan.report.terminal import listing
from autoscan.text import counted, first_line, printable
from autoscan.triage.reduce import STOPPED

_MAX_LISTED = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", nargs="?", type=Path, metavar="DIR", help="a run's output folder")
    parser.add_argument(
        "--only",
        action="append",
        default=[],
        metavar="PATTERN",
        help="an operator, a severity or a failure's folder; globs work; repeatable",
    )
    parser.add_argument(
        "--remove-fixed", action="store_true", help="first remove the issues that are fixed"
    )
    parser.add_argument(
        "--no-rerun", action="store_true", help="do not run the tests again to find hidden bugs"
    )
    parser.add_argument(
        "--seeds",
        type=int,
        default=FURTHER_SEEDS,
        metavar="N",
        help="the most further seeds to try; by default %(default)s",
    )
    parser.add_argument(
        "-n",
        "--jobs",
        type=int,
        default=core_count(),
        metavar="N",
        help="processes; by default, one for each core",
    )
    parser.add_argument("--config", type=Path, metavar="FILE", help="use this as places.toml")


def run(arguments: argparse.Namespace) -> int:
    if not arguments.run and not arguments.remove_fixed:
        raise UsageError("Name a run's output folder, such as autoscan-out, or --remove-fixed.")
    results = load_run(arguments.run) if arguments.run else None
    config = load_config(arguments.config)
    with Engine(config) as engine:
        acceptor = Acceptor(engine, AcceptedFile(config.accepted_file))
        say = functools.partial(print, flush=True)
        acceptance = Acceptance(acceptor, arguments.only, arguments.jobs, arguments.seeds, say)
        if arguments.remove_fixed:
            fixed = list(acceptance.remove_fixed(results))
            print(
                *(f"removed  {_headline(entry)}" for entry in fixed),
                sep="\n",
                end="\n" * bool(fixed),
            )
            print(f"Removed {len(fixed)} that are fixed.")
        if results:
            acceptance.accept(results, reruns=not arguments.no_rerun)
            print(*_lines(acceptance), sep="\n")
    return 1 if acceptance.left else 0


def _lines(acceptance: Acceptance) -> list[str]:
    accepted = sorted(acceptance.acceptor.accepted, key=lambda a: (a.severity.rank, a.entry.order))
    lacking = [a.entry for a in accepted if a.entry.is_gap and not a.entry.rule.message]
    lines = []
    for each in (each for each in accepted if each.entry not in lacking):
        when = each.entry.rule.when
        lines.append(f"{'gap' if each.entry.is_gap else each.severity:8} {_headline(each.entry)}")
        lines.append(f"{'':8}   when {when.text}" if when else f"{'':8}   in any program")
    for table in dict.fromkeys(entry.rule.backend for entry in lacking):
        ops = (op for entry in lacking if entry.rule.backend == table for op in entry.rule.ops)
        lines.append(f"{'gap':8} {table} lacks {', '.join(ops)}")
    rows = [[f"{test}[{place}]", why] for (test, place), why in sorted(acceptance.left.items())]
    gaps = sum(each.entry.is_gap for each in accepted)
    what = f"{counted(len(accepted) - gaps, 'issue')} and {counted(gaps, 'gap')}"
    where = os.path.relpath(acceptance.acceptor.file.path)
    ending = f"Accepted {what} in {where}." if accepted else "There was nothing new to accept."
    return [
        *map(printable, lines),
        *listing("Not accepted", rows, _MAX_LISTED),
        *[STOPPED] * acceptance.acceptor.was_stopped,
        "",
        printable(ending),
    ]


def _headline(entry: Entry) -> str:
    name = getattr(entry.rule, "id", entry.rule.backend)
    return printable(f"{name}: {first_line(entry.rule.title, 110)}")
