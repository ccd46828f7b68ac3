"""Known issues grouped by root cause, counted and listed. It needs no backend."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from autoscan.known.rules import Issue
from autoscan.records.checks import Verdict
from autoscan.records.labels import Severity, Standing
from autoscan.text import counted, markdown_table

_UNLABELLED = "Unlabelled"
_IN_ONNX = "In the onnx package"
_INVALID = "An optimiser writes an invalid model or declaration"


def weight(issue: Issue) -> tuple[int, int]:
    """Sorts the strongest claim first, and then the worst."""
    return (
        issue.standing.rank if issue.standing else len(Standing),
        issue.severity.rank if issue.severity else len(Severity),
    )


@dataclass(frozen=True)
class RootCause:
    issues: tuple[Issue, ...]  # the root comes first

    @property
    def backend(self) -> str:
        return self.issues[0].backend

    @property
    def gravest(self) -> Issue:
        """The issue whose severity and standing are the cause's."""
        return min(self.issues, key=weight)

    @property
    def group(self) -> str:
        """Its standing. What is no wrong result of the backend's own is counted apart."""
        issue = self.gravest
        if issue.standing is Standing.SPEC and issue.source.startswith(("onnx/", "onnx.")):
            return _IN_ONNX
        # Only an optimiser's error ranks as wrong: it raised nothing, and its model is broken.
        is_invalid = issue.severity is Severity.WRONG and issue.kinds == {Verdict.ERROR}
        if issue.standing is Standing.SPEC and is_invalid:
            return _INVALID
        return _name(issue.standing) if issue.standing else _UNLABELLED


def _name(standing: Standing) -> str:
    return standing.phrase.capitalize()


def root_causes(issues: Iterable[Issue]) -> list[RootCause]:
    groups = defaultdict(list)
    for issue in sorted(issues, key=lambda issue: (bool(issue.root), issue.id)):
        if not issue.withdrawn:
            groups[issue.root or issue.id].append(issue)
    causes = (RootCause(tuple(group)) for group in groups.values())
    return sorted(causes, key=lambda each: (each.backend, weight(each.gravest), each.issues[0].id))


def summary(issues: Sequence[Issue]) -> str:
    causes = root_causes(issues)
    recorded = sum(len(cause.issues) for cause in causes)
    text = f"{counted(recorded, 'known issue')}, with {counted(len(causes), 'root cause')}."
    if withdrawn := len(issues) - recorded:
        text += f" Not counted: {withdrawn} withdrawn, whose results the spec allows."
    return text


def headline(issues: Iterable[Issue]) -> str:
    """The root causes against the spec, in one line of Markdown."""
    causes = root_causes(issues)
    counts = Counter(c.gravest.severity for c in causes if c.group == _name(Standing.SPEC))
    groups = Counter(cause.group for cause in causes)
    return (
        f"**{counts.total()} root causes against the spec**: {counts[Severity.WRONG]} wrong "
        f"results on finite data, {counts[Severity.CRASH]} crashes and hangs, "
        f"{counts[Severity.SPECIAL]} wrong results on NaN, infinity, signed zero or empty tensors, "
        f"and {counts[Severity.REFUSAL]} refusals of valid programs. "
        f"Counted apart: {groups[_INVALID]} for which an optimiser writes an invalid model or "
        f"declaration, and {groups[_IN_ONNX]} in the onnx package."
    )


def counts_table(causes: Sequence[RootCause]) -> str:
    rows = [["Standing", "Backend", *Severity, "All"]]
    first, *others = map(_name, Standing)
    for name in (first, _INVALID, _IN_ONNX, *others, _UNLABELLED):
        own = [cause for cause in causes if cause.group == name]
        backends = Counter(cause.backend for cause in own)
        if len(backends) > 1:
            rows.append([name, "all", *_by_severity(own)])
        for backend, _ in backends.most_common():
            counts = _by_severity([cause for cause in own if cause.backend == backend])
            rows.append([name * (len(backends) == 1), backend, *counts])
    return markdown_table(rows)


def _by_severity(causes: Sequence[RootCause]) -> list[str]:
    counts = Counter(cause.gravest.severity for cause in causes)
    return [*(str(counts[severity]) for severity in Severity), str(len(causes))]


def listing(issues: Sequence[Issue]) -> Iterator[str]:
    """A line for each root cause, with its other issues indented below it."""
    backend = None
    for cause in root_causes(issues):
        if cause.backend != backend:
            backend = cause.backend
            yield f"{backend}:"
        for index, issue in enumerate(cause.issues):
            labels = f"{issue.severity or '-':8}{issue.standing or '-':11}"
            yield f"  {labels}{'  + ' * bool(index)}{issue.id}: {issue.title}"
            facts = filter(None, (issue.source, issue.upstream))
            yield from (f"{'':{25 + 2 * bool(index)}}{fact}" for fact in facts)
        if cause.issues[0].root:
            yield f"{'':25}same cause as {cause.issues[0].root}"
    if withdrawn := [issue for issue in issues if issue.withdrawn]:
        yield "withdrawn:"
        yield from (f"  {issue.id}: {issue.title}. {issue.withdrawn}" for issue in withdrawn)
    yield summary(issues)
