"""A campaign: jobs go out until time is up, and their findings are sorted by cause."""

import math
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import replace

from autoscan.engine.result import Result
from autoscan.errors import UsageError
from autoscan.findings.folders import load_failure
from autoscan.fuzzing.causes import Evidence, Suspect, explanation
from autoscan.fuzzing.hands import Crew
from autoscan.fuzzing.jobs import Finding, Job, Outcome, Setup, Source, Specimen
from autoscan.fuzzing.ledger import Cause, Key, Ledger
from autoscan.fuzzing.planning import Planner
from autoscan.fuzzing.topics import GRAPHS, Topic
from autoscan.places import Place
from autoscan.report.results import Record, plain, write_results
from autoscan.runners.scan import DEFAULT_SHRINK_SECONDS

_POLL_SECONDS, _SAVE_SECONDS, _GRACE_SECONDS = 0.25, 20.0, 1.5
_SAVING_SHARE = 0.02  # of the time: workers that finish during a save wait for it
_MAX_ATTEMPTS, _MAX_FAULTS = 3, 20
_RECENT_PROGRAMS = 150
_LEAST_SHRINK_SECONDS, _SHRINKS_PER_CAMPAIGN = 1.0, 1000


class Campaign:
    def __init__(self, setup: Setup, places: Sequence[Place], say: Callable[[str], None]) -> None:
        self.setup, self.places, self._say = setup, list(places), say
        self.ledger = Ledger(setup.out)
        self.remarks: dict[str, None] = {}
        self.has_unfiled_failure = False
        self._planner = Planner(setup, places, self.ledger)
        self._evidence = Evidence()
        self._ids = {place.id: place for place in places}
        self._waiting: list[Job] = []  # they go before new work
        self._running: dict[str, tuple[Job, str, float]] = {}  # by slot: job, machine, start
        self._lacking: dict[Place, dict[str, str]] = defaultdict(dict)  # why, by machine
        self._faults: dict[Key, int] = defaultdict(int)
        self._recent: dict[Key, deque[frozenset[str]]] = defaultdict(
            lambda: deque(maxlen=_RECENT_PROGRAMS)
        )
        self.deadline = self._shrink_seconds = self._programs_left = 0.0
        self._next_save = self._earliest_save = -math.inf

    @property
    def causes(self) -> list[Cause]:
        """Those of the selected places and operators. An earlier run may have had others."""
        ops = self.setup.scope.ops
        return [
            cause
            for cause in self.ledger.causes
            if any(map(self._is_selected, cause.met_in))
            and (not ops or cause.is_recent or not cause.suspects[0].ops.isdisjoint(ops))
        ]

    def _is_selected(self, key: Key) -> bool:
        ops = self.setup.scope.ops
        return key[1] in self._ids and (not ops or key[0] in (*ops, GRAPHS.name))

    def run(
        self, crew: Crew, deadline: float, on_turn: Callable[[], None], programs: float = math.inf
    ) -> None:
        """Until `deadline`, by `time.monotonic`, or until so many programs have been tried and
        their failures are shrunk. The results are saved however it ends."""
        self.deadline, self._programs_left = deadline, programs
        share = (deadline - time.monotonic()) * max(len(crew.slots()), 1) / _SHRINKS_PER_CAMPAIGN
        self._shrink_seconds = min(max(share / 2, _LEAST_SHRINK_SECONDS), DEFAULT_SHRINK_SECONDS)
        self._recheck_earlier_causes()
        is_finished = False
        try:
            while self._turn(crew):
                if time.monotonic() > self._next_save:
                    self._save(is_finished=False)
                on_turn()
            self._remark_on_the_unfinished(crew)
            is_finished = True
        finally:
            self._save(is_finished=is_finished)

    def _turn(self, crew: Crew) -> bool:
        slots, left = crew.slots(), self.deadline - time.monotonic()
        for slot, machine in slots.items() if left > 0 else ():
            if slot not in self._running and (job := self._next_job(machine)):
                self._running[slot] = job, machine, time.monotonic()
                crew.submit(slot, replace(job, seconds=left))
        if left < -_GRACE_SECONDS or (not self._running and (slots or left <= 0)):
            return False
        for slot, outcome in crew.wait(_POLL_SECONDS):
            job, machine, _ = self._running.pop(slot)
            self._take(job, machine, outcome)
        return True

    def _next_job(self, machine: str) -> Job | None:
        def has(place: Place) -> bool:
            return machine not in self._lacking.get(place, ())

        for index, job in enumerate(self._waiting):
            if has(job.source.place):
                del self._waiting[index]
                return replace(job, filed=self._suspects(but=job.folder))
        promised = sum(job.programs for job, _, _ in self._running.values())
        room = self._programs_left - promised
        busy = [(job.source.topic, job.source.place) for job, _, _ in self._running.values()]
        if room < 1 or (choice := self._planner.choose(has, busy)) is None:
            return None
        place, topic, progress, programs = choice
        troubles = tuple(
            cause.suspects[0].traits
            for cause in self.ledger.causes
            if any(where.startswith(f"{place.table}-") for _, where in cause.met_in)
            # Screening keeps these out, and what passes it with their traits is worth a check.
            and (topic == GRAPHS or not cause.suspects[0].is_early)
        )
        return Job(
            Source(topic, place, troubles),
            filed=self._suspects(),
            batch=progress.batches,
            programs=int(min(programs, room)),
            candidates=self._planner.candidates(place, topic),
            is_costly=self._planner.is_costly(place),
            seen=progress.seen,
            recent=tuple(self._recent[topic.name, place.id]),
            shrink_seconds=self._shrink_seconds,
        )

    def _suspects(self, but: str = "") -> tuple[Suspect, ...]:
        return tuple(s for c in self.ledger.causes if c.folder != but for s in c.suspects)

    def _recheck_earlier_causes(self) -> None:
        for cause in self.causes:
            name, place = cause.met_in[0]
            if place not in self._ids or cause.is_flaky:
                continue
            try:
                saved = load_failure(self.ledger.folder(cause.folder))
            except UsageError:
                self.ledger.causes.remove(cause)  # so that it is found and filed again
                continue
            job = Job(
                Source(Topic("graphs", name), saved.place),
                specimen=Specimen(saved.case.model.SerializeToString(), saved.inputs),
                folder=cause.folder,
                shrink_seconds=0 if cause.is_shrunk else self._shrink_seconds,
            )
            self._waiting.append(job)

    # Taking in outcomes.

    def _take(self, job: Job, machine: str, outcome: Outcome | None) -> None:
        place, topic = job.source.place, job.source.topic
        if outcome is None:
            if job.attempt < _MAX_ATTEMPTS:
                self._waiting.append(replace(job, attempt=job.attempt + 1))
            else:
                self._note_fault(job, f"{_MAX_ATTEMPTS} workers died on one job")
            return
        if outcome.result.unavailable:
            self._lacking[place][machine] = outcome.result.unavailable
            self._waiting += [job] if job.specimen or job.attempt > 1 else []
            return
        self.remarks |= outcome.result.remarks
        if outcome.fault:
            self._note_fault(job, outcome.fault)
        if job.specimen:
            self._take_shrunk(job, outcome)
            return
        key = topic.name, place.id
        self.ledger.progress[key].add(outcome)
        if topic != GRAPHS:  # each graph is new anyway
            self._recent[key].extend(outcome.features)
        self._programs_left -= max(outcome.result.programs, 1)
        if outcome.fault and outcome.result.failed_checks and not outcome.repeats:
            self.has_unfiled_failure = True
        self._planner.spend(place, topic, outcome.seconds, outcome.result.programs)
        self._planner.note_candidates(place, topic, outcome.candidate_seconds)
        self._evidence.add(outcome.backend, outcome.observations)
        if outcome.is_exhausted:
            self._planner.retire(place, topic)
        for cause in self.ledger.causes if outcome.repeats else ():
            if not set(outcome.repeats).isdisjoint(cause.suspects):
                cause.meet(key)
        if outcome.finding:
            self._take_finding(job, outcome.finding)

    def _take_finding(self, job: Job, finding: Finding) -> None:
        place, topic = job.source.place, job.source.topic
        key = topic.name, place.id
        if cause := self._cause_of(finding.suspect):
            cause.meet(key)
            return
        self.ledger.store(finding)
        self.ledger.causes.append(Cause(finding.folder, finding.summary, [finding.suspect], [key]))
        self._planner.reward(place, topic)
        if finding.can_shrink:
            shrinking = Job(job.source, specimen=finding.specimen, folder=finding.folder)
            self._waiting.append(
                replace(shrinking, is_costly=job.is_costly, shrink_seconds=self._shrink_seconds)
            )
        self._say(f"Found: {finding.summary}")
        self._note_change()

    def _take_shrunk(self, job: Job, outcome: Outcome) -> None:
        cause = next((c for c in self.ledger.causes if c.folder == job.folder), None)
        if cause is None:
            return
        if outcome.has_passed and job.specimen and job.specimen.choices:
            self.ledger.mark_flaky(cause)
        elif outcome.has_passed:
            self._say(f"No longer fails: {cause.summary}")
            self.ledger.causes.remove(cause)
        elif finding := outcome.finding:
            if same := self._cause_of(finding.suspect, but=cause):
                same.suspects.append(finding.suspect)
                same.meet(*cause.met_in)
                self.ledger.causes.remove(cause)
            else:
                self.ledger.store(finding)
                cause.folder, cause.summary, cause.is_shrunk = finding.folder, finding.summary, True
                cause.suspects = list(dict.fromkeys([finding.suspect, *cause.suspects]))
            if all(other.folder != job.folder for other in self.ledger.causes):
                self.ledger.discard(job.folder)
        self._note_change()

    def _cause_of(self, suspect: Suspect, but: Cause | None = None) -> Cause | None:
        earlier = explanation(self._suspects(but.folder if but else ""), suspect)
        for cause in self.ledger.causes:
            if cause is not but and (
                earlier in cause.suspects
                or self._evidence.have_one_cause(cause.suspects[0], suspect)
            ):
                return cause
        return None

    def _note_fault(self, job: Job, what: str) -> None:
        place, topic = job.source.place, job.source.topic
        key = topic.name, place.id
        self._faults[key] += 1
        if self._faults[key] == 1:
            self.remarks[f"A job for {topic.name} on {place} ended early: {what}"] = None
        if self._faults[key] >= _MAX_FAULTS and not self.ledger.progress[key].programs:
            self._planner.retire(place, topic)

    def _remark_on_the_unfinished(self, crew: Crew) -> None:
        if not crew.slots():
            self.remarks["No worker was left to do the work."] = None
        for job, _, started in self._running.values():
            seconds, source = time.monotonic() - started, job.source
            self.remarks[
                f"Time ran out on a job for {source.topic.name} on {source.place}, "
                f"which had not answered in {seconds:.0f} s."
            ] = None

    # Results.

    def _note_change(self) -> None:
        """Save soon; but not at once, as that takes a while in a long campaign."""
        self._next_save = min(self._next_save, self._earliest_save)

    def _save(self, *, is_finished: bool) -> None:
        setup, started = self.setup, time.monotonic()
        run = {"command": "fuzz", "seed": setup.seed, "use_known": setup.use_known}
        self.ledger.save()
        write_results(
            setup.out, run | ({} if is_finished else {"unfinished": True}), self.records()
        )
        now = time.monotonic()
        self._earliest_save = now + (now - started) / _SAVING_SHARE
        self._next_save = now + _SAVE_SECONDS

    def records(self) -> list[Record]:
        causes: dict[Key, list[Cause]] = defaultdict(list)
        for cause in self.causes:
            for key in cause.met_in:
                causes[key].append(cause)
        records = [
            self.ledger.record(key, causes[key])
            for key, progress in sorted(self.ledger.progress.items())
            if self._is_selected(key) and progress.programs
        ]
        used = {record["place"] for record in records}
        for place, reasons in self._lacking.items():
            if place.id not in used:
                result = Result("fuzz", place, unavailable=next(iter(reasons.values())))
                records.append(result.record() | {"unavailable": True})
        if records and self.remarks:
            records[0]["remarks"] = list(self.remarks)
        return list(map(plain, records))
