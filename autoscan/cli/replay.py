"""Run a saved failure again."""

import argparse
from dataclasses import replace
from pathlib import Path

from autoscan.cli.common import add_place_options, exit_status
from autoscan.engine.core import Engine
from autoscan.engine.result import Result
from autoscan.errors import UsageError
from autoscan.findings.checks import Verdict
from autoscan.findings.folders import SavedFailure, load_facts, load_failure, replay_command
from autoscan.findings.screen import describe
from autoscan.places import Config, Place, Selection, load_config
from autoscan.report.results import ResultsFile
from autoscan.triage.artifacts import file_failure
from autoscan.triage.pipeline import Budget, triage


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    add_place_options(parser)
    parser.add_argument("--out", type=Path, metavar="DIR", help="also write results and failures")
    parser.add_argument("--no-known", action="store_true", help="known issues fail too")


def run(arguments: argparse.Namespace) -> int:
    saved = load_without_test(arguments.folder, arguments.config)
    config = config_for(saved, arguments.config)
    use_known = not arguments.no_known and saved.facts.get("use_known", True)
    places = _places(config, arguments.place, saved.place)
    results = [Result(f"replay {arguments.folder}", place) for place in places]
    with Engine(config, use_known=use_known) as engine:
        for result in results:
            _replay(engine, saved, result, arguments.out)
    if arguments.out:
        with ResultsFile(arguments.out, {"command": "replay"}) as file:
            for result in results:
                file.add(result.record())
    return exit_status(results)


def load_without_test(folder: Path, config: Path | None) -> SavedFailure:
    """Only the user may decide to run code, so the test that a folder names is not started."""
    facts = load_facts(folder)
    if item := facts.get("item"):
        command = replay_command(folder, Place.parse(facts["place"]), config, str(item))
        raise UsageError(f"It needs the test's own code. Run: {command}")
    return load_failure(folder)


def config_for(saved: SavedFailure, path: Path | None) -> Config:
    config = load_config(path)
    recorded = saved.facts.get("config")
    is_missing = path is None and saved.place.table not in config.tables
    if is_missing and isinstance(recorded, str) and Path(recorded).is_file():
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
        print(f"{place} cannot run: {reason}")
        return
    check = engine.check(saved.case, place, saved.inputs)
    if check.agrees and saved.facts.get("symptom") == "special":
        # A lost NaN often shrinks to nothing but NaN, and to give that now is the fix.
        check = replace(check, verdict=Verdict.MATCH, message="")
    result.add_program([check])
    if check.failed and out:
        finding = triage(engine, check, Budget())
        result.failures.append(file_failure(engine, finding, out, test=result.test))
    if check.failed:
        print(describe(check, str(engine.pool.info(place))))
    else:
        compared = f", compared: {check.comparison.share}" if check.comparison else ""
        print(
            f"{check.verdict} on {place}{compared}",
            ", ".join(check.known) or check.message,
            sep=": " if check.message else "",
        )
