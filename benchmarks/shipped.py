"""How many bugs that ONNX Runtime shipped would the default suites have caught?

shipped.toml has a model for each public report, and the release on which it counts. The suites
run on that release, with the installed one as their base. A bug is caught if it explains one of
the new failures. The tests of operators that no bug names are left out, to save time.

A report with an even number may be used to improve the generators. One with an odd number may
not, and only those say how the suites do on a bug that nobody here has seen.
"""

import argparse
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from suite import ROOT, operator_tests

from autoscan import Place
from autoscan.backends.tools.releases import release_folder
from autoscan.engine.core import Engine
from autoscan.known.rules import Issue, KnownIssues, parse_known_issues
from autoscan.places import load_config
from autoscan.records.folders import load_failure

BUGS = Path(__file__).with_name("shipped.toml")
HOST = Place.parse("host-fp32-nchw-t1")


def is_held_out(bug: Issue) -> bool:
    return int(bug.upstream.rpartition("/")[2]) % 2 == 1


def confirmed(bugs: list[Issue], old: Engine, good: Engine) -> list[Issue]:
    """Those whose model fails on the release, and not on the installed one."""
    kept = []
    for bug in bugs:
        there, here = (engine.matcher.reproduce(bug, HOST) for engine in (old, good))
        if bug.covers_failure(there) and not here.failed:
            kept.append(bug)
        else:
            print(f"{bug.id} does not count: {there.verdict} there, {here.verdict} here.")
    return kept


def caught(bugs: list[Issue], old: Engine, config: Path, out: Path, more: list[str]) -> set[str]:
    named = {op for bug in bugs for op in bug.ops}
    options = [
        f"--deselect={test.id}::" for op, test in operator_tests().items() if op not in named
    ]
    options += ["--place", "host", "--scan-config", str(config), "--scan-out", str(out)]
    options += ["--scan-base", "installed", "--scan-keep-duplicates", "--scan-shrink-seconds", "0"]
    with out.with_suffix(".log").open("w") as log:
        command = [sys.executable, "-m", "pytest", "op_tests", "pass_tests", *options, *more]
        subprocess.run(command, cwd=ROOT, stdout=log)
    if not (out / "results.json").exists():
        sys.exit(f"The suites did not run on {config.parent.name}.")
    failures = map(load_failure, sorted(out.glob("failures/*")))
    return {name for f in failures for name in old.check(f.case, f.place, f.inputs).known}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to pytest.")
    parser.add_argument("--confirm", action="store_true", help="only run each bug's own model")
    parser.add_argument("--release", action="append", help="only the bugs of this one; repeatable")
    parser.add_argument("--out", type=Path, help="keep each release's run in this folder")
    arguments, more = parser.parse_known_args()
    by_release = defaultdict(list)
    for bug in parse_known_issues(BUGS.read_text(), BUGS).issues:
        release = str(bug.versions).removeprefix("==")
        if release in (arguments.release or [release]):
            by_release[release].append(bug)
    halves: dict[bool, list[bool]] = {False: [], True: []}
    with tempfile.TemporaryDirectory() as scratch, Engine(load_config()) as good:
        for release, bugs in sorted(by_release.items()):
            (folder := (arguments.out or Path(scratch)).absolute() / release).mkdir(
                parents=True, exist_ok=True
            )
            path = release_folder(f"onnxruntime=={release}", print)
            table = f"[host]\npythonpath = [{str(path)!r}]\n"
            (config := folder / "places.toml").write_text(table)
            with Engine(load_config(config)) as old:
                # The first issue that fits a node gets the credit.
                old.known = KnownIssues((*bugs, *old.known.issues), old.known.gaps)
                bugs = confirmed(bugs, old, good)
                if arguments.confirm:
                    continue
                found = caught(bugs, old, config, folder / "out", more)
            for bug in bugs:
                halves[is_held_out(bug)].append(bug.id in found)
                half = "held out" if is_held_out(bug) else "tuning"
                print(f"{'caught' if bug.id in found else 'MISSED'}  {half:8}  {release}  {bug.id}")
    for name, results in (("For tuning", halves[False]), ("Held out", halves[True])):
        if results:
            print(f"{name}: {sum(results)} of {len(results)} caught.")


if __name__ == "__main__":
    main()
