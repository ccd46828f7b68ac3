"""Hunt for distinct failures in operators, patterns, blocks and graphs, or in a model's parts.

Given the output folder of an earlier run, it goes on from there.
"""

import argparse
import contextlib
import math
import signal
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import filelock

from autoscan.cli.common import add_base_option, add_run_options
from autoscan.cpu import core_count
from autoscan.engine.backend_names import known_issues_of
from autoscan.errors import UsageError
from autoscan.fuzzing.campaign import Campaign
from autoscan.fuzzing.cluster import DaskExecutor
from autoscan.fuzzing.executors import Executor, LocalExecutor
from autoscan.fuzzing.jobs import Setup
from autoscan.fuzzing.pieces import CutModel, cut_model
from autoscan.fuzzing.topics import Scope
from autoscan.ops import spec_of
from autoscan.places import Selection, load_config
from autoscan.records import unmet_tables
from autoscan.report import terminal
from autoscan.text import counted, first_line, printable

_MAX_JOBS, _MAX_NODES, _MAX_LISTED = 1024, 1000, 30
_REDRAW_SECONDS, _LOG_SECONDS = 0.5, 30.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--time", type=float, required=True, metavar="SECONDS", help="to run for")
    parser.add_argument(
        "--op", action="append", default=[], metavar="NAME", help="only this operator; repeatable"
    )
    parser.add_argument(
        "--from",
        dest="models",
        action="append",
        default=[],
        type=Path,
        metavar="MODEL",
        help="only pieces of this model, and variations of them; repeatable",
    )
    parser.add_argument("--max-ops", type=int, metavar="N", help="the most nodes in a program")
    parser.add_argument(
        "--max-programs", type=int, metavar="N", help="stop early, after so many programs"
    )
    parser.add_argument("--jobs", type=int, metavar="N", help="by default, one for each core")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")
    add_run_options(parser)
    add_base_option(parser)


def run(arguments: argparse.Namespace) -> int:
    setup = _setup(arguments)  # the time to cut a large model is not the campaign's
    deadline = time.monotonic() + arguments.time
    selection = Selection(setup.config, arguments.place)
    places = selection.listed_places()
    with _sole_use_of(setup.out), _terminated_as_interrupted():
        display = _Display(deadline)
        campaign = Campaign(setup, places, display.say, selection.names)
        if campaign.state.histories:
            display.say(f"Resuming: {_status(campaign)}")
        executor = _executor(setup, arguments)
        try:
            with contextlib.closing(executor):
                programs = arguments.max_programs or math.inf
                campaign.run(executor, deadline, lambda: display.update(campaign), programs)
        finally:
            display.say(*_summary(campaign, arguments.out))
    if campaign.causes or campaign.problems:
        return 1
    if not any(r.status in ("passed", "xfailed") for r in campaign.records()):
        raise UsageError("Nothing was compared.")
    if unmet := unmet_tables(campaign.records()):
        display.say(*unmet)
    return 1 if unmet else 0


def _setup(arguments: argparse.Namespace) -> Setup:
    if not 0 < arguments.time < math.inf:
        raise UsageError(f"--time must be a number of seconds above 0, not {arguments.time:g}.")
    for option, count, most in (
        ("--jobs", arguments.jobs, _MAX_JOBS),
        ("--max-ops", arguments.max_ops, _MAX_NODES),
        ("--max-programs", arguments.max_programs, 2**53),
    ):
        if count is not None and not 1 <= count <= most:
            raise UsageError(f"{option} must be from 1 to {most:,}, not {count}.")
    ops = tuple(dict.fromkeys(spec_of(op).name for op in arguments.op))
    config = load_config(arguments.config).with_base(arguments.base)
    known_issues_of(config)  # a mistake in them would kill every worker
    scope = Scope(ops, arguments.max_ops, _models(arguments, ops))
    return Setup(config, arguments.out.absolute(), scope, arguments.seed, not arguments.no_known)


def _models(arguments: argparse.Namespace, ops: tuple[str, ...]) -> tuple[CutModel, ...]:
    models, wanted = [], [spec_of(op).op for op in ops]
    paths = list(dict.fromkeys(path.absolute() for path in arguments.models))
    for path in paths:
        model = cut_model(path, arguments.max_ops, wanted, arguments.seed)
        if sum(other.name == path.name for other in paths) > 1:  # each export is a model.onnx
            model = replace(model, name=str(path))
        pieces = counted(len(model.pieces), "piece")
        print(
            printable(f"{model.name}: {pieces}, for {model.nodes_in_pieces} of {model.nodes} nodes")
        )
        models.append(model)
    return tuple(models)


def _executor(setup: Setup, arguments: argparse.Namespace) -> Executor:
    if arguments.scheduler is not None:
        return DaskExecutor(setup, arguments.scheduler, arguments.jobs)
    cores = core_count()
    return LocalExecutor(setup, arguments.jobs or cores or 1)


@contextlib.contextmanager
def _sole_use_of(out: Path) -> Iterator[None]:
    lock = filelock.FileLock(out / ".fuzz.lock", blocking=False)
    try:
        out.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise UsageError(f"Another autoscan fuzz is writing to {out}.") from None
    except OSError as error:
        raise UsageError(f"Cannot write to the output folder {out}: {error.strerror}.") from None
    try:
        yield
    finally:
        lock.release()


@contextlib.contextmanager
def _terminated_as_interrupted() -> Iterator[None]:
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, earlier)


class _Display:
    """A line of progress that is redrawn in a terminal, and repeated now and then in a log."""

    def __init__(self, deadline: float) -> None:
        self._deadline, self._shown = deadline, time.monotonic()
        self._erase = "\r\033[K" if sys.stdout.isatty() else ""

    def say(self, *lines: str) -> None:
        print(self._erase + "\n".join(map(printable, lines)), flush=True)

    def update(self, campaign: Campaign) -> None:
        now = time.monotonic()
        if now - self._shown >= (_REDRAW_SECONDS if self._erase else _LOG_SECONDS):
            self._shown = now
            line = f"{max(self._deadline - now, 0):.0f} s left: {_status(campaign)}"
            print(self._erase + line, end="" if self._erase else "\n", flush=True)


def _status(campaign: Campaign) -> str:
    histories = campaign.state.histories.values()
    programs = counted(sum(each.result.programs for each in histories), "program")
    features = counted(len(set().union(*(each.coverage.tries for each in histories))), "feature")
    return f"{programs}, {features}, {counted(len(campaign.causes), 'distinct failure')}"


def _summary(campaign: Campaign, out: Path) -> list[str]:
    records = campaign.records()
    lines = ["", *(terminal.summary(records) if records else campaign.remarks)]
    lines += [
        f"Failed on {place}: {first_line(problem)}"
        for place, problems in campaign.problems.items()
        for problem in problems
    ][:_MAX_LISTED]
    return lines + terminal.failures(records, out)
