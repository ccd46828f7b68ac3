"""The plainest way to fail: what a failure needs, and what it does not."""

import contextlib
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from autoscan.backends.protocol import BuildOptions, PlainCall
from autoscan.engine.core import Engine
from autoscan.places import DataLayoutType, Place
from autoscan.records.checks import Check, Verdict
from autoscan.records.privacy import private_options
from autoscan.triage.assertion import assertion_for
from autoscan.triage.culprit import Culprit, failing_frame, failing_kernels, pass_to_blame
from autoscan.triage.script import Script, body_of, replay_script, script_for, with_expressions
from autoscan.triage.signature import names_in, symptom_of, wording_of
from autoscan.workers.pool import Pool
from autoscan.workers.process import RequestFailed
from autoscan.workers.scripts import run_script

# Only slow places and busy machines meet the first limit.
SECONDS, _HANG_SECONDS = 30.0, 3.0
_MAX_BYTES = 1 << 22  # of a model that is built again and again


class Attempt(NamedTuple):
    check: Check | None = None  # with what the script saw, if it failed alike
    other: str = ""  # how it failed otherwise, if it did


@dataclass
class Isolation:
    check: Check  # on the plainest place, and with what the script saw if it was run
    where: str = ""  # such as "in the importer, on any target"
    needs: list[str] = field(default_factory=list)
    not_needed: list[str] = field(default_factory=list)
    culprit: Culprit | None = None
    call: PlainCall | None = None
    script: Script = field(default_factory=lambda: replay_script("autoscan"))

    def lines(self) -> list[str]:
        said = [f"It fails {self.where}."] if self.where else []
        said += [f"It needs {_listed(self.needs, 'and')}."] if self.needs else []
        said += [f"It does not need {_listed(self.not_needed, 'or')}."] if self.not_needed else []
        return list(filter(None, [" ".join(said), self.culprit.sentence if self.culprit else ""]))


def isolate(engine: Engine, check: Check, *, may_run: bool = True) -> Isolation:
    """The backend as its users call it comes first. Then what is ours goes, piece by piece."""
    found, assertion = Isolation(check), assertion_for(check)
    if reason := _why_no_script(check, assertion):
        found.needs, found.script = [reason], replay_script(reason)
        return found
    assert assertion is not None
    may_try = may_run and check.case.model.ByteSize() <= _MAX_BYTES
    deadline = time.monotonic() + SECONDS
    call = _first_failing(engine, found, is_bare=True) if may_try else None
    if call:
        found.not_needed = [name for name, _, _ in _simplifications(engine, check)]
        found.not_needed += ["the test's passes"] * bool(check.case.options.passes)
    elif may_try:
        with engine.repeating(bool(check.varies)), _patience(engine, check):
            _simplify(engine, found, deadline)
            _blame_a_pass(engine, found, deadline)
        call = _first_failing(engine, found, is_bare=False)
    place, options = found.check.place, found.check.case.options
    is_portable = all(isinstance(each, str) for each in options.passes)
    if not call and is_portable:
        with contextlib.suppress(RequestFailed):
            call = engine.pool.request(place, "own_call", place, options)
            if call and may_try and not (call.needs or found.needs) and _plain_calls(engine, check):
                call = replace(call, needs="autoscan's adapter, as no plain call fails alike")
    if call:
        found.call, found.where = call, call.where
        found.needs += [call.needs] if call.needs else []
        call = _without_private_options(engine, found, call, may_try)
        found.script = script_for(check, call, assertion, engine.config.tables[place.table])
    elif not is_portable:
        found.needs.append("the test's own pass objects")
        found.script = replay_script("the test's own pass objects")
    if found.script.reads == "folder":
        found.needs.append("the files of its folder, which are too large for a script")
    if not found.culprit and may_run:
        found.culprit = failing_frame(found.check)
        if check.symptom and may_try:
            found.culprit = failing_kernels(engine, found.check, bool(call and call.is_bare))
    return found


def _without_private_options(
    engine: Engine, found: Isolation, call: PlainCall, may_try: bool
) -> PlainCall:
    """An option that the failure does not need gets a placeholder. A needed secret is not shown."""
    check, secrets = found.check, {}
    for option in private_options(engine.config.tables[check.place.table].settings["options"]):
        blank = with_expressions(call, {option.value: repr(f"<option {option.name}>")})
        if blank == call:
            continue
        with _patience(engine, check):
            is_spare = may_try and attempt(engine.pool, check, blank).check
        if is_spare:
            call = blank
        elif option.looks_secret:
            variable = "AUTOSCAN_OPTION_" + re.sub(r"\W", "_", option.name).upper()
            secrets[option.value] = f"os.environ[{variable!r}]"
            found.needs.append(f"the option {option.name}, which its script reads from ${variable}")
    return with_expressions(call, secrets) if secrets else call


def _why_no_script(check: Check, assertion: str | None) -> str | None:
    if check.case.earlier:
        return "earlier runs in the same process, which autoscan replay makes"
    if check.symptom in ("ops", "inputs") or check.verdict is Verdict.FALLBACK:
        return "autoscan, to see what the backend did beside its outputs"
    return "autoscan's oracle, as no one value is the right one" if assertion is None else None


