"""What a campaign has done and found, kept in its output folder so that it can go on."""

import json
import re
import shutil
import tempfile
from collections import Counter
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from autoscan import limits
from autoscan.engine.result import Result
from autoscan.errors import UsageError
from autoscan.findings.checks import Verdict
from autoscan.findings.folders import Failure
from autoscan.folders import write_atomically
from autoscan.fuzzing.causes import Suspect
from autoscan.fuzzing.jobs import Finding, Outcome
from autoscan.places import Place
from autoscan.report.results import Record, plain

FORMAT = 1
FILE_NAME = "fuzz.json"
_MAX_BYTES = 1 << 30
_UNMATCHED_DISCOUNT = 3
Key = tuple[str, str]  # a topic's name and a place's id


@dataclass
class Progress:
    """One topic on one place."""

    batches: int = 0
    seconds: float = 0.0
    programs: int = 0
    matched_programs: int = 0
    known_programs: int = 0
    # Of late, the share of programs that brought a feature not seen before.
    novelty: float = 1.0
    checks: Counter[str] = field(default_factory=Counter)
    known: Counter[str] = field(default_factory=Counter)
    features: Counter[str] = field(default_factory=Counter)
    reasons: dict[str, str] = field(default_factory=dict)
    ops: set[str] = field(default_factory=set)
    covered: set[str] = field(default_factory=set)
    wanted: set[str] = field(default_factory=set)

    @property
    def seen(self) -> dict[str, int]:
        """A feature that never matched counts less: another's failure may have hidden its own."""
        return {
            feature: count if feature in self.covered else count // _UNMATCHED_DISCOUNT
            for feature, count in self.features.items()
        }

    def add(self, outcome: Outcome) -> None:
        result = outcome.result
        features = [feature for program in outcome.features for feature in program]
        new = len(set(features) - self.features.keys())
        self.novelty = (self.novelty + min(1, new / max(result.programs, 1))) / 2
        self.seconds += outcome.seconds
        self.programs += result.programs
        self.matched_programs += result.matched_programs
        self.known_programs += result.known_programs
        self.checks.update({str(verdict): count for verdict, count in result.checks.items()})
        self.known.update(result.known)
        self.features.update(features)
        self.reasons = {str(verdict): why for verdict, why in result.reasons.items()} | self.reasons
        self.ops.update(result.ops)
        self.covered |= result.features_covered
        self.wanted |= result.features_wanted

    def result(self, name: str, place: Place) -> Result:
        return Result(
            f"fuzz::{name}",
            place,
            ops=dict.fromkeys(sorted(self.ops)),
            programs=self.programs,
            matched_programs=self.matched_programs,
            known_programs=self.known_programs,
            checks=Counter({Verdict(verdict): count for verdict, count in self.checks.items()}),
            known=self.known,
            reasons={Verdict(verdict): why for verdict, why in self.reasons.items()},
            features_covered=self.covered,
            features_wanted=self.wanted,
            extra={"subject": name, "seconds": round(self.seconds, 3)},
        )


@dataclass
class Cause:
    """The failures that are taken for one bug. They have one folder."""

    folder: str
    summary: str
    suspects: list[Suspect]  # the first is the one in the folder
    met_in: list[Key]  # the first is where it was found
    is_shrunk: bool = False
    is_flaky: bool = False
    is_recent: bool = True  # met in this run

    def meet(self, *keys: Key) -> None:
        self.met_in, self.is_recent = list(dict.fromkeys([*self.met_in, *keys])), True


def _suspect_from(entry: dict[str, Any]) -> Suspect:
    manner, traits = tuple(entry["manner"]), frozenset(entry["traits"])
    return Suspect(entry["backend"], manner, traits, bool(entry.get("is_early")))


class Ledger:
    def __init__(self, out: Path) -> None:
        self.out = out
        self.progress: dict[Key, Progress] = {}
        self.causes: list[Cause] = []
        if (path := out / FILE_NAME).exists():
            try:
                self._load(json.loads(limits.read_text(path, _MAX_BYTES)))
            except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
                raise UsageError(
                    f"Cannot resume from {path} ({error}). Delete it, or give another --out."
                ) from None

    def _load(self, document: dict[str, Any]) -> None:
        if document["format"] != FORMAT:
            raise ValueError(f"it has format {document['format']!r}; this autoscan reads {FORMAT}")
        blank = vars(Progress())
        for name, place, entry in document["progress"]:
            progress = Progress(**{key: type(blank[key])(value) for key, value in entry.items()})
            progress.result(name, Place.parse(place)).record()
            self.progress[name, place] = progress
        for entry in document["causes"]:
            suspects = list(map(_suspect_from, entry["suspects"]))
            met_in = [(name, Place.parse(place).id) for name, place in entry["met_in"]]
            cause = Cause(**entry | {"suspects": suspects, "met_in": met_in, "is_recent": False})
            if suspects and met_in and self.folder(cause.folder).is_dir():
                self.causes.append(cause)

    def save(self) -> None:
        document = {
            "format": FORMAT,
            "causes": plain([asdict(cause) for cause in self.causes]),
            "progress": [[*key, vars(progress)] for key, progress in self.progress.items()],
        }
        write_atomically(self.out / FILE_NAME, json.dumps(document, default=sorted))

    def folder(self, name: str) -> Path:
        if not re.fullmatch(r"[0-9a-f]+", name):
            raise ValueError(f"{name!r} is not the name of a failure's folder")
        return self.out / "failures" / name

    def store(self, finding: Finding) -> None:
        folder = self.folder(finding.folder)
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".partial") as scratch:
            partial = Path(scratch, folder.name)
            for name, content in finding.files.items():
                (partial / name).parent.mkdir(parents=True, exist_ok=True)
                (partial / name).write_bytes(content)
            self.discard(finding.folder)
            partial.rename(folder)

    def mark_flaky(self, cause: Cause) -> None:
        cause.is_flaky, cause.summary = True, f"flaky {cause.summary}"
        path = self.folder(cause.folder) / "failure.json"
        facts = json.loads(limits.read_text(path)) | {"flaky": True}
        write_atomically(path, json.dumps(facts, indent=1))

    def discard(self, name: str) -> None:
        shutil.rmtree(self.folder(name), ignore_errors=True)

    def record(self, key: Key, causes: list[Cause]) -> Record:
        result = self.progress[key].result(key[0], Place.parse(key[1]))
        result.failures = [Failure(self.folder(c.folder), c.summary) for c in causes]
        record = result.record()
        # Time ran out before this topic had a program to compare: that is no failure.
        is_untested = record["status"] == "failed" and not causes
        return record | {"status": "skipped"} if is_untested else record
