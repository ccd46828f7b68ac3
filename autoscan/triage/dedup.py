"""Telling a new failure from one that was found before."""

from collections.abc import Iterable
from dataclasses import replace

from autoscan.records.checks import Check, Verdict
from autoscan.triage.signature import Signature, symptom_of


class Seen:
    """The signatures of the failures so far."""

    def __init__(self, signatures: Iterable[Signature] = ()) -> None:
        self.signatures = list(signatures)
        self.met_again: set[Signature] = set()

    def __len__(self) -> int:
        return len(self.signatures)

    def has_mismatch_in(self, ops: set[str], backend: str) -> bool:
        """In these operators, or in some of them."""
        return any(
            (old.backend, old.verdict) == (backend, Verdict.MISMATCH) and old.ops <= ops
            for old in self.signatures
        )

    def explanation(self, new: Signature) -> Signature | None:
        """The earlier failure that has the same cause, if there is one."""
        alike = [old for old in self.signatures if old.kind == new.kind]
        if same := next((old for old in alike if old.explains(new)), None):
            return same
        # A helper raises for the mistakes of many callers, so one echo says little.
        echoed = [old for old in alike if old.is_echoed_by(new)]
        return echoed[0] if len({old.families for old in echoed}) > 1 else None

    def explains(self, check: Check, backend: str, tags: Iterable[str] = ()) -> bool:
        if not self.signatures:
            return False
        new = Signature.of(check, backend, tags, traced=len(check.case.model.graph.node) > 1)
        # The failure of one node keeps its own symptom also within a larger program.
        own = replace(new, symptom=symptom_of(check))
        if earlier := self.explanation(new) or self.explanation(own):
            self.met_again.add(earlier)
        return earlier is not None
