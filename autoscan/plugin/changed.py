"""--scan-changed: leaving out the items that a change cannot affect, and saying what it missed."""

import itertools
from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import pytest

from autoscan.errors import UsageError
from autoscan.plugin.collecting import place_of, scan_class_of
from autoscan.text import counted, printable

if TYPE_CHECKING:
    from autoscan.plugin.running import Runner
    from autoscan.workers.reach import Reach

# The items that are left run again on other programs, within this share of a full run's time.
_SHARE_OF_A_FULL_RUN, _MOST_ROUNDS = 0.05, 4
_MOST_LISTED_FILES = 20


class Changed:
    def __init__(self, config: pytest.Config, runner: "Runner") -> None:
        self._pytest, self._runner = config, runner
        self._lines: set[tuple[str, int]] = set()
        self._reached: set[tuple[str, int]] = set()
        self._notes: dict[str, None] = {}
        self._must_reach = False
        self._reach: Reach | None = None  # of the process that runs the items

    @pytest.hookimpl(wrapper=True)  # after -k and the shards
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Any:
        from autoscan.changes.selection import affected_items

        yield
        runner = self._runner
        ours = {item: each for item in items if place_of(item) and (each := runner.mapped(item))}
        if not ours:
            return
        try:
            affected = affected_items(runner.engine_for(""), list(ours.values()))
        except UsageError as error:  # of a release that cannot be fetched: each item says so
            self._notes[str(error)] = None
            return
        left_out = {item for item, mapped in ours.items() if mapped not in affected.items}
        share = _seconds(ours.keys() - left_out) / (_seconds(ours) or 1)
        self._reach = runner.engine_for("").pool.reach
        runner.narrowed = affected.narrowed
        runner.rounds = min(max(int(_SHARE_OF_A_FULL_RUN / (share or 1)), 1), _MOST_ROUNDS)
        self._lines, self._must_reach = affected.lines, affected.is_all_python
        times = f", on {runner.rounds} times their programs" * (runner.rounds > 1)
        chosen = f"{len(ours) - len(left_out):,} of {counted(len(ours), 'item')}"
        self._notes = {f"The change can affect {chosen}, which ran{times}.": None} | affected.notes
        self._pytest.hook.pytest_deselected(items=[item for item in items if item in left_out])
        items[:] = [item for item in items if item not in left_out]

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if news := getattr(node, "workeroutput", {}).get("autoscan_changed"):
            lines, reached, notes, self._must_reach = news
            self._lines.update(map(tuple, lines))
            self._reached.update(map(tuple, reached))
            self._notes |= dict.fromkeys(notes)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        codes, option = pytest.ExitCode, self._pytest.option
        if self._reach:
            self._reached = self._reach.lines & self._lines
        if hasattr(self._pytest, "workeroutput"):
            news = sorted(self._lines), sorted(self._reached), list(self._notes), self._must_reach
            self._pytest.workeroutput["autoscan_changed"] = news
        elif session.exitstatus in (codes.OK, codes.NO_TESTS_COLLECTED) and self._notes:
            # Another shard may have reached them.
            is_missed = self._lines and not self._reached and self._must_reach
            is_red = is_missed and not option.scan_shard and not option.collectonly
            session.exitstatus = codes.TESTS_FAILED if is_red else codes.OK

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        missed = defaultdict(list)
        for file, number in sorted(self._lines - self._reached):
            missed[file].append(number)
        lines = list(self._notes)
        if self._lines and not self._pytest.option.collectonly:
            total = counted(len(self._lines), "changed line")
            lines.append(f"Programs reached {len(self._reached) or 'none'} of {total}.")
            listed = itertools.islice(missed.items(), _MOST_LISTED_FILES)
            lines += [f"Not reached: {file}:{_ranges(numbers)}" for file, numbers in listed]
            if (more := len(missed) - _MOST_LISTED_FILES) > 0:
                lines.append(f"Not reached: lines of {counted(more, 'more file')}")
        if lines:
            terminalreporter.section("autoscan: what changed")
        for line in lines:
            terminalreporter.write_line(printable(line))


def _seconds(items: Iterable[pytest.Item]) -> float:
    return sum(scan_class_of(item).seconds[place] for item in items if (place := place_of(item)))


def _ranges(numbers: list[int]) -> str:
    runs = itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
    spans = ([number for _, number in run] for _, run in runs)
    return ", ".join(f"{span[0]}-{span[-1]}" if span[1:] else str(span[0]) for span in spans)
