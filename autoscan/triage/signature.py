"""Whether two failures are the same, for every runner, for baselines and for reports."""

import re
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import onnx

from autoscan.generate.features import Feature, Features
from autoscan.ops import find_spec
from autoscan.programs.edits import leaves_of
from autoscan.programs.models import operators_in
from autoscan.programs.views import GraphView
from autoscan.records.checks import Check, Verdict
from autoscan.triage.features import EMPTY, RARE_TYPE, tag_features, unusual_features
from autoscan.triage.scrub import backend_frames

_SILENT = (Verdict.MISMATCH, Verdict.CRASH, Verdict.TIMEOUT)  # no message tells their causes apart
# 64 bits have troubles of their own.
_NARROW_INTEGERS = {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32)}
_MAX_WORDS = 40
_QUOTED = r"""'[^']*'|"[^"]*"|`[^`]*`"""
_INNERMOST_BRACKETS = r"\[[^][]*\]|\([^()]*\)|\{[^{}]*\}"
_ASIDE = r"\n# Metadata omitted\..*? show it\."  # in mid-sentence, if an operand is constant
_PATH_OR_SYMBOL = r"\S*(/|::)\S*"


@dataclass(frozen=True)
class Signature:
    """A failure, as far as it matters to its cause."""

    backend: str
    verdict: str
    symptom: str  # of a mismatch; or the wording of a message
    features: Features
    origin: str = ""  # of an exception: the innermost function, and a hash of the way there

    @classmethod
    def of(
        cls, check: Check, backend: str, tags: Iterable[str] = (), *, traced: bool = False
    ) -> "Signature":
        """With the features of its inputs and weights; if `traced`, of its intermediates too."""
        case, symptom = check.case, symptom_of(check)
        values = (case.reference.trace if traced else dict)(check.inputs)
        features = unusual_features(GraphView(case.model, leaves_of(case.model, values)))
        # A wrong rewrite of several nodes is wrong whether or not the data leads to a NaN.
        if symptom == "special" and len(case.model.graph.node) > 1:
            symptom = "value"
        origin = origin_of(check.detail) if check.verdict is Verdict.ERROR else ""
        features |= tag_features(tags, operators_in(case.model))
        return cls(backend, str(check.verdict), symptom, features, origin)

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> "Signature":
        """Raises TypeError, KeyError or ValueError if it is damaged."""
        features = frozenset(Feature(*feature) for feature in entry["features"])
        backend, verdict, symptom = (str(entry[key]) for key in ("backend", "verdict", "symptom"))
        return cls(backend, verdict, symptom, features, str(entry.get("origin", "")))

    def to_json(self) -> dict[str, Any]:
        fields = {name: vars(self)[name] for name in ("backend", "verdict", "symptom", "origin")}
        return fields | {"features": sorted(map(list, self.features), key=repr)}

    @property
    def kind(self) -> tuple[str, str, str]:
        return self.backend, self.verdict, self.symptom

    @cached_property
    def ops(self) -> frozenset[str]:
        return frozenset(feature.operator for feature in self.features) - {""}

    @property
    def families(self) -> frozenset[object]:
        """The operators of one family share a spec, and mostly a backend's code too."""
        return frozenset(spec.build if (spec := find_spec(op)) else op for op in self.ops)

    def explains(self, other: "Signature") -> bool:
        """`other` fails in the same way, and has all that this one needed to fail."""
        if self.kind != other.kind:
            return False
        if self.verdict == Verdict.TIMEOUT:  # each try takes too long to learn more
            return self.ops <= other.ops
        if self.verdict not in _SILENT:
            return self.families <= other.families
        if self.ops <= other.ops:
            return {f for f in self.features if f.value not in _NARROW_INTEGERS} <= other.features
        return self.families <= other.families and self._shares_rare_data(other)

    def is_echoed_by(self, other: "Signature") -> bool:
        """The same calls led to one message for both, on the same kind of rare data."""
        return (
            self.verdict not in _SILENT
            and self.kind == other.kind
            and self.origin in ("", other.origin)
            and self._shares_rare_data(other)
        )

    def _shares_rare_data(self, other: "Signature") -> bool:
        ours, theirs = ({feature.value for feature in each.features} for each in (self, other))
        return bool(ours & theirs & {EMPTY, RARE_TYPE})


def fails_alike(candidate: Check, original: Check, *, is_a_part: bool = False) -> bool:
    """The one test of "the same failure". What is known or preexisting does not fail.

    Past the end of a part, a NaN may show as an ordinary wrong value, or the other way round.
    """
    if is_a_part and {candidate.symptom, original.symptom} <= {"value", "special"}:
        return candidate.failed
    return candidate.failed and outcome_of(candidate) == outcome_of(original)


def outcome_of(check: Check) -> tuple[Verdict, tuple[str, ...]]:
    """What stays the same while a failure shrinks. A message may quote the data's NaN."""
    words = symptom_of(check).split()
    return check.verdict, tuple(word for word in words if word.lower() not in ("inf", "nan"))


def symptom_of(check: Check) -> str:
    if check.verdict in _SILENT:
        return check.symptom or ""
    return wording_of(check.message, names_in(check.case.model))


def names_in(model: onnx.ModelProto) -> set[str]:
    return {name for n in model.graph.node for name in (n.op_type, *n.input, *n.output)}


def wording_of(message: str, names: Iterable[str] = ()) -> str:
    """What stays of a message without the names, types and numbers of this very program."""
    line = re.sub(_ASIDE, "", message).partition("\n")[0]
    line, removed = re.sub(_QUOTED, " ", line), 1
    while removed:
        line, removed = re.subn(_INNERMOST_BRACKETS, " ", line)
    varying = {*names, "float", "double", "bool"}
    words = [
        word
        for word in re.findall(r"\w+", re.sub(_PATH_OR_SYMBOL, " ", line))
        if len(word) > 2 and word not in varying and not any(map(str.isdigit, word))
    ]
    return " ".join(words[:_MAX_WORDS])


def origin_of(traceback: str) -> str:
    """Our own frames do not count, so that it outlasts a release of autoscan."""
    frames = backend_frames(traceback)
    way = f"{zlib.crc32(repr(frames).encode()):08x}"
    return f"{frames[-1].file} {frames[-1].function} {way}" if frames else ""
