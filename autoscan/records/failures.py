"""failure.json. docs/failures.md describes the keys."""

# msgspec gives each instance its own copy of an empty default.
# ruff: noqa: RUF012

import json
from pathlib import Path
from typing import Any

from msgspec import Struct, field

from autoscan import limits
from autoscan.errors import UsageError
from autoscan.records.stored import Stored, StoredSignature

FORMAT = 1
FILE_NAME = "failure.json"


class StoredOptions(Struct):
    passes: tuple[str, ...] = ()
    pass_objects: tuple[str, ...] = ()
    without_passes: tuple[str, ...] = ()
    tiles: tuple[tuple[int, int], ...] = ()


class StoredCulprit(Struct):
    kind: str = ""
    name: str = ""


class BaseResult(Struct):
    """What the base build gave for the same program and data."""

    name: str
    verdict: str
    message: str = ""


class FailureFacts(Stored, kw_only=True):
    format: int = FORMAT
    # What it takes to run the check again.
    place: str
    verdict: str = ""
    symptom: str | None = None
    special_values: bool = False
    message: str = ""
    ops: list[str] = []
    varies: bool = False
    evidence: dict[str, Any] = {}
    options: StoredOptions = field(default_factory=StoredOptions)
    tolerance: dict[str, Any] | None = None
    stored_outputs: bool = False
    expected_ops: dict[str, Any] | None = None
    # Where it was found.
    test: str = ""
    item: str = ""
    seed: int = 0
    reproduce: str = ""
    use_known: bool = True
    config: str | None = None
    settings: dict[str, str] | None = None  # a checksum for each of its table's own keys
    versions: dict[str, str] = {}
    base: BaseResult | None = None
    # What triage made of it.
    severity: str = ""
    signature: StoredSignature | None = None
    flaky: bool = False
    shrunk: bool = False
    title: str = ""
    summary: str = ""
    note: str = ""
    fails: str = ""
    needs: list[str] = []
    not_needed: list[str] = []
    culprit: StoredCulprit | None = None
    repro: str = ""
    holds: list[str] = []  # of the user's own: "weights", "data"


def load_facts(folder: Path) -> FailureFacts:
    path = folder / FILE_NAME
    if not path.exists():
        raise UsageError(f"{folder} is not a failure's folder: it has no {FILE_NAME}.")
    try:
        entry = json.loads(limits.read_text(path))
        if isinstance(entry, dict) and entry.get("format") != FORMAT:
            raise ValueError(
                f"it has format {entry.get('format')!r}; this autoscan reads {FORMAT}."
            )
        return FailureFacts.from_json(entry)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"Cannot read {path}: {error}") from None
