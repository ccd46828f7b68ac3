"""A campaign: jobs go out until time is up, and their findings are sorted by cause."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from autoscan.engine.result import Result
from autoscan.errors import UsageError
from autoscan.fuzzing.correlation import Correlation, has_room_among
from autoscan.fuzzing.executors import Executor
from autoscan.fuzzing.jobs import Folder, Job, Outcome, Recheck, Setup
from autoscan.fuzzing.scheduler import Scheduler
from autoscan.fuzzing.state import Cause, Key, State
from autoscan.fuzzing.topics import Topic
from autoscan.places import Place
from autoscan.records import Record, ResultsFile, RunSettings
from autoscan.records.folders import load_failure, new_folder
from autoscan.records.labels import Severity
from autoscan.runners.scan import DEFAULT_SHRINK_SECONDS
from autoscan.triage.dedup import Seen
from autoscan.triage.signature import Signature

_POLL_SECONDS, _SAVE_SECONDS, _GRACE_SECONDS = 0.25, 20.0, 1.5
_SAVING_SHARE = 0.02  # of the time: workers that finish during a save wait for it
_WAITING_SHARE = 0.04  # of the time, to tell a hang from a slow compile
_MAX_ATTEMPTS, _MAX_FAULTS = 3, 20
_LEAST_SHRINK_SECONDS, _SHRINKS_PER_CAMPAIGN = 1.0, 1000


class Campaign:
    def __init__(
        self,
        setup: Setup,
        places: Sequence[Place],
        say: Callable[[str], None],
        is_required: Callable[[str], bool] = lambda table: False,
    ) -> None:
        self._is_required = is_required
        self.setup, self.places, self._say = setup, list(places), say
        self.state = State(setup.out)
        self.remarks: dict[str, None] = {}
        # What fails the campaign and has no folder: our own bugs, and backends that crash at start.
        self.problems: dict[Place, dict[str, None]] = defaultdict(dict)
        self._scheduler = Scheduler(setup, places, self.state)
        self._correlation = Correlation()
        self._ids = {place.id: place for place in places}
        self._waiting: list[Job] = []  # they go before new work
        self._running: dict[str, tuple[Job, str, float]] = {}  # by slot: job, machine, start
        self._lacking: dict[Place, dict[str, str]] = defaultdict(dict)  # why, by machine
        self._faults: dict[Key, int] = defaultdict(int)
        self.deadline = self._shrink_seconds = self._programs_left = 0.0
        self._waiting_seconds_left = 0.0
        self._next_save = self._earliest_save = -math.inf

    @property
    def causes(self) -> list[Cause]:
        """Those of the selected places and operators. An earlier run may have had others."""
        ops = self.setup.scope.ops
        return [
            cause
            for cause in self.state.causes
            if any(map(self._is_selected, cause.met_in))
            and (not ops or cause.is_recent or not cause.signatures[0].ops.isdisjoint(ops))
        ]

    def _is_selected(self, key: Key) -> bool:
        return key[1] in self._ids and self.setup.scope.has_topic(key[0])

    def run(
        self,
        executor: Executor,
        deadline: float,
        on_turn: Callable[[], None],
        programs: float = math.inf,
    ) -> None:
        """Until `deadline`, by `time.monotonic`, or until so many programs have been tried.
        The results are saved however it ends."""
        self.deadline, self._programs_left = deadline, programs
        seconds = (deadline - time.monotonic()) * max(len(executor.slots()), 1)
        share, self._waiting_seconds_left = (
            seconds / _SHRINKS_PER_CAMPAIGN,
            seconds * _WAITING_SHARE,
        )
        self._shrink_seconds = min(max(share / 2, _LEAST_SHRINK_SECONDS), DEFAULT_SHRINK_SECONDS)
        self._recheck_earlier_causes()
        setup = self.setup
        run = RunSettings(command="fuzz", seed=setup.seed, use_known=setup.use_known)
        with ResultsFile(setup.out, run) as file:
            try:
                while self._turn(executor):
                    if time.monotonic() > self._next_save:
                        self._save(file)
                    on_turn()
                self._remark_on_the_unfinished(executor)
            finally:
                self._save(file)

    def _turn(self, executor: Executor) -> bool:
        slots, left = executor.slots(), self.deadline - time.monotonic()
        for slot, machine in slots.items() if left > 0 else ():
            if slot not in self._running and (job := self._next_job(machine)):
                self._running[slot] = job, machine, time.monotonic()
                executor.submit(slot, replace(job, seconds=left))
        if left < -_GRACE_SECONDS or (not self._running and (slots or left <= 0)):
            return False
        for slot, outcome in executor.wait(_POLL_SECONDS):
            job, machine, _ = self._running.pop(slot)
            self._take(job, machine, outcome)
        return True

    def _next_job(self, machine: str) -> Job | None:
        def has(place: Place) -> bool:
            return machine not in self._lacking.get(place, ())

        for index, job in enumerate(self._waiting):
            if has(job.place):
                del self._waiting[index]
                return replace(job, filed=self._signatures())
        promised = sum(job.programs for job, _, _ in self._running.values())
        room = self._programs_left - promised
        busy = [(job.topic, job.place) for job, _, _ in self._running.values()]
        if room < 1 or (choice := self._scheduler.choose(has, busy)) is None:
            return None
        place, topic, history, programs = choice
        troubles = tuple(
            cause.signatures[0].features
            for cause in self.state.causes
            if any(where.startswith(f"{place.table}-") for _, where in cause.met_in)
        )
        is_covering = self._scheduler.is_covering(place, topic)
        return Job(
            topic,
            place,
            troubles=troubles,
            filed=self._signatures(),
            batch=history.batches,
            programs=int(min(programs, room)),
            is_covering=is_covering,
            is_costly=self._scheduler.is_costly(place),
            is_plain=not is_covering and self._scheduler.wants_plain(place),
            may_wait=self._waiting_seconds_left > 0,
            coverage=history.coverage,
            shrink_seconds=self._shrink_seconds,
        )

    def _signatures(self) -> tuple[Signature, ...]:
        return tuple(each for cause in self.state.causes for each in cause.signatures)

    def _recheck_earlier_causes(self) -> None:
        for cause in self.causes:
            name, place = cause.met_in[0]
            if place not in self._ids:
                continue
            try:
                saved = load_failure(self.state.folder(cause.folder))
            except UsageError:
                self.state.causes.remove(cause)  # so that it is found and filed again
                continue
            if not saved.facts.flaky and not saved.case.earlier:
                recheck = Recheck(cause.folder, saved.case.model.SerializeToString(), saved.inputs)
                self._waiting.append(Job(Topic("graphs", name), saved.place, recheck=recheck))

    # Taking in outcomes.

    def _take(self, job: Job, machine: str, outcome: Outcome | None) -> None:
        place, topic = job.place, job.topic
        if outcome is None:
            if job.attempt < _MAX_ATTEMPTS:
                self._waiting.append(replace(job, attempt=job.attempt + 1))
            else:
                self._note_fault(job, f"{_MAX_ATTEMPTS} workers died on one job")
            return
        if outcome.result.unavailable:
            self._lacking[place][machine] = outcome.result.unavailable
            if outcome.result.failed_checks:
                self.problems[place][outcome.result.unavailable] = None
            self._waiting += [job] if job.recheck or job.attempt > 1 else []
            return
        self.remarks |= outcome.result.remarks
        if outcome.fault:
            self._note_fault(job, outcome.fault)
        if job.recheck:
            for cause in self.state.causes[:] if outcome.has_passed else ():
                if cause.folder == job.recheck.folder:
                    self._say(f"No longer fails: {cause.summary}")
                    self.state.causes.remove(cause)
            return
        self.state.histories[job.key].add(job.coverage, outcome)
        self._programs_left -= max(outcome.result.programs, not job.is_covering)
        self._scheduler.spend(place, topic, outcome.seconds, outcome.result.programs)
        self._scheduler.spend_on_triage(place, topic, outcome.triage_seconds)
        if not job.is_covering:
            self._scheduler.note_time(place, job.is_plain, outcome.seconds + outcome.triage_seconds)
        self._waiting_seconds_left -= outcome.waiting_seconds
        self._correlation.add(outcome.observations)
        if job.is_covering:
            self.state.histories[job.key].is_covered = outcome.is_exhausted or bool(outcome.fault)
        elif outcome.is_exhausted:
            self._scheduler.retire(place, topic)
        for cause in self.state.causes if outcome.met_again else ():
            if not outcome.met_again.isdisjoint(cause.signatures):
                cause.meet(job.key)
        for folder in outcome.folders:
            self._take_folder(job, folder)

    def _take_folder(self, job: Job, folder: Folder) -> None:
        new = folder.signature
        earlier = Seen(self._signatures()).explanation(new)  # another worker may have been quicker
        firsts = [cause.signatures[0] for cause in self.state.causes]
        # To lose a wrong result is worse than to file one twice.
        is_kept = folder.severity is Severity.WRONG and has_room_among(firsts, new)
        for cause, first in zip(self.state.causes, firsts, strict=True):
            is_alike = not is_kept and self._correlation.have_one_cause(first, new)
            if earlier in cause.signatures or is_alike:
                cause.signatures.append(new)
                cause.meet(job.key)
                return
        with new_folder(self.state.folder(folder.name)) as partial:
            for name, content in folder.files.items():
                (partial / name).parent.mkdir(parents=True, exist_ok=True)
                (partial / name).write_bytes(content)
        cause = Cause(folder.name, folder.summary, [new], [job.key], folder.is_early)
        self.state.causes.append(cause)
        if folder.severity in (Severity.WRONG, Severity.CRASH):
            self._scheduler.reward(job.place, job.topic)
        self._say(f"Found: {folder.summary}")
        # Soon; but not at once, as saving takes a while in a long campaign.
        self._next_save = min(self._next_save, self._earliest_save)

    def _note_fault(self, job: Job, what: str) -> None:
        place, topic, key = job.place, job.topic, job.key
        self._faults[key] += 1
        if self._faults[key] == 1:
            self.problems[place][f"autoscan itself failed on a job for {topic.name}: {what}"] = None
        if self._faults[key] >= _MAX_FAULTS and not self.state.histories[key].result.programs:
            self._scheduler.retire(place, topic)

    def _remark_on_the_unfinished(self, executor: Executor) -> None:
        if not executor.slots():
            self.remarks["No worker was left to do the work."] = None
        for job, _, started in self._running.values():
            seconds = time.monotonic() - started
            self.remarks[
                f"Time ran out on a job for {job.topic.name} on {job.place}, "
                f"which had not answered in {seconds:.0f} s."
            ] = None

    # Results.

    def _save(self, file: ResultsFile) -> None:
        started = time.monotonic()
        self.state.save()
        file.replace(self.records())
        now = time.monotonic()
        self._earliest_save = now + (now - started) / _SAVING_SHARE
        self._next_save = now + _SAVE_SECONDS

    def records(self) -> list[Record]:
        causes: dict[Key, list[Cause]] = defaultdict(list)
        for cause in self.causes:
            for key in cause.met_in:
                causes[key].append(cause)
        records = [
            self.state.record(key, causes[key])
            for key, history in sorted(self.state.histories.items())
            if self._is_selected(key) and history.result.programs
        ]
        for place, problems in self.problems.items():
            records.append(Result("fuzz", place, complaint="\n".join(problems)).record())
        used = {record.place for record in records}
        for place, reasons in self._lacking.items():
            if place.id not in used:
                result = Result("fuzz", place, unavailable=next(iter(reasons.values())))
                result.details.unavailable = True
                records.append(result.record())
        for record in records:
            record.required = self._is_required(record.table)
        if records and self.remarks:
            records[0].remarks = list(self.remarks)
        return records
