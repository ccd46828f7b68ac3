"""Name the first release of the backend in which a saved failure shows.

It installs older releases with pip, under AUTOSCAN_HOME.
"""

import argparse
from pathlib import Path

from packaging.version import InvalidVersion, Version

from autoscan.backends.tools.releases import install_release, published_releases
from autoscan.backends.tools.store import SetupError
from autoscan.cli.replay import config_for, load_without_test
from autoscan.engine.core import Engine
from autoscan.errors import UsageError
from autoscan.text import first_line, printable
from autoscan.triage.isolate import isolate
from autoscan.triage.regression import Judgement, Range, first_bad, judge_folder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--config", type=Path, metavar="FILE", help="another places.toml")
    parser.add_argument("--since", type=Version, metavar="VERSION", help="try no older release")


def run(arguments: argparse.Namespace) -> int:
    saved = load_without_test(arguments.folder, arguments.config)
    config, place = config_for(saved, arguments.config), saved.place
    with Engine(config, use_known=False) as engine:
        if reason := engine.pool.why_unavailable(place):
            raise UsageError(f"{place} cannot run: {reason}")
        info = engine.pool.info(place)
        if not info.distributions:
            raise UsageError(f"autoscan knows of no releases of {info.name}. {_OWN_TREE}")
        check = engine.check(saved.case, place, saved.inputs)
        if not check.failed:
            raise UsageError(f"It does not fail with {info}: the verdict is {check.verdict}.")
        found = isolate(engine, check)
    if (call := found.call) is None:
        raise UsageError(f"It needs {', '.join(found.needs)}. {_OWN_TREE}")
    name = info.distributions[0]
    try:
        current = Version(info.version)
        older = [each for each in published_releases(name) if each < current]
    except InvalidVersion:
        raise UsageError(f"{info} is no release. {_OWN_TREE}") from None
    except SetupError as error:
        raise UsageError(f"Cannot list the releases of {name}: {error}") from None

    fetched: dict[Version, bool] = {}

    def judge(release: Version) -> Judgement:
        fetched[release] = False
        try:
            folder = install_release(info.distributions, release, _say)
        except SetupError as error:
            judgement = Judgement("skip", f"it does not install: {str(error).splitlines()[-1]}")
        else:
            fetched[release] = True
            judgement = judge_folder(config, folder, found.check, call)
        why = f": {first_line(judgement.reason, 160)}" if judgement.reason else ""
        _say(f"{judgement.state:4}  {name} {release}{why}")
        return judgement

    _say(f"bad   {name} {current}: {check.verdict}: {first_line(check.message, 120)}")
    releases = [each for each in older if not arguments.since or each >= arguments.since]
    result = first_bad([*releases, current], judge)
    if fetched and not any(fetched.values()):
        raise UsageError(f"No older release of {name} could be installed, so none was tried.")
    _say(_conclusion(name, result))
    return 0 if result.last_good else 1


_OWN_TREE = "For a tree of your own, use `git bisect run` with `autoscan replay`."


def _say(line: str) -> None:
    print(printable(line), flush=True)


def _conclusion(name: str, found: Range[Version]) -> str:
    if found.last_good is None:
        return f"No release is good: {name} {found.first_bad} is the oldest that could be tried."
    text = f"The first bad release is {name} {found.first_bad}."
    text += f" The last good one is {found.last_good}."
    skipped = ", ".join(map(str, found.skipped))
    return f"{text} It may have begun in a skipped one: {skipped}." if skipped else text
