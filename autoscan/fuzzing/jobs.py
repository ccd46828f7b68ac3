"""What a campaign and its workers send each other. A job repeats exactly, so none is ever lost."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from autoscan.engine.result import Result
from autoscan.fuzzing.causes import Observation, Suspect
from autoscan.fuzzing.topics import Scope, Topic
from autoscan.fuzzing.traits import Traits
from autoscan.generate.drawing import ChoiceSequence
from autoscan.places import Config, Place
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
class Source:
    """All that decides which program a sequence of draws gives."""

    topic: Topic
    place: Place
    troubles: tuple[Traits, ...] = ()


@dataclass(frozen=True)
class Specimen:
    """A failure, in a form that another process can run and shrink."""

    model: bytes
    inputs: Feeds
    data_seed: int = 0
    choices: ChoiceSequence = ()


@dataclass(frozen=True)
class Job:
    """Run new programs until one fails in a new way; or, given a specimen, shrink that."""

    source: Source
    seconds: float = 0.0  # the most that it may take
    filed: tuple[Suspect, ...] = ()
    batch: int = 0
    programs: int = 0
    candidates: int = 3  # to draw for each of them
    is_costly: bool = False  # a compile is, so each program gets more data
    seen: Mapping[str, int] = field(default_factory=dict)
    recent: tuple[frozenset[str], ...] = ()  # the features of the topic's last programs
    specimen: Specimen | None = None
    folder: str = ""  # the specimen's
    shrink_seconds: float = 0.0
    attempt: int = 1


@dataclass(frozen=True)
class Finding:
    suspect: Suspect
    specimen: Specimen
    folder: str
    files: Mapping[str, bytes]
    summary: str
    can_shrink: bool


@dataclass
class Outcome:
    result: Result
    backend: str = ""
    seconds: float = 0.0
    candidate_seconds: float = 0.0  # to draw and screen one
    finding: Finding | None = None
    repeats: list[Suspect] = field(default_factory=list)  # filed failures that were met again
    observations: list[Observation] = field(default_factory=list)
    features: list[frozenset[str]] = field(default_factory=list)  # of each program
    is_exhausted: bool = False  # the topic has no program within the user's limits
    has_passed: bool = False  # the specimen no longer fails
    fault: str = ""  # autoscan's own, which ended the job early
