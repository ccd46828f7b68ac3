"""The failures that look like one that has a folder, for whoever must explain each of them."""

from collections.abc import Iterator, Sequence

from autoscan.engine.core import Engine
from autoscan.programs.models import digest_of
from autoscan.records.checks import Check
from autoscan.triage.pipeline import Finding
from autoscan.triage.severity import severity_of
from autoscan.triage.signature import Signature
from autoscan.values import Feeds, tensors_in

_MOST_DUPLICATES = 64


class Duplicates:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._checks: list[Check] = []

    def add(self, check: Check, finding: Finding | None, data_sets: Sequence[Feeds]) -> None:
        """`finding` is what triage made of it, and `data_sets` are those still to come."""
        # Shrinking may have lost a second cause on the way.
        failed = [check] if not finding or _digest(finding.check) != _digest(check) else []
        with self._engine.repeating(False):
            for inputs in data_sets if check.symptom else ():
                later = self._engine.check(check.case, check.place, inputs)
                failed += [later] if later.failed else []
        self._checks = sorted([*self._checks, *failed], key=_size)[:_MOST_DUPLICATES]

    def findings(self) -> Iterator[Finding]:
        """As they failed, and the smallest first: what explains it often explains the rest."""
        for check in self._checks:
            signature = Signature.of(check, self._engine.pool.info(check.place).name)
            yield Finding(check, signature, severity_of(check, signature), is_duplicate=True)


def _size(check: Check) -> int:
    tensors = (tensor for value in check.inputs.values() for tensor in tensors_in(value))
    return check.case.model.ByteSize() + sum(tensor.nbytes for tensor in tensors)


def _digest(check: Check) -> str:
    return digest_of(check.case.model, check.inputs)
