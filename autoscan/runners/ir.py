"""Checks of low-level IR on one place: run them in its worker, count them, file what fails."""

import base64
import hashlib
import json
import pkgutil
import textwrap
import time
from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import Any

from hypothesis.database import choices_from_bytes, choices_to_bytes

from autoscan.backends.remote_call import Lent
from autoscan.engine.core import Engine
from autoscan.engine.result import Result
from autoscan.errors import UsageError
from autoscan.findings.checks import FAILURES, Verdict
from autoscan.findings.folders import FORMAT, Failure, replay_command
from autoscan.generate import drawing
from autoscan.generate.features import Feature
from autoscan.generate.novelty import seed_from
from autoscan.ops.choices import Draw
from autoscan.programs.ir import Ir
from autoscan.runners.scan import Settings, decode_choices
from autoscan.triage.severity import Severity
from autoscan.triage.signature import Signature, wording_of
from autoscan.workers.process import RequestFailed

Sample = Callable[[Draw], tuple[Ir, Any]]  # a piece of IR, and what is expected of it
_DRAWS_PER_PROGRAM, _MAX_MESSAGE_LINES = 20, 6


def examine(*arguments: Any) -> Any:
    """By name, since only the process that runs this may import TVM."""
    return pkgutil.resolve_name("autoscan.backends.tvm.lowlevel:examine")(*arguments)


@dataclass(frozen=True)
class Outcome:
    given: Ir
    verdict: Verdict
    message: str = ""
    detail: str = ""


@dataclass(frozen=True)
class IrScan:
    engine: Engine
    settings: Settings
    result: Result
    item: str
    may_refuse: bool
    # The note of the test's own known issue that describes this outcome, if any.
    excuse: Callable[[Outcome], str | None]

    def run_row(self, job: Lent, given: Ir) -> None:
        if self._count(outcome := self._outcome(given, job)):
            self._file(outcome)

    def run_drawn(
        self, job: Lent, sample: Sample, name: str, programs: int, reproduce: str | None
    ) -> None:
        def outcome_of(value: tuple[Ir, Any]) -> Outcome:
            return self._outcome(value[0], job, *value, True)

        if reproduce is not None:
            choices = choices_from_bytes(decode_choices(reproduce)) or ()
            if (again := drawing.draw_again(sample, tuple(choices))) is None:
                raise UsageError("reproduce= does not fit this test's draws any more.")
            self.result.min_matches = 1
            if self._count(outcome := outcome_of(again.value)):
                self._file(outcome, again.choices)
            return
        random = Random(seed_from(self.settings.seed, name))
        seen: set[str] = set()
        for _ in range(programs * _DRAWS_PER_PROGRAM):
            if len(seen) >= programs and self.result.matched_programs >= self.result.min_matches:
                return
            drawn = drawing.draw_random(sample, random)
            if drawn is None or repr(drawn.value) in seen:
                continue
            seen.add(repr(drawn.value))
            if self._count(outcome := outcome_of(drawn.value)):
                deadline = time.monotonic() + self.settings.shrink_seconds
                best = drawing.shrink(
                    sample,
                    drawn.choices,
                    lambda value, verdict=outcome.verdict: outcome_of(value).verdict is verdict,  # type: ignore[misc]
                    deadline,
                )
                smaller = outcome_of(best.value) if best else outcome
                self._file(
                    smaller if smaller.verdict in FAILURES else outcome, (best or drawn).choices
                )
                return

    def _outcome(self, given: Ir, job: Lent, *arguments: Any) -> Outcome:
        try:
            finding = self.engine.pool.request(self.result.place, "call", job, *arguments)
        except RequestFailed as failure:
            lines = failure.message.splitlines()[:_MAX_MESSAGE_LINES]
            outcome = Outcome(given, failure.verdict, "\n".join(lines), failure.detail)
        else:
            if finding is None:
                return Outcome(given, Verdict.MATCH)
            refusal = Verdict.UNSUPPORTED if self.may_refuse else Verdict.ERROR
            outcome = Outcome(given, refusal if finding.refused else Verdict.MISMATCH, finding.text)
        note = self.excuse(outcome) if self.engine.use_known else None
        return outcome if note is None else Outcome(given, Verdict.KNOWN, note)

    def _count(self, outcome: Outcome) -> bool:
        """True if it failed."""
        result = self.result
        result.programs += 1
        result.checks[outcome.verdict] += 1
        result.matched_programs += outcome.verdict is Verdict.MATCH
        if outcome.verdict is Verdict.KNOWN:
            result.known_programs += 1
            result.known[outcome.message] += 1
        elif outcome.verdict is Verdict.UNSUPPORTED:
            result.reasons.setdefault(outcome.verdict, outcome.message)
        return outcome.verdict in FAILURES

    def _file(self, outcome: Outcome, choices: drawing.ChoiceSequence = ()) -> None:
        place, given = self.result.place, outcome.given
        info = self.engine.pool.info(place)
        lines = [f"{outcome.verdict} on {place} ({info})", ""]
        lines.append(textwrap.dedent(str(given.source)).strip())
        lines += [f"{low} <= {name} <= {high}" for name, (low, high) in given.ranges.items()]
        lines += [f"{name} = {value!r}" for name, value in given.arguments.items()]
        lines += ["", outcome.message]
        digest = hashlib.sha256("\n".join([self.result.test, *lines]).encode()).hexdigest()
        folder = self.settings.out / "failures" / digest[:10]
        lines.append(f"Replay: {replay_command(folder, place, self.engine.config.path, self.item)}")
        symptom = wording_of(outcome.message) if outcome.verdict is Verdict.ERROR else ""
        subject = frozenset({Feature(self.result.test, "")})
        signature = Signature(info.name, str(outcome.verdict), symptom, subject)
        facts = {
            "format": FORMAT,
            "place": place.id,
            "verdict": str(outcome.verdict),
            "message": outcome.message,
            "severity": str(Severity.of_verdict(outcome.verdict)),
            "signature": signature.to_json(),
            "ops": [],
            "test": self.result.test,
            "item": self.item,
            "seed": self.settings.seed,
            "reproduce": base64.b64encode(choices_to_bytes(choices)).decode(),
            "versions": {info.name: info.version},
        }
        text = "\n".join(lines)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "failure.json").write_text(json.dumps(facts, indent=1), "utf-8")
        (folder / "report.txt").write_text(f"{text}\n\n{outcome.detail}".strip() + "\n", "utf-8")
        self.result.failed_checks += 1
        self.result.failures.append(Failure(folder, text, facts))
