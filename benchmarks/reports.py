"""How good are the reports of the recorded findings, and what does it cost to make them?

Each known issue's reproducer goes through triage. Its repro.py is then copied alone into an empty
folder, and run where autoscan cannot be imported.
"""

import argparse
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from autoscan.engine.core import Engine
from autoscan.findings.checks import Verdict
from autoscan.findings.folders import Failure
from autoscan.places import Selection, load_config
from autoscan.triage.artifacts import file_failure
from autoscan.triage.pipeline import Budget, triage

MOST_LINES, WANTED_SHARE, MOST_SECONDS, HANG_SECONDS = 40, 0.85, 10, 10
_WITHOUT_AUTOSCAN = 'import sys\nsys.modules["autoscan"] = None\n'


def run_alone(script: Path) -> subprocess.CompletedProcess[str]:
    with tempfile.TemporaryDirectory() as empty, tempfile.TemporaryDirectory() as site:
        shutil.copy(script, empty)
        Path(site, "sitecustomize.py").write_text(_WITHOUT_AUTOSCAN)
        environment = os.environ | {"PYTHONPATH": site, "OPENBLAS_NUM_THREADS": "1"}
        command = [sys.executable, "repro.py"]
        return subprocess.run(command, cwd=empty, env=environment, capture_output=True, text=True)


def complaint_about(failure: Failure) -> str:
    """Empty if its script is short, and fails alone for the right reason."""
    script, facts = failure.folder / "repro.py", failure.facts
    if (lines := len(script.read_text().splitlines())) > MOST_LINES:
        return f"{lines} lines"
    if facts["repro"] != "nothing":
        return f"it reads {facts['repro']}"
    done = run_alone(script)
    sign = {
        Verdict.MISMATCH: "AssertionError",
        Verdict.CRASH: "Fatal Python error",
        Verdict.TIMEOUT: "Timeout",
    }.get(facts["verdict"], facts["message"].partition("\n")[0][:25])
    if done.returncode != 1 or sign not in done.stderr:
        return f"WRONG: status {done.returncode}, {done.stderr.strip()[-200:]!r}"
    return ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ids", nargs="*", default=["*"], metavar="ID", help="ids or globs")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="only each Nth")
    parser.add_argument("--out", type=Path, metavar="DIR", help="keep the folders there")
    arguments = parser.parse_args()
    out = arguments.out or Path(tempfile.mkdtemp(prefix="reports-"))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    counts: Counter[str] = Counter()
    seconds = []
    config = load_config()
    tables = {name: replace(table, timeout=HANG_SECONDS) for name, table in config.tables.items()}
    with Engine(replace(config, tables=tables), use_known=False) as engine:
        listed = Selection(engine.config, []).listed_places()
        issues = [
            i for i in engine.known.issues if any(fnmatchcase(i.id, p) for p in arguments.ids)
        ]
        for issue in issues[:: arguments.every]:
            place = engine.home_of(issue, listed)
            check = place and engine.matcher.reproduce(issue, place)
            if not check or not issue.covers_failure(check):
                print(f"{issue.id}: it does not run or fail here", flush=True)
                continue
            started = time.monotonic()
            failure = file_failure(engine, triage(engine, check, Budget()), out, test=issue.id)
            if check.place.table == "x86":
                seconds.append((time.monotonic() - started, issue.id))
            if complaint := complaint_about(failure):
                needs = ", ".join(failure.facts["needs"]) or "NOTHING SAID"
                print(f"{issue.id} {failure.folder.name}: {complaint}; needs {needs}", flush=True)
            counts.update(all=1, short=not complaint, culprit=bool(failure.facts["culprit"]))
    share = counts["short"] / counts["all"]
    print(
        f"{counts['short']} of {counts['all']} findings ({share:.0%}) have a repro.py of at most "
        f"{MOST_LINES} lines that fails alone; {counts['culprit']} name a culprit."
    )
    slowest, name = max(seconds, default=(0.0, ""))
    if seconds:
        median = statistics.median(each for each, _ in seconds)
        print(f"Triage on x86: {median:.1f} s in the median, and at most {slowest:.1f} s ({name}).")
    return share < WANTED_SHARE or slowest > MOST_SECONDS


if __name__ == "__main__":
    sys.exit(main())
