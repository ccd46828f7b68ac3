"""The engine behind pytest and every command: a case and a place in, a verdict out."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from types import TracebackType
from typing import Self

from autoscan.backends.protocol import BuildOptions
from autoscan.engine.excusing import Excuser
from autoscan.engine.judging import judge
from autoscan.engine.pool import Pool
from autoscan.engine.timing import Timing, measure
from autoscan.findings.checks import Case, Check, Verdict
from autoscan.findings.known import Issue, load_known_issues
from autoscan.places import Config, Place, TargetType, load_config
from autoscan.places.config import DEFAULTS
from autoscan.values import Feeds, Value

_WITNESS = Place(TargetType.Host)
_PLAIN = BuildOptions(optimize=False)


class Engine:
    def __init__(self, config: Config, *, use_known: bool = True, timed: bool = False) -> None:
        self.config = config
        self.use_known = use_known
        self.timed = timed
        self.known = load_known_issues(config.known_issue_files)
        self.pool = Pool(config, timed=timed)
        self.excuser = Excuser(self.known, config, self.pool, self.judge)
        # Its own process and the packaged settings, whatever the user has made of [host].
        packaged = load_config(DEFAULTS / "host.toml")
        self._witness_pool = Pool(packaged)
        self._witness_excuser = Excuser(self.known, packaged, self._witness_pool, self._testify)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self.close()

    def close(self) -> None:
        self.pool.close()
        self._witness_pool.close()

    def check(self, case: Case, place: Place, inputs: Feeds) -> Check:
        """The place must be available: see `pool.why_unavailable`."""
        check = self.excuser.with_gaps_applied(self.judge(case, place, inputs))
        if not self.use_known or check.verdict is Verdict.MATCH:
            return check
        if case.excuse and (note := case.excuse(check)) is not None:
            return replace(check, verdict=Verdict.KNOWN, known=(note,), lost_coverage=False)
        return self.excuser.with_issues_applied(check)

    def checks(self, case: Case, place: Place, data_sets: Iterable[Feeds]) -> Iterator[Check]:
        """Stops where more data would tell nothing new."""
        for inputs in data_sets:
            yield (check := self.check(case, place, inputs))
            if check.failed or not check.built or check.verdict is Verdict.COMPILED:
                return

    def timings(self, check: Check) -> list[Timing]:
        """Empty unless times were asked for, and the program gave a result."""
        timing = measure(self.pool, check) if self.timed else None
        return [timing] if timing else []

    def judge(self, case: Case, place: Place, inputs: Feeds) -> Check:
        """A verdict that ignores known issues and gaps."""
        is_witness = self.pool.info(place).name == "onnxruntime"
        witness = None if is_witness else lambda: self._second_opinion(case, inputs)
        special_values = self.config.tables[place.table].special_values
        return judge(self.pool, case, place, inputs, witness, special_values)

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

    def _testify(self, case: Case, place: Place, inputs: Feeds) -> Check:
        return judge(self._witness_pool, case.rebuilt(_PLAIN), place, inputs, None, True)

    def _second_opinion(self, case: Case, inputs: Feeds) -> list[Value] | None:
        check = self._testify(case, _WITNESS, inputs)
        if check.verdict is Verdict.MISMATCH and self._witness_excuser.describes(check):
            return None
        return check.outputs
