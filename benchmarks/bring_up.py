"""From no known issue to a green scan by `autoscan accept`; then, what turns it red:
a new seed, which should not, and planted regressions, which should.

python benchmarks/bring_up.py tract
python benchmarks/bring_up.py intel_openvino --shard 1/8
"""

import argparse
import itertools
import json
import os
import random
import sys
import tempfile
import time
from pathlib import Path

from counted import run_counted
from planted_device import FAULTS, VARIABLE

from autoscan.known.rules import load_known_issues
from autoscan.places.config import ACCEPTED

BACKENDS = {"tract": "Tract", "intel_openvino": "OpenVino"}
ROUNDS, REGRESSIONS, WANTED_SHARE = 2, 40, 0.95
MOST_RED_ON_A_NEW_SEED = 0.05


def autoscan(folder, label, *words, planted=None):
    started = time.monotonic()
    with (folder / f"{label}.log").open("w") as log:
        cpu, done = run_counted(
            [sys.executable, "-m", "autoscan", *words],
            cwd=folder,
            env=os.environ | {VARIABLE: json.dumps(planted or {})},
            stdout=log,
            stderr=log,
        )
    if (status := done.returncode) not in (0, 1):
        sys.exit((folder / f"{label}.log").read_text()[-3000:])
    seconds = f"{time.monotonic() - started:.0f} s, {cpu:.0f} CPU s"
    print(f"{label}: exit status {status}, {seconds}", flush=True)
    return status


def records_in(out):
    return json.loads((out / "results.json").read_text())["results"]


def bring_up(folder, scan, jobs):
    for number in range(ROUNDS + 1):
        status = autoscan(folder, f"scan-{number}", *scan)
        records = records_in(folder / "autoscan-out")
        print(f"  {sum(r['status'] == 'failed' for r in records)} of {len(records)} items failed")
        if status == 0 or number == ROUNDS:
            return status == 0
        autoscan(folder, f"accept-{number + 1}", "accept", "autoscan-out", f"--jobs={jobs}")
    return False


def holds_on_a_new_seed(folder, scan, seed):
    options = [f"--scan-seed={seed}", "--out=new-seed", "--scan-shrink-seconds=0"]
    autoscan(folder, "new-seed", *scan, *options, "-p", "no:cacheprovider")
    ran = [record for record in records_in(folder / "new-seed") if record["programs"]]
    red = sum(record["status"] == "failed" for record in ran)
    print(f"  {red} of the {len(ran)} items that ran are red on seed {seed}")
    return red <= MOST_RED_ON_A_NEW_SEED * len(ran)


def regressions(records, with_issues):
    """Half of them in operators with an accepted issue. Only what worked can regress."""
    working = sorted({r.get("subject") for r in records if r.get("matched_programs")} - {None})
    rng, faults = random.Random(0), itertools.cycle(FAULTS)
    for has_issue in (True, False):
        ops = [op for op in working if (op in with_issues) == has_issue]
        rng.shuffle(ops)
        chosen = set()
        for op in itertools.islice(itertools.cycle(ops), REGRESSIONS // 2):
            unused = (f for f in itertools.islice(faults, len(FAULTS)) if (op, f) not in chosen)
            if fault := next(unused, None):
                chosen.add((op, fault))
                yield op, fault


def batches(planned, records):
    """Regressions that share a scan: none is in an operator that another's test uses."""
    used = {
        op: {o for r in records if r.get("subject") == op for o in r["ops"]} for op, _ in planned
    }
    groups = []
    for op, fault in planned:
        free = (g for g in groups if not any(op in used[o] or o in used[op] for o in g))
        if (group := next(free, None)) is None:
            groups.append(group := {})
        group[op] = fault
    return groups


def plant(folder, scan, table):
    records = records_in(folder / "autoscan-out")
    known = load_known_issues([folder / ACCEPTED])
    issues, gaps = (
        [r for r in rules if r.backend == table] for rules in (known.issues, known.gaps)
    )
    print(f"Accepted: {len(issues)} issues, {len(gaps)} gaps")
    with_issues = {op for issue in issues for op in issue.ops}
    planned, missed = list(regressions(records, with_issues)), []
    for number, group in enumerate(batches(planned, records)):
        tests = {r["test"] for r in records if r.get("subject") in group}
        out = f"planted-{number}"
        options = [f"--out={out}", "--scan-shrink-seconds=0", "-p", "no:cacheprovider"]
        autoscan(folder, out, *scan, *sorted(tests), *options, planted=group)
        red = {r.get("subject") for r in records_in(folder / out) if r["status"] == "failed"}
        missed += [(op, fault) for op, fault in group.items() if op not in red]
    for has_issue, words in ((True, "with"), (False, "without")):
        own = [each for each in planned if (each[0] in with_issues) == has_issue]
        red = len(own) - len(set(own) & set(missed))
        print(f"In operators {words} an accepted issue: {red} of {len(own)} turned it red")
    print(*(f"  missed: {fault} in {op}" for op, fault in missed), sep="\n")
    return len(planned) - len(missed) >= WANTED_SHARE * max(len(planned), 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("device", choices=BACKENDS)
    parser.add_argument("files", nargs="*", help="such as op_tests/test_unary.py; by default, all")
    parser.add_argument("--shard", default="1/1", metavar="I/N", help="a sample of the items")
    parser.add_argument("--new-seed", type=int, default=1, metavar="N")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="work here, and keep the logs")
    arguments = parser.parse_args()
    table, jobs = f"nnadapter.{arguments.device}", arguments.jobs
    scan = ["scan", f"--place={table}", f"--scan-shard={arguments.shard}", "-q", "--tb=no"]
    scan.append(f"--numprocesses={jobs if jobs > 1 else 0}")
    with tempfile.TemporaryDirectory() as scratch:
        (folder := arguments.keep or Path(scratch)).mkdir(parents=True, exist_ok=True)
        (folder / "places.toml").write_text(
            f'[{table}]\nbackend = "planted_device:{BACKENDS[arguments.device]}"\n'
            f"pythonpath = [{json.dumps(str(Path(__file__).absolute().parent))}]\n"
        )
        is_green = bring_up(folder, [*scan, *arguments.files], jobs)
        holds = holds_on_a_new_seed(folder, [*scan, *arguments.files], arguments.new_seed)
        return 0 if plant(folder, scan, table) and is_green and holds else 1


if __name__ == "__main__":
    sys.exit(main())