def _patience(engine: Engine, check: Check) -> contextlib.AbstractContextManager[None]:
    if check.verdict is Verdict.TIMEOUT:
        return engine.pool.waiting_at_most(_HANG_SECONDS)
    return engine.pool.waiting_at_most(SECONDS + 10 * (check.compile_seconds + check.run_seconds))


def _plain_calls(engine: Engine, check: Check) -> list[PlainCall]:
    arguments = check.case.model.SerializeToString(), check.place, check.case.options
    return list(engine.pool.request(check.place, "plain_calls", *arguments))


def _first_failing(engine: Engine, found: Isolation, *, is_bare: bool) -> PlainCall | None:
    check = found.check
    with contextlib.suppress(RequestFailed), _patience(engine, check):
        for call in _plain_calls(engine, check):
            fits = call.is_bare == is_bare and not (call.run is None and check.built)
            fits &= not (call.starts_a_tool and check.verdict is Verdict.TIMEOUT)
            if fits and (seen := attempt(engine.pool, check, call).check):
                found.check = seen
                return call
    return None


def attempt(pool: Pool, check: Check, call: PlainCall) -> Attempt:
    """In a process of its own, in which nothing of ours has changed the backend."""
    steps, assertion = body_of(check, call, assertion_for(check) or "")
    model = check.case.model
    script = f"{call.imports}\n{steps}", assertion, model.SerializeToString(), check.inputs
    try:
        ending = pool.request_apart(check.place, "call", run_script, *script)
    except RequestFailed as failure:
        if failure.verdict is check.verdict and check.verdict in (Verdict.CRASH, Verdict.TIMEOUT):
            return Attempt(replace(check, detail=failure.detail))
        return Attempt(other=failure.message)
    if ending.complaint:
        return Attempt(replace(check, outputs=ending.outputs, detail=ending.complaint))
    # A refusal's message lacks the name of its exception.
    has_raised = ending.error and check.verdict in (Verdict.ERROR, Verdict.UNSUPPORTED)
    if has_raised and symptom_of(check) in wording_of(ending.error, names_in(model)):
        return Attempt(replace(check, detail=ending.traceback))
    return Attempt(other=ending.error)


def _simplifications(engine: Engine, check: Check) -> Iterator[tuple[str, dict, dict]]:
    """What could go, and the changes of the place and of the options that take it away."""
    place, options = check.place, check.case.options
    if (home := engine.pool.info(place).home) and home != place.target:
        yield f"the target {place.table}", {"target": home, "variant": None}, {}
    elif home and place.variant:
        yield f"the settings of {place.table}", {"variant": None}, {}
    if place.layout is not DataLayoutType.NCHW:
        yield f"the layout {place.layout}", {"layout": DataLayoutType.NCHW}, {}
    if place.threads > 1:
        yield "several threads", {"threads": 1}, {}
    if options.tiles:
        yield "the test's tiles", {}, {"tiles": ()}


def _simplify(engine: Engine, found: Isolation, deadline: float) -> None:
    original = found.check
    steps = list(_simplifications(engine, original))
    # The target goes last, since another one may lack this layout.
    for name, axes, changes in sorted(steps, key=lambda step: "variant" in step[1]):
        place: Place = replace(found.check.place, **axes)
        options: BuildOptions = replace(found.check.case.options, **changes)
        if time.monotonic() > deadline or not _is_same_backend(engine, place, original.place):
            continue
        tried = engine.judge(original.case.rebuilt(options), place, original.inputs)
        if tried.verdict is original.verdict and symptom_of(tried) == symptom_of(original):
            found.check = tried
            found.not_needed.append(name)
        elif tried.verdict is not Verdict.TIMEOUT:
            found.needs.append(name)


def _is_same_backend(engine: Engine, place: Place, other: Place) -> bool:
    tables = engine.config.tables
    if engine.config.why_unlisted(place):
        return False
    is_same_tree = tables[place.table].import_first == tables[other.table].import_first
    return is_same_tree and not engine.pool.why_unavailable(place)


def _blame_a_pass(engine: Engine, found: Isolation, deadline: float) -> None:
    check = found.check
    try:
        candidates = engine.pool.request(check.place, "optional_passes", check.case.options)
    except RequestFailed:
        return
    if not candidates or check.verdict is Verdict.TIMEOUT:
        return
    plain = check.case.rebuilt(replace(check.case.options, optimize=False))
    tried = engine.judge(plain, check.place, check.inputs)
    is_alike = tried.verdict is check.verdict and symptom_of(tried) == symptom_of(check)
    if is_alike and not check.case.options.passes:
        found.not_needed.append("graph optimisations")
        return
    found.culprit = pass_to_blame(engine, check, candidates, deadline)
    if not is_alike:
        found.needs.append("graph optimisations")


def _listed(names: list[str], word: str) -> str:
    return f"{', '.join(names[:-1])} {word} {names[-1]}" if names[1:] else names[0]
