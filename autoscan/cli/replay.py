"""Run a saved failure again."""

import argparse
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from autoscan.cli.common import add_place_options, exit_status
from autoscan.engine.core import Engine
from autoscan.engine.result import Result
from autoscan.errors import UsageError
from autoscan.folders import file_at
from autoscan.places import Config, Place, Selection, load_config
from autoscan.records import ResultsFile, RunSettings, load_facts
from autoscan.records.checks import Verdict
from autoscan.records.failure_text import describe
from autoscan.records.folders import SavedFailure, checksums_of, load_failure, replay_command
from autoscan.text import printable, printable_lines
from autoscan.triage.artifacts import file_failure
from autoscan.triage.pipeline import Budget, triage


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    add_place_options(parser)
    parser.add_argument("--out", type=Path, metavar="DIR", help="also write results and failures")
    parser.add_argument("--no-known", action="store_true", help="known issues fail too")


def run(arguments: argparse.Namespace) -> int:
    saved = load_without_test(arguments.folder.expanduser(), arguments.config)
    config = config_for(saved, arguments.config and arguments.config.expanduser())
    use_known = not arguments.no_known and saved.facts.use_known
    places = _places(config, arguments.place, saved.place)
    name, is_named = f"replay {arguments.folder}", Selection(config, arguments.place).names
    results = [Result(name, place, required=is_named(place.table)) for place in places]
    if saved.place in places and (changed := _changed_settings(saved, config)):
        print(
            printable(
                f"Since this failure was saved, [{saved.place.table}] has changed in: {changed}."
            )
        )
    with ExitStack() as stack:
        out, settings = arguments.out, RunSettings(command="replay")
        file = stack.enter_context(ResultsFile(out, settings)) if out else None
        engine = stack.enter_context(Engine(config, use_known=use_known))
        for result in results:
            _replay(engine, saved, result, out)
            if file:
                file.add(result.record())
    return exit_status(results)


def _changed_settings(saved: SavedFailure, config: Config) -> str:
    table, earlier = config.tables.get(saved.place.table), saved.facts.settings or {}
    now = checksums_of(table) if table else {}
    return ", ".join(key for key, checksum in earlier.items() if now.get(key, checksum) != checksum)


def load_without_test(folder: Path, config: Path | None) -> SavedFailure:
    """Only the user may decide to run code, so the test that a folder names is not started."""
    facts = load_facts(folder)
    if facts.item:
        command = replay_command(folder, Place.parse(facts.place), config, facts.item)
        raise UsageError(f"It needs the test's own code. Run: {command}")
    return load_failure(folder)


def config_for(saved: SavedFailure, path: Path | None) -> Config:
    config = load_config(path)
    is_missing = path is None and saved.place.table not in config.tables
    if is_missing and (recorded := file_at(saved.facts.config)):
        return load_config(recorded)
    return config


def _places(config: Config, patterns: list[str], original: Place) -> list[Place]:
    """On other places the model keeps its types, so only those of its precision make sense."""
    if not patterns:
        return [original]
    listed = Selection(config, patterns).listed_places()
    for axes in (("precision", "layout", "threads"), ("precision",)):
        same = {axis: getattr(original, axis) for axis in axes}
        if alike := [place for place in listed if replace(place, **same) == place]:
            return alike
    raise UsageError(f"--place selects no place of this failure's precision, {original.precision}.")


def _replay(engine: Engine, saved: SavedFailure, result: Result, out: Path | None) -> None:
    place = result.place
    if reason := engine.why_cannot_run(result):
        print(printable_lines(f"{place} cannot run: {reason}"))
        return
    check = engine.check(saved.case, place, saved.inputs)
    if check.agrees and saved.facts.symptom == "special":
        # A lost NaN often shrinks to nothing but NaN, and to give that now is the fix.
        check = replace(check, verdict=Verdict.MATCH, message="")
    result.add_program([check])
    if check.failed and out:
        finding = triage(engine, check, Budget())
        result.failures.append(
            file_failure(engine, finding, out, test=result.test, private=saved.facts.holds)
        )
    if check.failed:
        print(describe(check, str(engine.pool.info(place))))
    else:
        compared = f", compared: {check.comparison.share}" if check.comparison else ""
        print(
            f"{check.verdict} on {place}{compared}",
            printable_lines(", ".join(check.known) or check.message),
            sep=": " if check.message else "",
        )
