"""Checks of low-level IR on one place. The backend's worker compares; the rest is as for models."""

import textwrap
from collections.abc import Callable
from dataclasses import dataclass, replace
from random import Random
from typing import Any

import onnx
from hypothesis.database import choices_from_bytes, choices_to_bytes

from autoscan.backends.remote_function import RemoteFunction
from autoscan.engine.core import Engine
from autoscan.engine.result import Result
from autoscan.errors import UsageError
from autoscan.generate import drawing
from autoscan.generate.drawing import ChoiceSequence
from autoscan.generate.stream import seed_from
from autoscan.ops.choices import Draw
from autoscan.programs.ir import Ir
from autoscan.records.checks import Case, Check, Verdict
from autoscan.runners.scan import Settings, decode_choices
from autoscan.triage.artifacts import file_source_failure
from autoscan.triage.reduce import STOPPED, SafetyStop, Steps, steps_in
from autoscan.triage.signature import fails_alike

Sample = Callable[[Draw], tuple[Ir, Any]]  # a piece of IR, and what is expected of it
_DRAWS_PER_PROGRAM = 20


@dataclass(frozen=True)
class IrScan:
    engine: Engine
    settings: Settings
    result: Result
    item: str
    may_refuse: bool
    # The note of the test's own known issue that describes this check, if any.
    excuse: Callable[[Ir, Check], str | None]

    def run_row(self, job: RemoteFunction, given: Ir) -> None:
        self._count(self._check(given, job))

    def run_drawn(
        self, job: RemoteFunction, sample: Sample, name: str, programs: int, reproduce: str | None
    ) -> None:
        def check_of(value: tuple[Ir, Any]) -> Check:
            return self._check(value[0], job, *value, True)

        def shrunk(check: Check, choices: ChoiceSequence) -> tuple[Check, ChoiceSequence]:
            count = steps_in(self.settings.shrink_seconds)
            steps = Steps(count, SafetyStop.after(count))

            def still_fails(value: tuple[Ir, Any]) -> bool:
                steps.left -= 1
                return fails_alike(check_of(value), check)

            best = drawing.shrink(sample, choices, still_fails, steps.are_over)
            if steps.stop.has_struck:
                self.result.remarks[STOPPED] = None
            smaller = check_of(best.value) if best else check
            return (smaller, best.choices) if best and smaller.failed else (check, choices)

        if reproduce is not None:
            stored = choices_from_bytes(decode_choices(reproduce)) or ()
            if (again := drawing.draw_again(sample, tuple(stored))) is None:
                raise UsageError("reproduce= does not fit this test's draws any more.")
            self.result.min_matches = 1
            return self._count(check_of(again.value), again.choices)
        random = Random(seed_from(self.settings.seed, name))
        seen: set[str] = set()
        for _ in range(programs * _DRAWS_PER_PROGRAM):
            is_enough = self.result.matched_programs >= self.result.min_matches
            if self.result.failures or (len(seen) >= programs and is_enough):
                break
            drawn = drawing.draw_random(sample, random)
            if drawn is None or repr(drawn.value) in seen:
                continue
            seen.add(repr(drawn.value))
            check, choices = check_of(drawn.value), drawn.choices
            self._count(*(shrunk(check, choices) if check.failed else (check, choices)))
        return None

    def _check(self, given: Ir, job: RemoteFunction, *arguments: Any) -> Check:
        lines = [textwrap.dedent(str(given.source)).strip()]
        lines += [f"{low} <= {name} <= {high}" for name, (low, high) in given.ranges.items()]
        lines += [f"{name} = {value!r}" for name, value in given.arguments.items()]
        # A model without a graph stands for it.
        case = Case(onnx.ModelProto(doc_string="\n".join(lines)))
        case = replace(case, excuse=lambda check: self.excuse(given, check))
        refusal = Verdict.UNSUPPORTED if self.may_refuse else Verdict.ERROR
        return self.engine.check_remotely(case, self.result.place, refusal, job, *arguments)

    def _count(self, check: Check, choices: ChoiceSequence = ()) -> None:
        self.result.add_program([check])
        if check.failed:
            settings, test, stored = self.settings, self.result.test, choices_to_bytes(choices)
            self.result.failures.append(
                file_source_failure(
                    self.engine, check, settings.out, test, settings.seed, self.item, stored
                )
            )
