"""Accepting a whole run: its failures, its refusals, and what they hide."""

import contextlib
import functools
import itertools
import tempfile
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
FURTHER_SEEDS = 2
_FLAKY = "it is flaky, so no reproducer can be checked to fail"
Item = tuple[str, str]  # a test and a place


@dataclass
class Acceptance:
    acceptor: Acceptor
    only: Sequence[str] = ()
    jobs: int = 1
    seeds: int = FURTHER_SEEDS  # on which the items that failed run too
    say: Callable[[str], None] = print
    # The items that stay red, and why.
    left: dict[Item, str] = field(default_factory=dict)
    _used: set[str] = field(default_factory=set)

    def accept(self, run: StoredRun, *, reruns: bool = True) -> None:
        self._require_patterns_used(run)
        self.acceptor.working.update(*map(_matched, run.records))
        refusing, shares = self._close_gaps(run), shares_of(run.records, self.jobs)
        if shares:
            self._accept_shares(run, shares, refusing, reruns)
        done = {record.key for share in shares for record in share}
        rest = [record for record in run.records if record.key not in done]
        self.settle(run, rest, refusing, reruns)

    def settle(
        self, run: StoredRun, records: list[Record], refusing: set[Item], reruns: bool
    ) -> None:
        """Accepts these records of the run, and all that is hidden behind them."""
        # Those of the other processes have run again since their entries changed.
        again = {r.key for r in records if self.acceptor.changed & _operators(r)}
        self.acceptor.changed = set()
        again |= self._accept_refusals([r for r in records if r.key in refusing])
        again |= self._accept_failures(replace(run, records=records))
        latest = {record.key: record for record in run.records}
        failed = [latest[item] for item in sorted(again) if self._may_run(latest[item])]
        for further in range(1, self.seeds + 1) if reruns and failed else ():
            self.say(f"Trying fresh programs: {counted(len(failed), 'item')} on another seed.")
            left = dict(self.left)  # what fails only there does not keep this run red
            for rerun in self._run_again(run, failed, further):
                self._accept_failures(rerun, is_fresh=True)
            self.left = left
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
        work = functools.partial(_accept_share, config, self.only, self.seeds, refusing, reruns)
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
    seeds: int,
    refusing: set[Item],
    reruns: bool,
    run: StoredRun,
) -> tuple[list[tuple[str, Severity]], dict[Item, str], bool]:
    """In a process of its own. It saves its entries itself, as its reruns read them."""
    with Engine(config) as engine:
        acceptance = Acceptance(
            Acceptor(engine, AcceptedFile(config.accepted_file)), only, seeds=seeds
        )
        acceptance.acceptor.working.update(*map(_matched, run.records))
        acceptance.settle(run, run.records, refusing, reruns)
    accepted = [(each.entry.text, each.severity) for each in acceptance.acceptor.accepted]
    return accepted, acceptance.left, acceptance.acceptor.was_stopped


def _operators(record: Record) -> set[tuple[str, str]]:
    return {(record.table, op) for op in record.ops if record.programs}


def _matched(record: Record) -> set[tuple[str, str]]:
    support = record.support
    ops = [op for op, aspects in support.items() if "matched" in aspects.get("programs", ())]
    if record.matched_programs and (record.subject or len(record.ops) == 1):
        ops.append(row_name(record))  # older runs have no support data
    return {(record.table, op) for op in ops}
