"""Known issues and gaps, from the packaged files and the user's. See docs/known-issues.md."""

import enum
import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import onnx
from google.protobuf import text_format
from google.protobuf.message import DecodeError
from onnx import numpy_helper
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from autoscan import limits
from autoscan.cpu import cpu_features
from autoscan.errors import UsageError, suggest
from autoscan.known.error_limits import DEFAULT_LIMITS, LIMIT_KEYS, ErrorLimits, read_limits
from autoscan.known.predicates import Predicate, formal_names
from autoscan.known.releases import is_before, release_of
from autoscan.places import Place
from autoscan.programs.loading import inputs_for, parse_model
from autoscan.programs.schemas import operator_names, require_operator
from autoscan.programs.views import NodeView
from autoscan.records.checks import FAILURES, GAPS, SYMPTOMS, Check, Verdict
from autoscan.records.labels import Severity, Standing
from autoscan.values import Array, Feeds

FORMAT = 1
FILE_BYTES = limits.TEXT_MODEL_BYTES  # it holds models as text
_WILD_ERROR, _WILD_VALUES = 1e6, {"any", "stray", "huge"}
PACKAGED = Path(__file__).with_name("recorded")
_INPUT = "input:"  # in a reproducer's file, begins the name of a weight that holds an input
_Label = TypeVar("_Label", bound=enum.StrEnum)


@dataclass(frozen=True, kw_only=True)
class Rule:
    """Which checks an issue or a gap describes. A gap is no more than this."""

    title: str
    backend: str
    kinds: frozenset[Verdict]
    versions: SpecifierSet = field(default_factory=SpecifierSet)
    places: tuple[str, ...] = ()
    cpu_has: frozenset[str] = frozenset()
    cpu_lacks: frozenset[str] = frozenset()
    ops: frozenset[str] = frozenset()
    symptoms: frozenset[str] = frozenset()
    message: re.Pattern[str] | None = None
    when: Predicate | None = None
    passes: tuple[str, ...] = ()  # that a test must name

    @property
    def name(self) -> str:
        return self.title

    def covers_backend(self, name: str, version: str, place: Place) -> bool:
        if self.backend not in (name, place.table):
            return False
        names = (place.id, place.table, place.target.value)
        if self.places and not any(fnmatchcase(n, p) for n in names for p in self.places):
            return False
        return not self.why_not_this_cpu() and self._covers_release(release_of(version))

    def why_not_this_cpu(self) -> str | None:
        if missing := self.cpu_has and self.cpu_has - cpu_features():
            return f"this CPU lacks {', '.join(sorted(missing))}"
        if present := self.cpu_lacks and self.cpu_lacks & cpu_features():
            return f"this CPU has {', '.join(sorted(present))}"
        return None

    def _covers_release(self, release: Version | None) -> bool:
        return release in self.versions if release else not self.versions

    def covers_failure(self, check: Check) -> bool:
        if check.verdict not in self.kinds:
            return False
        if check.verdict is Verdict.MISMATCH:
            return check.symptom in self.symptoms
        return not self.message or bool(self.message.search(f"{check.message}\n{check.detail}"))

    def covers_node(self, node: NodeView, place: Place) -> bool:
        if self.ops and node.op not in self.ops:
            return False
        return not self.when or self.when.holds(node, place)


