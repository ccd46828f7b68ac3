"""The engine behind pytest and every command: a case and a place in, a verdict out."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from itertools import zip_longest
from types import TracebackType
from typing import Any, Self

from autoscan.backends.protocol import Run
from autoscan.engine.allowances import with_hint
from autoscan.engine.backend_names import known_issues_of
from autoscan.engine.claims import why_unclaimed
from autoscan.engine.execution import Execution, Job, execute, execute_together, repeated
from autoscan.engine.known_issues import IssueMatcher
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
from autoscan.findings.checks import Case, Check, Verdict
from autoscan.findings.known import Issue, KnownIssues
from autoscan.generate.cache import expectations_of, users_code
from autoscan.generate.trials import Trial
from autoscan.oracle import Limits
from autoscan.places import Config, Place
from autoscan.text import first_line
from autoscan.values import Feeds
from autoscan.workers.pool import Pool, Repeats
from autoscan.workers.process import RequestFailed

# Of data and expected results, for programs that are checked together.
BATCH_BYTES = 32 << 20


class Engine:
    def __init__(self, config: Config, *, use_known: bool = True, timed: bool = False) -> None:
        self.config = config
        self.use_known = use_known
        self.timed = timed
        self.pool = Pool(config, timed=timed)
        self.matcher = IssueMatcher(lambda: self.known, config, self.pool, self.judge)
        self._repeats, self._is_batch_damaged = True, False
        self.second_reference = SecondReference(lambda: self.known)
        if config.known_issue_files:
            _ = self.known  # a mistake in them shows at once

    @cached_property
    def known(self) -> KnownIssues:
        return known_issues_of(self.config)

    @cached_property
    def users_code(self) -> str:
        return users_code()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self.close()

    def close(self) -> None:
        self.pool.close()
        self.second_reference.close()

    def why_cannot_run(self, result: Result) -> str | None:
        """Notes in `result` that its place is unavailable. A crash or hang at start fails it."""
        if reason := self.pool.why_unavailable(result.place):
            result.unavailable, result.extra["unavailable"] = reason, True
            if failure := self.pool.start_failure(result.place):
                result.checks[failure.verdict] += 1
                result.failed_checks += 1
                result.unavailable = f"{reason}\n{failure.detail}".strip()
        else:
            result.extra["backend"] = str(self.pool.info(result.place))
            if left_out := self.config.tables[result.place.table].claims.left_out():
                result.extra["left_out_by_claims"] = left_out
        return reason

    def check(
        self, case: Case, place: Place, inputs: Feeds, execution: Execution | None = None
    ) -> Check:
        """The place must be available: see `pool.why_unavailable`."""
        check = self._excused(self.judge(case, place, inputs, execution))
        is_wrong = check.verdict is Verdict.MISMATCH
        return with_hint(check, self.config.tables[place.table]) if is_wrong else check

    def _excused(self, check: Check) -> Check:
        check, case = self.matcher.with_gaps_applied(check), check.case
        if not self.use_known or check.verdict is Verdict.MATCH:
            return check
        if case.excuse and (note := case.excuse(check)) is not None:
            return replace(check, verdict=Verdict.KNOWN, known=(note,), lost_coverage=False)
        with self.repeating(True):  # a race's reproducer may need many runs
            check = self.matcher.with_issues_applied(check)
        issues = (issue for issue in self.known.issues if issue.id in check.known)
        if check.known and (check.symptom == "shape" or any(i.may_overrun for i in issues)):
            self.pool.restart(check.place)  # it may have damaged the heap, and so a later program
            self._is_batch_damaged = True
        return check

    def check_remotely(self, case: Case, place: Place, refusal: Verdict, *call: Any) -> Check:
        """For a program that only the backend can compare, such as its low-level IR.

        `call` is a function and its arguments. It gives None, or what is wrong as `text` and
        whether the backend `refused`.
        """
        check = Check(case, place, {}, Verdict.MATCH)
        try:
            if wrong := self.pool.request(place, "call", *call):
                verdict = refusal if wrong.refused else Verdict.MISMATCH
                check = replace(check, verdict=verdict, message=wrong.text)
        except RequestFailed as failure:
            said = failure.verdict, failure.message
            check = Check(case, place, {}, *said, detail=failure.detail, built=False)
        may_be_known = self.use_known and check.verdict is not Verdict.MATCH
        if may_be_known and case.excuse and (note := case.excuse(check)) is not None:
            return replace(check, verdict=Verdict.KNOWN, known=(note,))
        return check

    def checks(
        self, case: Case, place: Place, data_sets: Iterable[Feeds], done: Iterable[Execution] = ()
    ) -> Iterator[Check]:
        """Stops where more data would tell nothing new. The first ones may be `done` already."""
        data_sets = list(data_sets)
        for index, (inputs, execution) in enumerate(zip_longest(data_sets, done)):
            has_crashed = execution and getattr(execution.failure, "verdict", "") is Verdict.CRASH
            if not execution or (has_crashed and self._is_batch_damaged):
                execution = self._execute(case, place, inputs)
                repeats = self._in_a_scan(case, place, data_sets, index)
                execution = repeated(self.pool, case, place, inputs, execution, repeats)
            yield (check := self.check(case, place, inputs, execution))
            if check.failed or not check.built or check.verdict is Verdict.COMPILED:
                return

    def checks_of_each(
        self, trials: Sequence[Trial], place: Place, *, store: bool = True
    ) -> Iterator[list[Check]]:
        """As `checks` for each, at half the cost: no process waits for the other at every step."""
        jobs, size, self._is_batch_damaged = [], 0, False
        for trial in () if self.timed else trials:
            if (size := size + trial.nbytes) > BATCH_BYTES:
                break
            case, data = trial.case, trial.data_sets
            if any(self._why_unclaimed(case, place, inputs) for inputs in data):
                break
            case.reference.limits = Limits.of(self.config.tables[place.table])
            expectations = expectations_of(case, data) if store else list(map(case.expect, data))
            repeats = [self._in_a_scan(case, place, data, index) for index in range(len(data))]
            jobs.append(Job(case, data, expectations, repeats))
            size += sum(expectation.nbytes for expectation in expectations)
        executions = execute_together(self.pool, place, jobs) if jobs else []
        for trial, done in zip_longest(trials, executions):
            yield list(self.checks(trial.case, place, trial.data_sets, done or ()))

    def fails_screening(self, case: Case, place: Place) -> bool:
        """Whether the backend's cheap first steps show a failure already."""
        if why_unclaimed(self.config.tables[place.table].claims, case):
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

    def _execute(self, case: Case, place: Place, inputs: Feeds) -> Execution:
        case.reference.limits = Limits.of(self.config.tables[place.table])
        if reason := self._why_unclaimed(case, place, inputs):
            return Execution(failure=RequestFailed(Verdict.UNSUPPORTED, reason))
        return execute(self.pool, case, place, inputs)

    def _why_unclaimed(self, case: Case, place: Place, inputs: Feeds) -> str | None:
        return why_unclaimed(self.config.tables[place.table].claims, case, inputs)

    def _in_a_scan(self, case: Case, place: Place, data: Sequence[Feeds], index: int) -> Repeats:
        if not self._repeats:
            return Repeats()
        return repeats_in_a_scan(self.pool, case, place, data[index], index, len(data))

    @contextmanager
    def repeating(self, is_on: bool) -> Iterator[None]:
        """Off, each check is one run: enough to minimise a failure that shows in every run."""
        before, self._repeats = self._repeats, is_on
        try:
            yield
        finally:
            self._repeats = before

    def with_variation(self, check: Check) -> Check:
        """Notes whether a wrong result stays the same from run to run."""
        if check.varies or check.symptom not in ("value", "special"):
            return check
        case, place, inputs = check.case, check.place, check.inputs
        first = self._execute(case, place, inputs)
        repeats = replace(repeats_alone(self.pool, case, place, inputs), decoy=None)
        later = repeated(self.pool, case, place, inputs, first, repeats).later or ()
        runs = [first.run, *(each.outcome for each in later)]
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

    def judge(
        self, case: Case, place: Place, inputs: Feeds, execution: Execution | None = None
    ) -> Check:
        """A verdict that ignores known issues and gaps."""
        is_witness = self.second_reference.is_backend_of(self.pool.info(place))
        witness = None if is_witness else lambda: self.second_reference.outputs(case, inputs)
        table = self.config.tables[place.table]
        first = execution or self._execute(case, place, inputs)

        def repeat() -> Execution:
            repeats = repeats_alone(self.pool, case, place, inputs) if self._repeats else Repeats()
            return repeated(self.pool, case, place, inputs, first, repeats)

        def verdict(each: Execution) -> Check:
            return judge(self.pool, case, place, inputs, witness, table, each)

        if first.run and first.run.evidence.rewritten is not None:
            return RewriteJudge(case, inputs, first, verdict, self.second_reference).check()
        return worst_run(first, verdict, repeat)

    def home_of(
        self, issue: Issue, places: list[Place], *, prefer_own: bool = True
    ) -> Place | None:
        """The first available place that the issue applies to."""
        for place in [issue.place, *places] if issue.place and prefer_own else places:
            if not self.pool.why_unavailable(place):
                info = self.pool.info(place)
                if issue.covers_backend(info.name, info.version, place):
                    return place
        return None
