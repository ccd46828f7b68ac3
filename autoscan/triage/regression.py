"""Which release of a backend was the first to have a failure."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Generic, Literal, NamedTuple, TypeVar

from autoscan.backends.protocol import PlainCall
from autoscan.places import Config
from autoscan.records.checks import Check
from autoscan.triage.isolate import attempt
from autoscan.workers.pool import Pool
from autoscan.workers.process import RequestFailed
from autoscan.workers.scripts import run_script

R = TypeVar("R")
_SCRIPTED = "autoscan.backends.scripted:ScriptedBackend"


class Judgement(NamedTuple):
    state: Literal["good", "bad", "skip"]
    reason: str = ""


@dataclass(frozen=True)
class Range(Generic[R]):
    last_good: R | None
    skipped: list[R]  # between the two
    first_bad: R


def first_bad(releases: Sequence[R], judge: Callable[[R], Judgement]) -> Range[R]:
    """They go from old to new, and the last one is known to be bad."""
    good, bad = -1, len(releases) - 1
    skipped: set[int] = set()
    while left := [at for at in range(good + 1, bad) if at not in skipped]:
        # Below a release that is too old for the model, the others are likely to be so too.
        left = [at for at in left if at > max(skipped, default=-1)] or left
        at = left[len(left) // 2]
        state = judge(releases[at]).state
        if state == "skip":
            skipped.add(at)
        good, bad = at if state == "good" else good, at if state == "bad" else bad
    return Range(
        releases[good] if good >= 0 else None, list(releases[good + 1 : bad]), releases[bad]
    )


def judge_folder(config: Config, folder: Path, check: Check, call: PlainCall) -> Judgement:
    """Runs the failure's script on the backend in `folder`. Any other failure is a skip."""
    place = check.place
    table = replace(config.tables[place.table], backend=_SCRIPTED, pythonpath=(str(folder),))
    with closing(Pool(replace(config, tables={place.table: table}))) as pool:
        try:
            error = pool.request(place, "call", run_script, call.imports, "", b"", {}).error
        except RequestFailed as failure:
            error = failure.message
        if error:
            return Judgement("skip", f"it does not load: {error}")
        tried = attempt(pool, check, call)
    if tried.check:
        return Judgement("bad")
    return Judgement("skip", tried.other) if tried.other else Judgement("good")