@dataclass(frozen=True, kw_only=True)
class Issue(Rule):
    id: str
    reproducer: str
    folder: Path = Path()  # of its file
    inputs: Mapping[str, Any] = field(default_factory=dict)
    outputs: Mapping[str, Any] = field(default_factory=dict)  # in place of the reference's
    place: Place | None = None  # where the reproducer fails
    cause: str = ""
    upstream: str = ""
    source: str = ""  # the place in the backend's source
    root: str = ""  # the id of the issue whose root cause it shares
    severity: Severity | None = None
    standing: Standing | None = None
    withdrawn: str = ""  # why what it describes now counts as right
    fixed_in: Version | None = None
    limits: ErrorLimits | None = None  # on its wrong values; by default, from its reproducer's

    @property
    def name(self) -> str:
        return self.id

    @property
    def caption(self) -> str:
        """Its title, and what makes it less than a bug of its own against the spec."""
        notes = [self.standing.phrase] if self.standing and self.standing.rank else []
        notes += [f"same cause as {self.root}"] * bool(self.root)
        return f"{self.title} ({'; '.join(notes)})" if notes else self.title

    @property
    def may_overrun(self) -> bool:
        """It crashes, or gives values that no computation on its data would."""
        own = self.limits or DEFAULT_LIMITS
        is_wild = own.max_error > _WILD_ERROR or _WILD_VALUES & {*own.wrong_values}
        return Verdict.CRASH in self.kinds or bool(is_wild)

    def covers_backend(self, name: str, version: str, place: Place) -> bool:
        return not self.withdrawn and super().covers_backend(name, version, place)

    def _covers_release(self, release: Version | None) -> bool:
        """Other releases too, since its reproducer must fail there before it excuses anything."""
        if release is None:
            return True
        is_fixed = self.fixed_in is not None and release >= self.fixed_in
        return not is_fixed and all(release in v for v in self.versions if v.operator == "!=")

    def is_newer_than(self, version: str) -> bool:
        """Then that release need not have the bug, and is not fixed if it lacks it."""
        return (release := release_of(version)) is not None and is_before(release, self.versions)

    @property
    def reproducer_file(self) -> Path | None:
        return self.folder / self.reproducer if self.reproducer.endswith(".onnx") else None

    def load_reproducer(self) -> tuple[onnx.ModelProto, Feeds]:
        try:
            if self.reproducer_file:
                return _unpacked(limits.read_bytes(self.reproducer_file, limits.MODEL_FILE_BYTES))
            if self.reproducer.startswith("ir_version:"):  # ONNX's text has no sparse tensors
                model = text_format.Parse(self.reproducer, onnx.ModelProto())
            else:
                model = parse_model(self.reproducer, "its reproducer")
            return model, inputs_for(model, self.inputs)
        except (UsageError, text_format.ParseError, DecodeError) as error:
            raise UsageError(f"Known issue {self.id}: {error}") from None


def packed_reproducer(model: onnx.ModelProto, inputs: Mapping[str, Array]) -> bytes:
    """The content of a reproducer's file."""
    packed = onnx.ModelProto()
    packed.CopyFrom(model)
    packed.graph.initializer.extend(
        numpy_helper.from_array(x, _INPUT + n) for n, x in inputs.items()
    )
    return bytes(packed.SerializeToString())


def _unpacked(content: bytes) -> tuple[onnx.ModelProto, Feeds]:
    model, inputs = onnx.ModelProto.FromString(content), {}
    for weight in [each for each in model.graph.initializer if each.name.startswith(_INPUT)]:
        inputs[weight.name.removeprefix(_INPUT)] = numpy_helper.to_array(weight)
        model.graph.initializer.remove(weight)
    return model, inputs_for(model, {}) | inputs


@dataclass(frozen=True)
class KnownIssues:
    issues: tuple[Issue, ...]
    gaps: tuple[Rule, ...]


def load_known_issues(user_files: Iterable[Path] = ()) -> KnownIssues:
    """The packaged ones come first."""
    return _extended(_packaged(), files) if (files := list(user_files)) else _packaged()


@cache
def featured_ids() -> tuple[str, ...]:
    """Of the packaged findings that a maintainer would most want to hear of."""
    lines = (PACKAGED / "featured.txt").read_text().splitlines()
    return tuple(line for line in lines if line and not line.startswith("#"))


@cache
def _packaged() -> KnownIssues:
    """They learn no limits from their reproducers, which a new bug would make worse too."""
    known = _extended(KnownIssues((), ()), sorted(PACKAGED.glob("*.toml")))
    issues = (replace(issue, limits=issue.limits or DEFAULT_LIMITS) for issue in known.issues)
    return replace(known, issues=tuple(issues))


