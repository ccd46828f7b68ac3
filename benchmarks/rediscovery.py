"""How many recorded causes of wrong results does a campaign find, without being told of them?

It runs `autoscan fuzz --no-known` on host and x86, or takes the output folder of such a run. Then
it checks each failure's folder with known issues on, to learn which issue describes it.

A root cause counts if one of its records has the severity `wrong` and fails on these places. It is
found if a folder shows such a record: the same cause as an exception, say, would not do.
"""

import argparse
import json
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from autoscan import Place
from autoscan.cli import main as autoscan
from autoscan.engine.core import Engine
from autoscan.known.rules import Issue
from autoscan.places import load_config
from autoscan.programs.loading import inputs_for, load_arrays, load_model
from autoscan.records.checks import Case
from autoscan.records.folders import load_failure
from autoscan.records.labels import Severity

PLACES = ["host-fp32-nchw-t1", "x86-fp32-nchw-t1"]
CASES = Path(__file__).parents[1] / "tests" / "data" / "cases"
WANTED_SHARE, MOST_FOLDERS = 0.9, 2
HANG_SECONDS = 15  # one finding is a compile that never ends


def live_issues(engine: Engine, places: list[Place]) -> dict[str, Issue]:
    """The wrong results whose reproducer fails on these very places, with no pass asked for."""
    live = {}
    for place in places:
        info = engine.pool.info(place)
        for issue in engine.known.issues:
            is_wrong = issue.severity is Severity.WRONG
            if is_wrong and issue.covers_backend(info.name, info.version, place):
                model, inputs = issue.load_reproducer()
                if issue.covers_failure(engine.judge(Case(model), place, inputs)):
                    live[issue.id] = issue
    return live


def live_cases(engine: Engine, places: list[Place]) -> dict[str, set[str]]:
    """The cases that fail on these places, each with the issues that describe it."""
    cases = {}
    for path in sorted(CASES.glob("*.onnxtxt")):
        model = load_model(path)
        inputs = inputs_for(model, load_arrays(path.with_suffix(".npz")))
        checks = [engine.check(Case(model), place, inputs) for place in places]
        if any(check.failed or check.known for check in checks):
            cases[path.stem] = {name for check in checks for name in check.known}
    return cases


def score(out: Path) -> bool:
    records = json.loads((out / "results.json").read_text())["results"]
    places = [Place.parse(place) for place in sorted({record["place"] for record in records})]
    folders: dict[str, list[str]] = defaultdict(list)
    undescribed = []
    with Engine(load_config()) as engine, engine.pool.waiting_at_most(HANG_SECONDS):
        for path in sorted({path for record in records for path in record["failures"]}):
            saved = load_failure(out / path)
            check = engine.check(saved.case, saved.place, saved.inputs)
            for name in check.known:
                folders[name].append(path)
            if not check.known:
                ops = "+".join(saved.facts.ops)
                what = f"{saved.facts.severity}, {check.verdict}"
                undescribed.append(f"{path}: {what} in {ops} on {saved.place}")
        live, cases = live_issues(engine, places), live_cases(engine, places)

    roots = {issue.root or issue.id for issue in live.values()}
    found = {issue.root or issue.id for issue in live.values() if issue.id in folders}
    missed_cases = [name for name, issues in cases.items() if not issues & folders.keys()]
    crowded = {name: paths for name, paths in folders.items() if len(paths) > MOST_FOLDERS}
    lists = {
        "Missed root causes": sorted(roots - found),
        "Missed cases": missed_cases,
        f"Issues in more than {MOST_FOLDERS} folders": [
            f"{name}: {' '.join(paths)}" for name, paths in sorted(crowded.items())
        ],
        "Folders that no issue describes": undescribed,
    }
    for title, lines in lists.items():
        print(f"{title} ({len(lines)})", *lines, sep="\n  ")
    share = len(found) / max(len(roots), 1)
    per_cause = sum(map(len, folders.values())) / max(len(folders), 1)
    print(
        f"{sum(record['programs'] for record in records):,} programs found "
        f"{len(found)} of {len(roots)} root causes of wrong results ({share:.0%}) and "
        f"{len(cases) - len(missed_cases)} of {len(cases)} cases, "
        f"in {per_cause:.2f} folders for each issue"
    )
    return share >= WANTED_SHARE


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--score", type=Path, metavar="DIR", help="only score this earlier run")
    parser.add_argument("--out", type=Path, metavar="DIR", help="by default, a new folder")
    parser.add_argument("--time", default="1200", metavar="SECONDS")
    parser.add_argument("--jobs", default="2", metavar="N")
    parser.add_argument("--seed", default="0", metavar="N")
    arguments = parser.parse_args()
    out = arguments.score
    if out is None:
        out = arguments.out or Path(tempfile.mkdtemp(prefix="rediscovery-"))
        options = [f"--{name}={vars(arguments)[name]}" for name in ("time", "jobs", "seed")]
        places = [f"--place={place}" for place in PLACES]
        if (status := autoscan(["fuzz", "--no-known", f"--out={out}", *options, *places])) > 1:
            return status
    return not score(out)


if __name__ == "__main__":
    sys.exit(main())
