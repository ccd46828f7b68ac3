"""Unoptimised ONNX Runtime, as a second opinion on the reference."""

from collections.abc import Callable
from dataclasses import asdict, replace
from functools import cached_property

from autoscan.backends.protocol import BuildOptions
from autoscan.engine.verdicts import judge
from autoscan.known.matcher import Matcher
from autoscan.known.rules import KnownIssues
from autoscan.places import Config, Place, TargetType, load_config
from autoscan.places.config import DEFAULTS
from autoscan.records.checks import Case, Check, Verdict
from autoscan.values import Feeds, Value
from autoscan.workers.pool import BackendInfo, Pool

_PLACE = Place(TargetType.Host)
_PLAIN = BuildOptions(optimize=False)


class SecondReference:
    """It has its own process and the packaged settings, whatever the user has made of [host]."""

    DESCRIPTION = "ONNX Runtime without optimisations"

    def __init__(self, known: Callable[[], KnownIssues]) -> None:
        self._known = known

    def is_backend_of(self, info: BackendInfo) -> bool:
        """Then it has no vote there."""
        return info.name == self._config.tables[_PLACE.table].backend

    def outputs(self, case: Case, inputs: Feeds) -> list[Value] | None:
        """None if it has none, or is known to be wrong here."""
        check = self._judge_unoptimised(case, _PLACE, inputs)
        if check.verdict is Verdict.MISMATCH and self._matcher.describes(check):
            return None
        return check.outputs

    def close(self) -> None:
        if "_pool" in vars(self):
            self._pool.close()

    @cached_property
    def _config(self) -> Config:
        return load_config(DEFAULTS / "host.toml")

    @cached_property
    def _pool(self) -> Pool:
        return Pool(self._config)

    @cached_property
    def _matcher(self) -> Matcher:
        return Matcher(self._known, self._config, self._pool, self._judge_unoptimised)

    def _judge_unoptimised(self, case: Case, place: Place, inputs: Feeds) -> Check:
        limits = case.reference.limits  # those of the place under test, which go on holding
        table = replace(self._config.tables[place.table], **asdict(limits))
        return judge(self._pool, case.rebuilt(_PLAIN), place, inputs, None, table)
