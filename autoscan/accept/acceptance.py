"""Accepting a whole run: its failures, its refusals, and what they hide."""

import contextlib
import functools
import itertools
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path

from autoscan.accept.acceptor import Acceptor, CannotAccept
from autoscan.accept.file import AcceptedFile, Entry
from autoscan.accept.reruns import root_of, run_again
from autoscan.accept.shares import shares_of
from autoscan.engine.core import Engine
from autoscan.errors import UsageError, suggest
from autoscan.known.rules import Issue
from autoscan.places import Config, Place
from autoscan.records.checks import GAPS, Check, Verdict
from autoscan.records.failures import load_facts
from autoscan.records.folders import load_failure
from autoscan.records.labels import Severity
from autoscan.records.results import Record
from autoscan.records.runs import StoredRun
from autoscan.report.grid import row_name
from autoscan.text import counted, first_line
from autoscan.workers.parallel import in_parallel

_MOST_RERUNS = 12
FURTHER_SEEDS = 5
# While more of a table's items fail on a seed, those that passed may well have done so by luck.
_SELDOM = 0.03
_FLAKY = "it is flaky, so no reproducer can be checked to fail"
Item = tuple[str, str]  # a test and a place


@dataclass
class Acceptance:
    acceptor: Acceptor
    only: Sequence[str] = ()
    jobs: int = 1
    seeds: int = FURTHER_SEEDS  # at most
    say: Callable[[str], None] = print
    # The items that stay red, and why.
    left: dict[Item, str] = field(default_factory=dict)
    _used: set[str] = field(default_factory=set)

    def accept(self, run: StoredRun, *, reruns: bool = True) -> None:
        self._require_patterns_used(run)
        self._accept_run(run, self._close_gaps(run), reruns)
        if reruns:
            self._try_further_seeds(run)
            changed = self.acceptor.changed
            self.settle(run, [r for r in run.records if changed & _operators(r)], set(), reruns)

    def _accept_run(self, run: StoredRun, refusing: set[Item], reruns: bool) -> None:
        self.acceptor.working.update(*map(_matched, run.records))
        if shares := shares_of(run.records, self.jobs):
            self._accept_shares(run, shares, refusing, reruns)
        done = {record.key for share in shares for record in share}
        rest = [record for record in run.records if record.key not in done]
        self.settle(run, rest, refusing, reruns)

    def _try_further_seeds(self, run: StoredRun) -> None:
        """Until one shows nothing new. What fails only there does not keep this run red."""
        left, suspects = dict(self.left), set[Item]()
        ran = [record for record in run.records if record.programs and self._may_run(record)]
        failed = self._accepted_items(run)
        for further in range(1, self.seeds + 1):
            if not (red := [record for record in ran if record.key in failed]):
                break
            suspects |= failed
            whole = set() if self.only else _often_red(red, ran)
            records, failed = [r for r in ran if r.key in suspects or r.table in whole], set()
            self.say(f"Trying fresh programs: {counted(len(records), 'item')} on another seed.")
            for rerun in self._run_again(run, records, further):
                self._accept_run(rerun, set(), reruns=False)
                failed |= self._accepted_items(rerun)
        self.left = left

    def _accepted_items(self, run: StoredRun) -> set[Item]:
        return {
            record.key
            for record in run.records
            if record.key not in self.left
            if any(self._is_chosen(run.folder / path) for path in record.failures)
        }

    def settle(
        self, run: StoredRun, records: list[Record], refusing: set[Item], reruns: bool
    ) -> None:
        """Accepts these records of the run, and all that is hidden behind them."""
        # Those of the other processes have run again since their entries changed.
        again = {r.key for r in records if self.acceptor.changed & _operators(r)}
        if reruns:
            self.acceptor.changed = set()
        again |= self._accept_refusals([r for r in records if r.key in refusing])
        again |= self._accept_failures(replace(run, records=records))
        latest = {record.key: record for record in run.records}
        for _ in range(_MOST_RERUNS if reruns else 0):
            changed, self.acceptor.changed = self.acceptor.changed, set()
            again |= {item for item, record in latest.items() if changed & _operators(record)}
            if not (records := [latest[i] for i in sorted(again) if self._may_run(latest[i])]):
                return
            self.say(f"Looking behind them: {counted(len(records), 'item')} run again.")
            again = set()
            for record in records:
                self.left.pop(record.key, None)
            for rerun in self._run_again(run, records):
                latest |= {record.key: record for record in rerun.records}
                again |= self._accept_failures(rerun, is_fresh=True)
        for item in again if reruns else ():
            self.left.setdefault(item, "it may hide more bugs: scan and accept again")

    def _run_again(
        self, run: StoredRun, records: list[Record], further: int = 0
    ) -> Iterator[StoredRun]:
        with tempfile.TemporaryDirectory(prefix="autoscan-accept-") as scratch:
            config = self.acceptor.engine.config
            yield from run_again(run, records, config, Path(scratch), self.jobs, further)

    def remove_fixed(self, run: StoredRun | None) -> Iterator[Entry]:
        """Issues whose reproducer always passes, and gaps of an operator that matched in `run`."""
        acceptor, engine = self.acceptor, self.acceptor.engine
        working = {pair for record in (run.records if run else ()) for pair in _matched(record)}
        for entry in list(acceptor.file.entries):
            rule = entry.rule
            if isinstance(rule, Issue):
                tables = engine.config.tables.values()
                own = [p for table in tables if table.name == rule.backend for p in table.places()]
                place = engine.matcher.home_of(rule, [rule.place] if rule.place else own)
                is_fixed = bool(place and engine.matcher.insist(rule, place, afresh=True).agrees)
            else:
                is_whole = len(rule.ops) == 1 and not rule.when and not rule.message
                is_fixed = is_whole and (rule.backend, *rule.ops) in working
            if is_fixed:
                acceptor.remove(entry)
                yield entry
        acceptor.file.save()

    def _accept_shares(
        self, run: StoredRun, shares: list[list[Record]], refusing: set[Item], reruns: bool
    ) -> None:
        acceptor, items = self.acceptor, sum(map(len, shares))
        acceptor.file.save()
        self.say(f"Experimenting on {counted(items, 'item')} in {len(shares)} processes.")
        config = acceptor.engine.config.with_accepted()
        work = functools.partial(_accept_share, config, self.only, refusing, reruns)
        runs = [replace(run, records=share) for share in shares]
        for accepted, left, was_stopped in in_parallel(work, runs):
            self.left |= left
            acceptor.was_stopped |= was_stopped
            for text, severity in accepted:
                acceptor.adopt(Entry(text, acceptor.file.path), severity)

    def _close_gaps(self, run: StoredRun) -> set[Item]:
        """The items whose refusals did not fail, for want of a list of gaps. Now there is one."""
        ran = [r for r in run.records if r.programs and not self.only and self._is_available(r)]
        places = {record.table: Place.parse(record.place) for record in ran}
        closed = {table for table, place in places.items() if self.acceptor.close_gaps(place)}
        return {
            record.key for record in ran if record.table in closed and record.checks.keys() & GAPS
        }

    def _accept_refusals(self, refusing: list[Record]) -> set[Item]:
        if refusing:
            self.say(f"Finding the gaps behind {counted(len(refusing), 'item')} with refusals.")
        for record in refusing:
            with contextlib.suppress(CannotAccept):  # the rerun tells
                if record.subject:
                    self.acceptor.accept_refusals(record.subject, Place.parse(record.place))
        return {record.key for record in refusing}

    def _accept_failures(self, run: StoredRun, *, is_fresh: bool = False) -> set[Item]:
        """Returns the items that may have more to show. If `is_fresh`, nothing was fixed since."""
        self.acceptor.working.update(*map(_matched, run.records))
        failed = [record for record in run.records if record.status == "failed"]
        if count := sum(len(record.failures) for record in failed):
            self.say(f"Experimenting on {counted(count, 'failure')}.")
        again = set()
        try:
            for record in failed:
                if not record.failures and not self.only:
                    self.left[record.key] = first_line(record.reason or "it has no folder")
                for path in record.failures:
                    try:
                        if self._is_chosen(run.folder / path):
                            if self._accept_folder(run.folder / path, record).agrees and is_fresh:
                                raise CannotAccept(_FLAKY)
                            again.add(record.key)
                    except (CannotAccept, UsageError) as error:
                        self.left[record.key] = first_line(str(error))
        finally:
            self.acceptor.file.save()
        return again - self.left.keys()

    def _accept_folder(self, folder: Path, record: Record) -> Check:
        if record.base:
            raise CannotAccept("the base build gets it right, and no entry excuses that")
        if load_facts(folder).item:
            raise CannotAccept("it needs the test's own code: see add_ignore_check_case")
        saved, acceptor = load_failure(folder), self.acceptor
        if reason := acceptor.engine.pool.why_unavailable(saved.place):
            raise CannotAccept(f"its place cannot run here: {reason}")
        if saved.facts.flaky:
            raise CannotAccept(_FLAKY)
        varies = "it varies" * bool(saved.facts.varies)
        verdict = Verdict.TIMEOUT if saved.facts.verdict == "timeout" else Verdict.ERROR
        check = Check(saved.case, saved.place, saved.inputs, verdict, varies=varies)
        return acceptor.accept(check, record.subject)

    def _is_chosen(self, folder: Path) -> bool:
        facts = load_facts(folder)
        names = [folder.name, str(Severity.of_facts(facts)), *facts.ops]
        pairs = itertools.product(self.only, names)
        chosen = {p for p, name in pairs if fnmatchcase(name.lower(), Path(p).name.lower())}
        self._used |= chosen
        return bool(chosen) or not self.only

    def _require_patterns_used(self, run: StoredRun) -> None:
        failed = [record for record in run.records if record.failures and self.only]
        for path in (path for record in failed for path in record.failures):
            with contextlib.suppress(UsageError):
                self._is_chosen(run.folder / path)
        for pattern in (pattern for pattern in self.only if pattern not in self._used):
            choices = [*Severity, *map(row_name, failed)]
            raise UsageError(f"--only {pattern} selects no failure. {suggest(pattern, choices)}")

    def _is_available(self, record: Record) -> bool:
        return not self.acceptor.engine.pool.why_unavailable(Place.parse(record.place))

    def _may_run(self, record: Record) -> bool:
        return bool(root_of(record)) and self._is_available(record)


