"""What a campaign has done and found, kept in its output folder so that it can go on."""

import json
import re
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from autoscan import limits
from autoscan.engine.result import Result
from autoscan.errors import UsageError
from autoscan.folders import write_atomically
from autoscan.fuzzing.jobs import Outcome
from autoscan.generate.features import Feature
from autoscan.places import Place
from autoscan.records import FailureFacts, Record
from autoscan.records.folders import Failure
from autoscan.search.selector import Coverage
from autoscan.triage.signature import Signature

FORMAT = 2
FILE_NAME = "fuzz.json"
_MAX_BYTES = 1 << 30
# Those of a `Coverage`, with their keys in the file.
_COUNTERS = {"tries": "features", "matches": "matches", "misses": "misses", "fired": "firings"}
Key = tuple[str, str]  # a topic's name and a place's id


@dataclass
class History:
    """Of one topic on one place."""

    result: Result
    batches: int = 0
    seconds: float = 0.0
    novelty: float = 1.0  # of late, the share of programs that brought a feature not seen before
    coverage: Coverage = field(default_factory=Coverage)
    is_covered: bool = False  # no more programs are sought for its operator's features

    def add(self, before: Coverage, outcome: Outcome) -> None:
        """Another job may have ended since this one began with `before`."""
        ours, after = self.coverage, outcome.coverage
        new = len(after.tries.keys() - ours.tries.keys())
        self.novelty = (self.novelty + min(1, new / max(outcome.result.programs, 1))) / 2
        self.seconds += outcome.seconds
        self.result.add(outcome.result)
        self.result.features_covered |= after.covered
        sums = {n: getattr(ours, n) + (getattr(after, n) - getattr(before, n)) for n in _COUNTERS}
        self.coverage = Coverage(set(self.result.features_covered), leads=after.leads, **sums)

    def to_json(self) -> dict[str, Any]:
        own = {
            name: getattr(self, name) for name in ("batches", "seconds", "novelty", "is_covered")
        }
        counters = {key: getattr(self.coverage, name) for name, key in _COUNTERS.items()}
        return own | counters | self.result.counts()

    @classmethod
    def from_json(cls, result: Result, entry: dict[str, Any]) -> "History":
        numbers = int(entry["batches"]), float(entry["seconds"]), float(entry["novelty"])
        counters = {name: Counter(entry.get(key, {})) for name, key in _COUNTERS.items()}
        coverage = Coverage(set(result.features_covered), leads={}, **counters)
        return cls(result, *numbers, coverage, bool(entry.get("is_covered")))


@dataclass
class Cause:
    """The failures that are taken for one bug. They have one folder."""

    folder: str
    summary: str
    signatures: list[Signature]  # the first is the one in the folder
    met_in: list[Key]  # the first is where it was found
    is_early: bool = False  # the backend's first steps show it
    is_recent: bool = True  # met in this run

    def meet(self, key: Key) -> None:
        self.met_in, self.is_recent = list(dict.fromkeys([*self.met_in, key])), True


class State:
    def __init__(self, out: Path) -> None:
        self.out = out
        self.histories: dict[Key, History] = {}
        self.causes: list[Cause] = []
        if (path := out / FILE_NAME).exists():
            try:
                self._load(json.loads(limits.read_text(path, _MAX_BYTES)))
            except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
                raise UsageError(
                    f"Cannot resume from {path} ({error}). Delete it, or give another --out."
                ) from None

    def _load(self, document: dict[str, Any]) -> None:
        if document["format"] not in (1, FORMAT):
            raise ValueError(f"it has format {document['format']!r}; this autoscan reads {FORMAT}")
        for name, place, entry in document["progress"]:
            result = Result.from_counts(f"fuzz::{name}", Place.parse(place), entry)
            self.histories[name, place] = History.from_json(result, entry)
        for entry in document["causes"]:
            if document["format"] == 1:
                signatures = list(map(_signature_of_format_1, entry["suspects"]))
                is_early = any(each.get("is_early") for each in entry["suspects"][:1])
            else:
                signatures = list(map(Signature.from_json, entry["signatures"]))
                is_early = bool(entry["is_early"])
            met_in = [(name, Place.parse(place).id) for name, place in entry["met_in"]]
            cause = Cause(entry["folder"], entry["summary"], signatures, met_in, is_early, False)
            if signatures and met_in and self.folder(cause.folder).is_dir():
                self.causes.append(cause)

    def save(self) -> None:
        causes = [
            vars(cause) | {"signatures": [each.to_json() for each in cause.signatures]}
            for cause in self.causes
        ]
        progress = [[*key, each.to_json()] for key, each in self.histories.items()]
        document = {"format": FORMAT, "causes": causes, "progress": progress}
        write_atomically(self.out / FILE_NAME, json.dumps(document))

    def folder(self, name: str) -> Path:
        if not re.fullmatch(r"[0-9a-f]+", name):
            raise ValueError(f"{name!r} is not the name of a failure's folder")
        return self.out / "failures" / name

    def record(self, key: Key, causes: list[Cause]) -> Record:
        history = self.histories[key]
        failures = [
            Failure(
                self.folder(c.folder),
                c.summary,
                FailureFacts(place=key[1], signature=c.signatures[0].to_json()),
            )
            for c in causes
        ]
        record = replace(history.result, failures=failures, remarks={}).record()
        record.subject, record.seconds = key[0], round(history.seconds, 3)
        if record.status == "failed" and not causes:
            record.status = "skipped"  # time ran out before this topic had a program to compare
        return record


def _signature_of_format_1(entry: dict[str, Any]) -> Signature:
    """It held features in their English form."""
    features, origin = set(), ""
    for text in entry["traits"]:
        op, _, rest = text.partition(": ")
        if op == "noted raised in":
            origin = rest
        elif op.startswith("noted "):
            features.add(Feature.of_tag(text.removeprefix("noted ")))
        elif found := re.fullmatch(r"(before version|first operand from) (\w+)", rest):
            features.add(Feature(op, found[1], int(found[2]) if found[2].isdigit() else found[2]))
        else:
            found = re.fullmatch(r"(\S+) (set|given|constant|at run time|[<=>] .*)", rest)
            features.add(Feature(op, *(found.groups() if found else ("", rest))))
    verdict, symptom = entry["manner"]
    return Signature(entry["backend"], verdict, symptom, frozenset(features), origin)