def _extended(known: KnownIssues, files: Iterable[Path]) -> KnownIssues:
    issues, gaps, paths = {issue.id: issue for issue in known.issues}, list(known.gaps), {}
    for path in files:
        more = parse_known_issues(limits.read_text(path, FILE_BYTES), path)
        gaps += more.gaps
        for issue in more.issues:
            if issues.setdefault(issue.id, issue) is not issue:
                raise UsageError(f"{path}, at issue {issue.id}: another issue has this id.")
            paths[issue.id] = path
    for name, path in paths.items():  # a root may stand in a later file
        if fault := _fault_of_root(issues[name], issues):
            raise UsageError(f"{path}, at issue {name}: {fault}")
    return KnownIssues(tuple(issues.values()), tuple(gaps))


def parse_known_issues(text: str, path: Path) -> KnownIssues:
    issues, gaps, where = [], [], "the top"
    try:
        document = tomllib.loads(text)
        _require_keys(document, ("format",), ("issue", "gap"))
        if document["format"] != FORMAT:
            raise UsageError(f"this autoscan reads format {FORMAT}, not {document['format']!r}.")
        for number, entry in enumerate(_entries(document, "issue"), 1):
            where = f"issue {entry.get('id', number)}"
            issues.append(replace(_issue(entry), folder=path.parent))
            _require_names(issues[-1], path)
        for number, entry in enumerate(_entries(document, "gap"), 1):
            where = f"gap {number}"
            gaps.append(_gap(entry))
            _require_names(gaps[-1], path)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from None
    except UsageError as error:
        raise UsageError(f"{path}, at {where}: {error}") from None
    return KnownIssues(tuple(issues), tuple(gaps))


def _require_names(rule: Rule, path: Path) -> None:
    """A test checks the packaged conditions, which would take each process a tenth of a second."""
    if rule.when and path.parent != PACKAGED:
        rule.when.require_names(rule.ops)


def _fault_of_root(issue: Issue, issues: Mapping[str, Issue]) -> str | None:
    if not issue.root:
        return None
    if issue.root == issue.id:
        return "it cannot be its own root. Leave root out."
    if not (root := issues.get(issue.root)):
        return f"its root {issue.root!r} is no issue's id. {suggest(issue.root, issues)}"
    return f"its root {root.id} has a root itself. Name {root.root}." if root.root else None


_RULE_KEYS = ("versions", "places", "cpu_has", "cpu_lacks", "ops", "message", "when")
_LABEL_KEYS = ("root", "severity", "standing", "source", "withdrawn")


def _issue(entry: dict[str, Any]) -> Issue:
    required = ("id", "title", "backend", "kind", "reproducer")
    optional = ("symptoms", "inputs", "outputs", "place", "passes", "cause", "upstream")
    _require_keys(entry, required, (*_RULE_KEYS, *optional, *_LABEL_KEYS, "fixed_in", *LIMIT_KEYS))
    rule = _rule_fields(entry, FAILURES)
    if Verdict.MISMATCH in rule["kinds"] and not rule["symptoms"]:
        raise UsageError(f"a mismatch needs symptoms, from: {', '.join(SYMPTOMS)}.")
    if Verdict.ERROR in rule["kinds"] and not rule["message"]:
        raise UsageError("an error needs a message to match.")
    if not rule["ops"] and not rule["when"]:
        raise UsageError("it needs ops or when, or it would describe every program.")
    for key in ("inputs", "outputs"):
        if not isinstance(entry.get(key, {}), dict):
            raise UsageError(f"{key} must be a table of values by {key[:-1]} name.")
    stated = read_limits(entry)
    if named := stated and {*stated.operand_errors, *stated.right_outputs}:
        formals = {"scalars", *formal_names(rule["ops"] or operator_names())}
        for name in named - formals:
            raise UsageError(f"there is no {name!r} among its tensors. {suggest(name, formals)}")
    fixed_in = release_of(_text(entry, "fixed_in"))
    if "fixed_in" in entry and not fixed_in:
        raise UsageError('fixed_in must be one version, such as "0.28".')
    return Issue(
        **rule,
        fixed_in=fixed_in,
        limits=stated,
        id=_text(entry, "id"),
        reproducer=_text(entry, "reproducer"),
        cause=_text(entry, "cause"),
        upstream=_text(entry, "upstream"),
        source=_text(entry, "source"),
        withdrawn=_text(entry, "withdrawn"),
        root=_text(entry, "root"),
        severity=_label(entry, "severity", Severity),
        standing=_label(entry, "standing", Standing),
        inputs=entry.get("inputs", {}),
        outputs=entry.get("outputs", {}),
        place=Place.parse(_text(entry, "place")) if "place" in entry else None,
        passes=_texts(entry, "passes"),
    )


