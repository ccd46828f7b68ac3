"""What a campaign and its workers send each other. A job repeats exactly, so none is ever lost."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from autoscan.engine.result import Result
from autoscan.fuzzing.topics import Scope, Topic
from autoscan.generate.features import Features
from autoscan.places import Config, Place
from autoscan.records.labels import Severity
from autoscan.search.selector import Coverage
from autoscan.triage.signature import Signature
from autoscan.values import Feeds


@dataclass(frozen=True)
class Setup:
    """The same for every job of a campaign."""

    config: Config
    out: Path  # only named in reports: workers need not see it
    scope: Scope = field(default_factory=Scope)
    seed: int = 0
    use_known: bool = True


@dataclass(frozen=True)
class Recheck:
    """A failure of an earlier run."""

    folder: str
    model: bytes
    inputs: Feeds


@dataclass(frozen=True)
class Job:
    """Check new programs, or only `recheck`."""

    topic: Topic
    place: Place
    seconds: float = 0.0  # the most that it may take
    filed: tuple[Signature, ...] = ()
    troubles: tuple[Features, ...] = ()  # to steer away from
    batch: int = 0
    programs: int = 0
    is_covering: bool = False  # only programs with a feature of its operator that is not covered
    is_costly: bool = False  # a compile is, so each program gets more data
    is_plain: bool = False  # only finite data, and no empty tensor
    may_wait: bool = True  # the table's whole timeout, for a program that is late
    coverage: Coverage = field(default_factory=Coverage)  # of the topic, so far
    shrink_seconds: float = 0.0
    recheck: Recheck | None = None
    attempt: int = 1

    @property
    def key(self) -> tuple[str, str]:
        return self.topic.name, self.place.id


@dataclass(frozen=True)
class Folder:
    """A new failure's, on its way to the machine that stores it."""

    name: str
    files: Mapping[str, bytes]
    signature: Signature
    summary: str
    is_early: bool  # the backend's first steps show it
    severity: Severity


@dataclass
class Outcome:
    result: Result
    seconds: float = 0.0
    triage_seconds: float = 0.0  # beside those: a topic does not pay for its finds
    waiting_seconds: float = 0.0  # beside those too: for late programs
    folders: list[Folder] = field(default_factory=list)
    met_again: set[Signature] = field(default_factory=set)
    observations: list[Signature] = field(default_factory=list)  # of matches and failures alike
    coverage: Coverage = field(default_factory=Coverage)  # the job's, with what it added
    is_exhausted: bool = False  # nothing is left to cover, or within the user's limits
    has_passed: bool = False  # the earlier failure no longer fails
    fault: str = ""  # autoscan's own, which ended the job early
