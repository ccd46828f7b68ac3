"""The entries of results.json. docs/reports.md describes the keys."""

# msgspec gives each instance its own copy of an empty default.
# ruff: noqa: RUF012

from collections.abc import Iterable
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from autoscan.records.models import ModelDetails
from autoscan.records.stored import Count, Seconds, Stored, StoredSignature
from autoscan.text import first_line

Status = Literal["failed", "passed", "xfailed", "skipped"]  # the gravest first
BaseKind = Literal["undecided", "fixed", "preexisting"]
_Shard = Annotated[int, Meta(ge=1, le=100_000)]  # a report lists those that are missing


class RunSettings(Stored, kw_only=True, omit_defaults=True):
    command: str | None = None  # None for pytest
    seed: int | None = None
    profile: str | None = None
    examples: int | None = None
    places: list[str] = []
    shard: tuple[_Shard, _Shard] | None = None
    use_known: bool | None = None
    onnx: str | None = None  # the release whose node tests ran
    unfinished: bool = False

    def __post_init__(self) -> None:
        if self.shard and self.shard[0] > self.shard[1]:
            raise ValueError("`shard` must be [I, N] with I from 1 to N")


class BaseOutcome(Struct, frozen=True, omit_defaults=True):
    """Checks of one item that came out alike against the base build, and are no failure."""

    kind: BaseKind
    verdict: str  # of the build that failed
    ops: tuple[str, ...]
    checks: Count
    symptom: str = ""
    message: str = ""  # of the first of them
    known: tuple[str, ...] = ()


class MedianTimes(Struct):
    compile_seconds: Seconds | None = None
    median_run_seconds: Seconds | None = None
    emulated: bool = False


class Details(ModelDetails, kw_only=True, omit_defaults=True):
    """The part of a record that a runner states, where `Result` counts the rest."""

    subject: str = ""
    backend: str = ""  # with its version
    backend_path: str | None = None
    unavailable: bool = False  # the place cannot run on this machine
    unclaimed: str = ""
    left_out_by_claims: list[str] = []
    near_misses: Count | None = None
    known_failure: str = ""
    seconds: Seconds | None = None


class Record(Details, kw_only=True, omit_defaults=True):
    """One item: a test on a place."""

    test: str
    place: str
    status: Status
    ops: list[str]
    programs: Count
    checks: dict[str, Count]
    failures: list[str]  # folders, relative to results.json
    signatures: list[StoredSignature] = []
    reason: str = ""
    reasons: dict[str, str] = {}
    required: bool = False
    matched_programs: Count = 0
    compared_checks: Count = 0
    known: dict[str, Count] = {}
    known_titles: dict[str, str] = {}
    base: str = ""
    base_outcomes: list[BaseOutcome] = []
    passes: list[str] = []  # results.json holds them once for each backend
    fired: dict[str, Count] = {}
    notes: list[str] = []
    remarks: list[str] = []
    evidence: dict[str, Any] = {}
    not_applicable: dict[str, Count] = {}
    elements: dict[str, Count] = {}
    worst_error: float | str = 0.0  # JSON has no "inf"
    covered: list[str] = []
    not_covered: list[str] = []
    failed_features: list[str] = []  # those of `not_covered` that were tried
    support: dict[str, dict[str, dict[str, Count]]] = {}
    timing: MedianTimes | None = None

    @property
    def key(self) -> tuple[str, str]:
        return self.test, self.place

    @property
    def backend_name(self) -> str:
        return self.backend or self.table

    @property
    def table(self) -> str:
        return self.place.rsplit("-", 3)[0] if self.place.count("-") >= 3 else self.place


def unmet_tables(records: Iterable[Record], *, is_whole: bool = True) -> list[str]:
    """A sentence for each table that was asked for by name, and compared nothing.

    A part of a run, such as a shard, shows only those that cannot run at all.
    """
    tables: dict[str, list[Record]] = {}
    for record in records:
        tables.setdefault(record.table, []).append(record)
    sentences = []
    for table, own in tables.items():
        is_due = any(r.required for r in own) and (is_whole or all(r.unavailable for r in own))
        if is_due and not any(record.compared_checks for record in own):
            why = first_line(max(own, key=lambda record: record.unavailable).reason, 400)
            sentences.append(
                f"--place names {table}, and nothing was compared there. {why}".strip()
            )
    return sentences


def fired_passes(records: Iterable[Record]) -> dict[str, dict[str, int]]:
    """For each backend, how many programs each of its passes and rules changed."""
    counts: dict[str, dict[str, int]] = {}
    for record in records:
        for name in dict.fromkeys([*record.passes, *record.fired]):
            own = counts.setdefault(record.backend_name, {})
            own[name] = own.get(name, 0) + record.fired.get(name, 0)
    return counts
