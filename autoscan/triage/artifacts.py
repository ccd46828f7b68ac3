"""A finding as a bug report: one screen, and one folder."""

import base64
import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib import metadata
from pathlib import Path

import msgspec

from autoscan.engine.core import Engine
from autoscan.errors import UsageError
from autoscan.generate.features import Feature
from autoscan.programs.models import digest_of, operators_in
from autoscan.records.checks import Check, Verdict
from autoscan.records.failure_text import describe
from autoscan.records.failures import BaseResult, FailureFacts, StoredCulprit
from autoscan.records.folders import (
    Failure,
    facts_of,
    new_folder,
    replay_command,
    write_data,
    write_report,
)
from autoscan.records.labels import Severity
from autoscan.records.privacy import without_home
from autoscan.records.publishing import names_spelled_out, publishable
from autoscan.text import first_line, printable_lines
from autoscan.triage.isolate import isolate
from autoscan.triage.issue import context_lines, issue_for, title_of
from autoscan.triage.pipeline import Finding
from autoscan.triage.shrink_draws import stored_draws
from autoscan.triage.signature import Signature

_MAX_MESSAGE_LINES = 6


def file_failure(
    engine: Engine,
    finding: Finding,
    out: Path,
    *,
    test: str = "",
    seed: int = 0,
    item: str = "",
    note: str = "",
    final_out: Path | None = None,
    private: Sequence[str] = (),
) -> Failure:
    """Isolates it, and writes its folder.

    `item` is the pytest item, if the failure cannot happen without the test's own code. `note`
    is one more line for the screen. `final_out` is where `out` will be, if the folder is moved.
    `private` tells what the check still has of a user's own model: "weights", "data" or both.
    """
    check, place = publishable(finding.check), finding.check.place
    found = isolate(engine, check, may_run=not (finding.flaky or finding.is_duplicate))
    if check.verdict is Verdict.CRASH or check.symptom == "shape":
        engine.pool.restart(place)  # the tries may have damaged its heap
    identity = f"{digest_of(check.case.model, check.inputs)} {place} {check.verdict}"
    name = _folder_name(f"{identity} {test}" if item else identity)  # two kernels may fail alike
    culprit, ops = found.culprit, "+".join(operators_in(check.case.model))
    summary = f"{check.verdict} in {ops} on {place}: {first_line(without_home(check.message), 100)}"
    reproduce = stored_draws(finding.chosen) if finding.chosen else b""
    facts = msgspec.structs.replace(
        _facts(engine, finding, test, seed, item, reproduce),
        title=title_of(found),
        summary="flaky " * finding.flaky + summary,
        note=note,
        fails=found.where,
        needs=found.needs,
        not_needed=found.not_needed,
        culprit=culprit and StoredCulprit(culprit.kind, culprit.name),
        repro=found.script.reads,
        holds=list(private),
    )
    remarks = [names_spelled_out(note, check.case.model), *found.lines(), *context_lines(facts)]
    if finding.flaky or not finding.shrunk:
        flaky = "Flaky: it passed when it was run again."
        remarks.append(flaky if finding.flaky else finding.note or "It was not shrunk.")
    command = replay_command((final_out or out) / name, place, engine.config.path, item)
    screen = describe(check, str(engine.pool.info(place)))
    text = _with_command("\n".join([screen, *filter(None, remarks)]), command)
    files = {
        "repro.py": found.script.text,
        "issue.md": issue_for(
            engine, replace(found, check=replace(found.check, base=check.base)), facts
        ),
        "kernels.txt": culprit.source if culprit else "",
    }
    with _saving(out, name, screen) as partial:
        write_data(partial, check, engine.config.tables[place.table])
        write_report(partial, facts, f"{text}\n\n{printable_lines(check.detail)}", files)
    return Failure(out / name, text, facts)


def file_source_failure(
    engine: Engine, check: Check, out: Path, test: str, seed: int, item: str, reproduce: bytes
) -> Failure:
    """Of a program that is no ONNX model. Its source is the model's doc string."""
    place, info, source = check.place, engine.pool.info(check.place), check.case.model.doc_string
    signature = Signature.of(check, info.name)
    signature = replace(signature, features=frozenset({Feature(test, "")}))
    finding = Finding(
        check, signature, Severity.of_verdict(check.verdict, check.message), shrunk=True
    )
    facts = _facts(engine, finding, test, seed, item, reproduce)
    facts.title = f"{test.rpartition('.py::')[2]}: {first_line(check.message)}"
    message = "\n".join(check.message.splitlines()[: None if check.built else _MAX_MESSAGE_LINES])
    screen = f"{check.verdict} on {place} ({info})\n\n{source}\n\n{message}"
    folder = out / (name := _folder_name(f"{test}\n{screen}"))
    text = _with_command(
        "\n".join([screen, *context_lines(facts)]),
        replay_command(folder, place, engine.config.path, item),
    )
    with _saving(out, name, screen) as partial:
        write_report(partial, facts, f"{text}\n\n{printable_lines(check.detail)}", {})
    return Failure(folder, text, facts)


def _with_command(screen: str, command: str) -> str:
    """Only our own line may begin with "Replay:", whatever a backend's message holds."""
    lines = printable_lines(screen).replace("\nReplay:", "\n Replay:")
    return f"{lines}\nReplay: {command}"


@contextmanager
def _saving(out: Path, name: str, screen: str) -> Iterator[Path]:
    """On a full disk, the user still gets the screen."""
    try:
        with new_folder(out / name) as partial:
            yield partial
    except OSError as error:
        problem = f"Cannot save this failure in {out}: {error.strerror}."
        raise UsageError(f"{problem}\n{screen}") from None


def _folder_name(identity: str) -> str:
    return f"failures/{hashlib.sha256(identity.encode()).hexdigest()[:10]}"


def _facts(
    engine: Engine, finding: Finding, test: str, seed: int, item: str, reproduce: bytes
) -> FailureFacts:
    """With what triage made of it, and where it was found."""
    check, config = finding.check, engine.config
    info, old = engine.pool.info(check.place), check.base
    base = engine.base_of(check.place) if old else None
    versions = {name: metadata.version(name) for name in ("autoscan-matrix", "onnx", "numpy")}
    return msgspec.structs.replace(
        facts_of(check, config.tables[check.place.table]),
        severity=str(finding.severity),
        signature=finding.signature.to_json(),
        flaky=finding.flaky,
        shrunk=finding.shrunk,
        test=test,
        item=item,
        seed=seed,
        reproduce=base64.b64encode(reproduce).decode(),
        use_known=engine.use_known,
        config=config.path and str(config.path),
        versions={info.name: info.version} | versions,
        base=old
        and BaseResult(
            str(base.info(check.place) if base else old.place),
            str(old.verdict),
            first_line(old.message, 400),
        ),
    )