def _gap(entry: dict[str, Any]) -> Rule:
    _require_keys(entry, ("title", "backend"), ("kind", *_RULE_KEYS))
    return Rule(**_rule_fields({"kind": "unsupported"} | entry, GAPS))


def _rule_fields(entry: dict[str, Any], kinds: Iterable[Verdict]) -> dict[str, Any]:
    ops = _texts(entry, "ops")
    for op in ops:
        require_operator(op)
    try:
        versions = SpecifierSet(_text(entry, "versions"))
        message = re.compile(_text(entry, "message")) if "message" in entry else None
    except InvalidSpecifier:
        raise UsageError('versions must look like ">=0.27,<0.28".') from None
    except re.error as error:
        raise UsageError(f"message is no regular expression: {error}.") from None
    return {
        "title": _text(entry, "title"),
        "backend": _text(entry, "backend").lower(),
        "kinds": frozenset(map(Verdict, _among(entry, "kind", sorted(map(str, kinds))))),
        "versions": versions,
        "places": tuple(pattern.lower() for pattern in _texts(entry, "places")),
        "cpu_has": frozenset(map(str.lower, _texts(entry, "cpu_has"))),
        "cpu_lacks": frozenset(map(str.lower, _texts(entry, "cpu_lacks"))),
        "ops": frozenset(ops),
        "symptoms": frozenset(_among(entry, "symptoms", SYMPTOMS)),
        "message": message,
        "when": Predicate(_text(entry, "when")) if "when" in entry else None,
    }


def _entries(document: dict[str, Any], key: str) -> list[dict[str, Any]]:
    entries = document.get(key, [])
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise UsageError(f"begin each entry with [[{key}]].")
    return entries


def _require_keys(entry: dict[str, Any], required: Iterable[str], optional: Iterable[str]) -> None:
    allowed = (*required, *optional)
    for key in entry:
        if key not in allowed:
            raise UsageError(f"there is no key {key!r}. {suggest(key, allowed)}")
    for key in required:
        if key not in entry:
            raise UsageError(f"the key {key!r} is missing.")


def _text(entry: dict[str, Any], key: str) -> str:
    value = entry.get(key, "")
    if not isinstance(value, str):
        raise UsageError(f"{key} must be text in quotes, not {value!r}.")
    return value


def _texts(entry: dict[str, Any], key: str) -> tuple[str, ...]:
    value = entry.get(key, [])
    return tuple(
        _text({key: item}, key) for item in (value if isinstance(value, list) else [value])
    )


def _among(entry: dict[str, Any], key: str, choices: Iterable[str]) -> tuple[str, ...]:
    values = tuple(value.lower() for value in _texts(entry, key))
    for value in values:
        if value not in choices:
            raise UsageError(f"{key} cannot be {value!r}. {suggest(value, choices)}")
    return values


def _label(entry: dict[str, Any], key: str, labels: type[_Label]) -> _Label | None:
    if key not in entry:
        return None
    value = _text(entry, key).lower()
    if value not in list(labels):
        raise UsageError(f"{key} cannot be {value!r}. It is one of: {', '.join(labels)}.")
    return labels(value)