def _accept_share(
    config: Config,
    only: Sequence[str],
    refusing: set[Item],
    reruns: bool,
    run: StoredRun,
) -> tuple[list[tuple[str, Severity]], dict[Item, str], bool]:
    """In a process of its own. It saves its entries itself, as its reruns read them."""
    with Engine(config) as engine:
        acceptance = Acceptance(Acceptor(engine, AcceptedFile(config.accepted_file)), only)
        acceptance.acceptor.working.update(*map(_matched, run.records))
        acceptance.settle(run, run.records, refusing, reruns)
    accepted = [(each.entry.text, each.severity) for each in acceptance.acceptor.accepted]
    return accepted, acceptance.left, acceptance.acceptor.was_stopped


def _often_red(red: list[Record], ran: list[Record]) -> set[str]:
    failed, sizes = (Counter(record.table for record in each) for each in (red, ran))
    return {table for table, count in failed.items() if count > _SELDOM * sizes[table]}


def _operators(record: Record) -> set[tuple[str, str]]:
    return {(record.table, op) for op in record.ops if record.programs}


def _matched(record: Record) -> set[tuple[str, str]]:
    support = record.support
    ops = [op for op, aspects in support.items() if "matched" in aspects.get("programs", ())]
    if record.matched_programs and (record.subject or len(record.ops) == 1):
        ops.append(row_name(record))  # older runs have no support data
    return {(record.table, op) for op in ops}
