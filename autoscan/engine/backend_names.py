"""Catching a known issue whose `backend` names nothing, and which could therefore never apply."""

import contextlib
import warnings
from collections.abc import Iterator
from importlib import metadata

from autoscan.errors import UsageError, suggest
from autoscan.known.rules import KnownIssues, load_known_issues
from autoscan.places import Config, TargetType
from autoscan.workers.forkserver import ENTRY_POINTS
from autoscan.workers.pool import Pool


def known_issues_of(config: Config) -> KnownIssues:
    config.import_custom_operators()  # a campaign's workers get the config ready-made
    known, packaged = load_known_issues(config.known_issue_files), load_known_issues()
    if not config.known_issue_files:
        return known
    recorded = (rule.backend for rule in (*packaged.issues, *packaged.gaps))
    names = {*config.tables, *recorded, "tract"}  # nothing is recorded for tract
    if strangers := [r for r in (*known.issues, *known.gaps) if r.backend not in names]:
        plug_ins = set(_names_of_plug_ins(config))
        names |= plug_ins - {""}
        for rule in (rule for rule in strangers if rule.backend not in names):
            message = (
                f"The known issue or gap {getattr(rule, 'id', rule.title)!r} is for the backend "
                f"{rule.backend!r}, and there is none of that name. "
                f"{suggest(rule.backend, sorted(names))}"
            )
            # One file may serve several machines, each with its own devices.
            target, dot, _ = rule.backend.partition(".")
            if "" not in plug_ins and not (dot and target in map(str, TargetType)):
                raise UsageError(message)
            warnings.warn(message, stacklevel=1)
    return known


def _names_of_plug_ins(config: Config) -> Iterator[str]:
    """Only a running backend knows its name. It is empty for one that does not start."""
    entries = metadata.entry_points(group=ENTRY_POINTS)
    ours = {entry.name for entry in entries if entry.module.startswith("autoscan.")}
    with contextlib.closing(Pool(config)) as pool:
        for table in config.tables.values():
            if table.backend not in ("", *ours) and not table.backend.startswith("autoscan."):
                place = next(table.places())
                yield "" if pool.why_unavailable(place) else pool.info(place).name
