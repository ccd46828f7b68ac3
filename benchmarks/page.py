"""How long does report.html take to open, with 50,000 items and 1,000 failures?

The run is made up: 250 operators with 40 features each on 200 places. Each failure has a cause of
its own, a model, a script, an issue.md and a traceback. It needs Chromium.
"""

import contextlib
import io
import itertools
import json
import random
import shutil
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from autoscan import cli

TESTS = Path(__file__).parents[1] / "tests"
sys.path.append(str(TESTS))
from browser import Browser  # type: ignore[import-not-found]  # noqa: E402

MOST_SECONDS = 3.0
_FAILURE = TESTS / "data/format1/run/failures/bff547227e"


def write_failure(folder: Path, op: str, place: str, rng: random.Random) -> None:
    def text(lines: int) -> str:
        return "".join(f"{rng.randbytes(30).hex()}\n" for _ in range(lines))

    shutil.copytree(_FAILURE, folder)
    features = [[op, "", ""], [op, folder.name, "set"]]
    facts = json.loads((folder / "failure.json").read_text()) | {
        "ops": [op],
        "place": place,
        "severity": rng.choice(("wrong", "special")),
        "signature": {"backend": "b", "verdict": "mismatch", "symptom": "", "features": features},
    }
    (folder / "failure.json").write_text(json.dumps(facts))
    (folder / "repro.py").write_text(script := text(30))
    (folder / "issue.md").write_text(text(30) + script)
    (folder / "report.txt").write_text((folder / "report.txt").read_text() + text(40))


def write_run(run: Path) -> None:
    rng, records = random.Random(0), list[dict[str, Any]]()
    targets = ("host", "x86", "arm", "opencl", "cuda")
    axes = list(itertools.product(targets, ("fp32", "fp16", "int8", "int32", "bool"), range(1, 9)))
    for op in (f"Op{n:03}" for n in range(250)):
        features = [f"{op}: feature {n}" for n in range(40)]
        for target, precision, threads in axes:
            place, failures = f"{target}-{precision}-nchw-t{threads}", []
            if len(records) % 50 == 0:
                failures.append(f"failures/{len(records):010x}")
                write_failure(run / failures[0], op, place, rng)
            cut = rng.randrange(20, 41)
            records.append(
                {
                    "test": f"op_tests/test_ops.py::Test{op}::test",
                    "place": place,
                    "status": "failed" if failures else "passed",
                    "ops": [op],
                    "programs": 10,
                    "checks": {"match": rng.randrange(30), "mismatch": len(failures)},
                    "failures": failures,
                    "elements": {"compared": rng.randrange(10**6)},
                    "evidence": {"kernels": [op.lower()], "dtypes": precision, "threads": threads},
                    "covered": features[:cut],
                    "not_covered": features[cut:],
                }
            )
    (run / "results.json").write_text(json.dumps({"format": 1, "results": records}))


def timed(browser: Any, name: str, action: Any) -> float:
    def busy() -> float:
        metrics = browser.send("Performance.getMetrics")["metrics"]
        return float(next(each["value"] for each in metrics if each["name"] == "ProcessTime"))

    before, started = busy(), time.monotonic()
    action()
    browser.next_frame()
    seconds = time.monotonic() - started
    print(f"{name}: {seconds:.2f} s; the page's process used {busy() - before:.2f} s of CPU")
    return seconds


def main() -> int:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        run, page = Path(scratch), Path(scratch, "report.html")
        write_run(run)
        started = time.process_time()
        with contextlib.redirect_stdout(io.StringIO()):
            cli.main(["report", scratch, f"--out={scratch}"])
        megabytes = page.stat().st_size / 1e6
        print(f"autoscan report: {time.process_time() - started:.0f} s of CPU, {megabytes:.1f} MB")
        (blank := run / "blank.html").touch()
        with contextlib.closing(Browser(run / "profile")) as browser:
            browser.open(blank)  # so that the process that is measured has started
            browser.send("Performance.enable")
            seconds = timed(browser, "Opening", lambda: browser.open(page))
            assert browser.texts("h1") == ["1,000 of 50,000 items failed"]
            timed(browser, "A filter", lambda: browser.click("#chips [value=wrong]"))
            timed(browser, "A search", lambda: browser.type("#search", "op1"))
            timed(browser, "A failure", lambda: browser.click(".cause"))
            assert not browser.heard("Runtime.exceptionThrown")
    return seconds > MOST_SECONDS


if __name__ == "__main__":
    sys.exit(main())
