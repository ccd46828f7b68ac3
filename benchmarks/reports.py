"""How good are the reports of the recorded findings, and what does it cost to make them?

Each known issue's reproducer goes through triage. Its repro.py is then copied alone into an empty
folder, and run in a process that has loaded the backends, but cannot import autoscan.
"""

import argparse
import contextlib
import functools
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from subprocess import PIPE

import psutil

from autoscan.engine.core import Engine
from autoscan.places import Selection, load_config
from autoscan.records.checks import Verdict
from autoscan.records.folders import Failure
from autoscan.triage.artifacts import file_failure
from autoscan.triage.pipeline import Budget, triage

MOST_LINES, WANTED_SHARE, MOST_SECONDS, HANG_SECONDS = 40, 0.85, 10, 40
# Given a folder on each line, it runs the repro.py there in a fork, and answers with the status.
_RUNNER = """
import gc, os, runpy, sys, traceback
sys.modules["autoscan"] = None
import onnxruntime, tvm.relax.frontend.onnx
gc.freeze()
for folder in sys.stdin:
    if (pid := os.fork()) == 0:
        os.chdir(folder.strip())
        log = os.open("../log", os.O_WRONLY | os.O_CREAT)
        os.dup2(log, 1), os.dup2(log, 2)
        try:
            runpy.run_path("repro.py", run_name="__main__")
        except SystemExit as stop:
            os._exit(int(stop.code))
        except Exception:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)  # unloading the backends would take longer than the script
    print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
"""


@functools.cache
def runner() -> subprocess.Popen[str]:
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-I", "-c", _RUNNER]
    return subprocess.Popen(command, env=environment, stdin=PIPE, stdout=PIPE, text=True, bufsize=1)


def run_alone(script: Path) -> tuple[int, str]:
    with tempfile.TemporaryDirectory() as scratch:
        (empty := Path(scratch, "empty")).mkdir()
        shutil.copy(script, empty)
        print(empty, file=runner().stdin)
        status = int(runner().stdout.readline())
        return status, Path(scratch, "log").read_text(errors="replace")


def cpu_seconds() -> float:
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    total = 0.0
    for process in family:
        with contextlib.suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def complaint_about(failure: Failure) -> str:
    """Empty if its script is short, and fails alone for the right reason."""
    script, facts = failure.folder / "repro.py", failure.facts
    if (lines := len(script.read_text().splitlines())) > MOST_LINES:
        return f"{lines} lines"
    if facts.repro != "nothing":
        return f"it reads {facts.repro}"
    status, said = run_alone(script)
    sign = {
        Verdict.MISMATCH: "AssertionError",
        Verdict.CRASH: "Fatal Python error",
        Verdict.TIMEOUT: "Timeout",
    }.get(facts.verdict, facts.message.partition("\n")[0][:25].rstrip(":"))
    # An optimiser's script lets ONNX's checker speak, or compares interfaces and shapes.
    is_rewrite = sign.startswith("The rewritten model")
    signs = ("InferenceError", "ValidationError", "AssertionError") if is_rewrite else (sign,)
    if status != 1 or not any(each in said for each in signs):
        return f"WRONG: status {status}, {said.strip()[-200:]!r}"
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
            place = engine.matcher.home_of(issue, listed)
            check = place and engine.matcher.reproduce(issue, place)
            if not check or not issue.covers_failure(check):
                print(f"{issue.id}: it does not run or fail here", flush=True)
                continue
            started = cpu_seconds() if check.place.table == "x86" else 0
            failure = file_failure(engine, triage(engine, check, Budget()), out, test=issue.id)
            if check.place.table == "x86":
                seconds.append((cpu_seconds() - started, issue.id))
            if complaint := complaint_about(failure):
                needs = ", ".join(failure.facts.needs) or "NOTHING SAID"
                print(f"{issue.id} {failure.folder.name}: {complaint}; needs {needs}", flush=True)
            elif arguments.out:
                print(f"{issue.id} {failure.folder.name}: ok", flush=True)
            counts.update(all=1, short=not complaint, culprit=bool(failure.facts.culprit))
    share = counts["short"] / counts["all"]
    print(
        f"{counts['short']} of {counts['all']} findings ({share:.0%}) have a repro.py of at most "
        f"{MOST_LINES} lines that fails alone; {counts['culprit']} name a culprit."
    )
    slowest, name = max(seconds, default=(0.0, ""))
    if seconds:
        median = statistics.median(each for each, _ in seconds)
        print(f"CPU time of triage on x86: median {median:.1f} s, most {slowest:.1f} s ({name}).")
    return share < WANTED_SHARE or slowest > MOST_SECONDS


if __name__ == "__main__":
    sys.exit(main())
