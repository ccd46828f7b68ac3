"""The engine behind pytest and every command: programs and a place in, verdicts out.

Each check takes the same three steps: execute it, judge it, and explain what failed.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from types import TracebackType
from typing import Any, Self

from autoscan.backends.protocol import Run
from autoscan.engine.allowances import with_hint
from autoscan.engine.backend_names import known_issues_of
from autoscan.engine.base import Base
from autoscan.engine.claims import why_unclaimed, within_release
from autoscan.engine.execution import Execution, Executions, RunRequest
from autoscan.engine.repeats import (
    ANOTHER_WRONG,
    VARIES,
    repeats_alone,
    repeats_in_a_scan,
    worst_run,
)
from autoscan.engine.result import Result
from autoscan.engine.rewrites import RewriteJudge
from autoscan.engine.second_reference import SecondReference
from autoscan.engine.timing import Timing, measure
from autoscan.engine.verdicts import judge
from autoscan.generate.trials import Trial
from autoscan.known.matcher import Matcher
from autoscan.known.rules import KnownIssues
from autoscan.oracle import Limits
from autoscan.places import Config, Place
from autoscan.places.claims import Claims
from autoscan.programs.data import LARGE_ELEMENTS
from autoscan.records.checks import Case, Check, Verdict
from autoscan.text import first_line
from autoscan.values import Feeds
from autoscan.workers.pool import Pool, Repeats
from autoscan.workers.process import RequestFailed

_DEATHS = (Verdict.CRASH, Verdict.TIMEOUT)  # of which an earlier overrun may be the cause
_FINAL = (Verdict.COMPILED, Verdict.UNDECIDED)  # more data would only repeat them
NEEDS_ITS_BATCH = (
    "It fails only when it is built in a batch, with cheaper code generation. Alone it matches."
)


class Engine:
    def __init__(self, config: Config, *, use_known: bool = True, timed: bool = False) -> None:
        self.config = config
        self.use_known = use_known
        self.timed = timed
        self.repeats = True
        self.pool = Pool(config, timed=timed)
        self.matcher = Matcher(lambda: self.known, config, self.pool, self.judge)
        self.second_reference = SecondReference(lambda: self.known)
        self.base = Base(self) if any(table.base for table in config.tables.values()) else None
        if config.known_issue_files:
            _ = self.known  # a mistake in them shows at once

    @cached_property
    def known(self) -> KnownIssues:
        return known_issues_of(self.config)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self.close()

    def close(self) -> None:
        self.pool.close()
        self.second_reference.close()
        if self.base:
            self.base.close()

    def base_of(self, place: Place) -> Base | None:
        return self.base if self.config.tables[place.table].base else None

    def claims(self, place: Place) -> Claims:
        """Those of its table, within the opsets that the backend's release loads."""
        claims = self.config.tables[place.table].claims
        return within_release(claims, self.pool.info(place).newest_versions)

    def why_cannot_run(self, result: Result) -> str | None:
        """Notes in `result` that its place is unavailable.

        A crash or a hang at start fails it, and so does a base that does not load.
        """
        place = result.place
        if reason := self.pool.why_unavailable(place):
            result.unavailable, result.details.unavailable = reason, True
            if failure := self.pool.start_failure(place):
                result.checks[failure.verdict] += 1
                result.failed_checks += 1
                result.unavailable = f"{reason}\n{failure.detail}".strip()
            return reason
        info = self.pool.info(place)
        result.details.backend, result.passes = str(info), info.passes
        if left_out := self.config.tables[place.table].claims.left_out():
            result.details.left_out_by_claims = left_out
        if base := self.base_of(place):
            if reason := base.why_unavailable(place):
                result.unavailable, result.failed_checks = reason, result.failed_checks + 1
                return reason
            result.base = str(base.info(place))
            if base.is_the_build_under_test(place):
                same = f"The base of {place.table} is the build under test, so nothing can be new."
                result.remarks[same] = None
        return None

    def check(
        self, case: Case, place: Place, inputs: Feeds, execution: Execution | None = None
    ) -> Check:
        """One that stands by itself. The place must be available: see `why_cannot_run`."""
        return self._explained(self.judge(case, place, inputs, execution))

    def checks(self, case: Case, place: Place, data_sets: Sequence[Feeds]) -> list[Check]:
        return next(self.checks_of_each([Trial(case, list(data_sets))], place))

    def checks_of_each(self, trials: Sequence[Trial], place: Place) -> Iterator[list[Check]]:
        """Each program's checks, which stop where more data would tell nothing new.

        The first program and the large ones are built alone. The backend may batch the others.
        """
        jobs: list[RunRequest] = []
        steps: list[list[int | Execution]] = []  # for each data set, its job or its refusal
        for trial in trials:
            case, data, own = trial.case, trial.data_sets, list[int | Execution]()
            may_batch = bool(steps) and trial.nbytes < LARGE_ELEMENTS
            steps.append(own)
            for index, inputs in enumerate(data):
                if refusal := self._refusal(case, place, inputs):
                    own.append(refusal)
                    break
                own.append(len(jobs))
                repeats = repeats_in_a_scan(self.pool, case, place, inputs, index, len(data))
                jobs.append(
                    RunRequest(case, inputs, repeats if self.repeats else Repeats(), may_batch)
                )
        executions, is_damaged = Executions(self.pool, place, jobs), False
        for trial, own in zip(trials, steps, strict=True):
            checks: list[Check] = []
            for inputs, step in zip(trial.data_sets, own, strict=False):
                execution = executions[step] if isinstance(step, int) else step
                check = self.judge(trial.case, place, inputs, execution)
                has_died = check.verdict in _DEATHS  # each further data set would cost a worker
                check = self._explained(check, is_batched=execution.is_batched)
                is_damaged |= self.pool.may_be_damaged(place)
                if is_damaged and check.verdict in _DEATHS:
                    self.pool.restart(place)
                    check, has_died = self.check(trial.case, place, inputs), False
                elif check.failed and execution.is_batched:
                    check = self._alone(check)
                elif base := self.base_of(place):
                    check = base.sampled(check) if trial is trials[0] else check
                checks.append(check)
                if check.failed or has_died or not check.built or check.verdict in _FINAL:
                    break
            yield checks

    def _alone(self, check: Check) -> Check:
        """A verdict must not depend on a program's neighbours."""
        alone = self.check(check.case, check.place, check.inputs)
        if alone.verdict is not Verdict.MATCH:
            return alone
        if base := self.base_of(check.place):
            check = base.explain_in_a_batch(check)
        return replace(check, message=f"{check.message}\n{NEEDS_ITS_BATCH}")

    def execute(
        self, case: Case, place: Place, inputs: Feeds, *, may_batch: bool = False
    ) -> Execution:
        if refusal := self._refusal(case, place, inputs):
            return refusal
        repeats = repeats_alone(self.pool, case, place, inputs) if self.repeats else Repeats()
        jobs = [RunRequest(case, inputs, repeats, may_batch)]
        done = Executions(self.pool, place, jobs)[0]
        has_died = done.failure and done.failure.verdict in _DEATHS
        if has_died and self.pool.may_be_damaged(place):
            self.pool.restart(place)
            return Executions(self.pool, place, jobs)[0]
        return done

    def _refusal(self, case: Case, place: Place, inputs: Feeds) -> Execution | None:
        """For a program that is not sent, as the device or its release does not take it."""
        table = self.config.tables[place.table]
        case.reference.limits = Limits.of(table)
        reason = why_unclaimed(table.claims, case, inputs, self.pool.info(place).newest_versions)
        return Execution(failure=RequestFailed(Verdict.UNSUPPORTED, reason)) if reason else None

    def judge(
        self, case: Case, place: Place, inputs: Feeds, execution: Execution | None = None
    ) -> Check:
        """A verdict that knows nothing of known issues, gaps and the base."""
        is_witness = self.second_reference.is_backend_of(self.pool.info(place))
        witness = None if is_witness else lambda: self.second_reference.outputs(case, inputs)
        table = self.config.tables[place.table]
        first = execution or self.execute(case, place, inputs)

        def verdict(each: Execution) -> Check:
            return judge(self.pool, case, place, inputs, witness, table, each)

        if first.run and first.run.evidence.rewritten is not None:
            return RewriteJudge(case, inputs, first, verdict, self.second_reference).check()
        if (check := worst_run(first, verdict)).symptom == "shape":
            self.pool.note_damage(place)
        return check

    def _explained(self, check: Check, *, is_batched: bool = False) -> Check:
        """By the base build if there is one, and else by known issues and gaps."""
        if check.verdict is Verdict.MATCH:
            return check
        if base := self.base_of(check.place):
            check = base.explain(check, is_batched=is_batched)
        else:
            with self.repeating(True):  # a race's reproducer may need many runs
                check = self.matcher.explain(check, use_issues=self.use_known)
        is_wrong = check.verdict is Verdict.MISMATCH
        return with_hint(check, self.config.tables[check.place.table]) if is_wrong else check

    def check_remotely(self, case: Case, place: Place, refusal: Verdict, *call: Any) -> Check:
        """For a program that only the backend can compare, such as its low-level IR.

        `call` is a function and its arguments. It gives None, or what is wrong as `text` and
        whether the backend `refused`.
        """

        def check_in(pool: Pool) -> Check:
            try:
                wrong = pool.request(place, "call", *call)
            except RequestFailed as failure:
                said = failure.verdict, failure.message
                return Check(case, place, {}, *said, detail=failure.detail, built=False)
            if not wrong:
                return Check(case, place, {}, Verdict.MATCH)
            return Check(
                case, place, {}, refusal if wrong.refused else Verdict.MISMATCH, wrong.text
            )

        if (check := check_in(self.pool)).verdict is Verdict.MATCH:
            return check
        if base := self.base_of(place):
            return base.beside(check, check_in(base.engine.pool))
        if self.use_known and case.excuse and (note := case.excuse(check)) is not None:
            return replace(check, verdict=Verdict.KNOWN, known=(note,))
        return check

    def fails_screening(self, case: Case, place: Place) -> bool:
        """Whether the backend's cheap first steps show a failure already."""
        if why_unclaimed(self.claims(place), case):
            return False
        return any(self.pool.screen(place, [case.model.SerializeToString()]))

    def annotate(self, result: Result) -> None:
        """With the remarks since the last call, such as that a known issue is fixed, and with
        its issues' titles: a report may be made where the user's files are not."""
        result.remarks |= dict.fromkeys(self.matcher.remarks)
        self.matcher.remarks.clear()
        if result.known:
            result.known_titles |= {
                i.id: i.caption for i in self.known.issues if i.id in result.known
            }

    @contextmanager
    def repeating(self, is_on: bool) -> Iterator[None]:
        """Off, each check is one run: enough to minimise a failure that shows in every run."""
        before, self.repeats = self.repeats, is_on
        try:
            yield
        finally:
            self.repeats = before

    def with_variation(self, check: Check) -> Check:
        """Notes whether a wrong result stays the same from run to run."""
        if check.varies or check.symptom not in ("value", "special"):
            return check
        case, place, inputs = check.case, check.place, check.inputs
        with self.repeating(True):
            first = self.execute(case, place, inputs)
        runs = [first.run, *(each.outcome for each in first.later if not each.follows_decoy)]
        for run in (run for run in runs if isinstance(run, Run)):
            other = self.judge(case, place, inputs, replace(first, run=run, later=()))
            if first_line(other.message) != first_line(check.message):  # the rest are remarks
                how = ANOTHER_WRONG if other.failed else "the right"
                return replace(check, varies=f"{VARIES}the same inputs also gave {how} result.")
        return check

    def timings(self, check: Check) -> list[Timing]:
        """Empty unless times were asked for, and the program gave a result."""
        timing = measure(self.pool, check) if self.timed else None
        return [timing] if timing else []
