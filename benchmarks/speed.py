"""autoscan's speed and memory, as ratios within one run. docs/performance.md has the method."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from programs import PER_TEST

from autoscan.text import aligned

HERE = Path(__file__).parent.absolute()
PYTEST = (sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider")
# Tests for autoscan, and the plain loop's sample of their programs: it has no start-up to spread.
SIZES = {"x86": (60, 50), "arm": (40, 40), "opencl": (20, 20)}
Row = tuple[str, str, str, str, bool]


@dataclass(frozen=True)
class Cost:
    cpu: float
    wall: float = 0.0
    peak_mb: float = 0.0
    programs: int = 0
    checks: int = 0

    @property
    def check_rate(self) -> float:
        return self.checks / self.cpu

    @property
    def program_rate(self) -> float:
        return self.programs / self.cpu


def pooled(*costs: Cost) -> Cost:
    """Of a baseline run before and after ours: a shared machine changes its pace within seconds."""
    return Cost(sum(c.cpu for c in costs), programs=sum(c.programs for c in costs))


class Bench:
    def __init__(self, folder: Path, scale: float) -> None:
        self.folder, self.scale = folder, scale
        # As in an ordinary installation, Python may keep its compiled modules.
        self.environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
        self.environment["PYTHONPYCACHEPREFIX"] = str(folder / "bytecode")
        self.empty_the_cache()

    def empty_the_cache(self) -> None:
        self.environment["AUTOSCAN_CACHE"] = tempfile.mkdtemp(dir=self.folder)

    def scaled(self, count: int) -> int:
        return max(1, round(count * self.scale))

    def command(self, *words: str, **variables: str) -> tuple[Cost, str]:
        with tempfile.TemporaryFile("w+") as output:
            started = time.perf_counter()
            process = subprocess.Popen(
                words, cwd=self.folder, env=self.environment | variables, stdout=output
            )
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = status
            wall = time.perf_counter() - started
            output.seek(0)
            text = output.read()
        if status:
            raise SystemExit(f"{' '.join(words)} failed:\n{text[-3000:]}")
        return Cost(usage.ru_utime + usage.ru_stime, wall, usage.ru_maxrss / 1024), text

    def scan(
        self, kind: str, place: str, tests: int, programs: int, *more: str, warm: bool = False
    ) -> Cost:
        if not warm:
            self.empty_the_cache()
        words = (str(HERE / "scanned.py"), "--place", place, "-c", os.devnull, *more)
        suite = f"{kind}:{tests}"
        cost, _ = self.command(*PYTEST, *words, "--scan-examples", str(programs), SUITE=suite)
        records = json.loads((self.folder / "autoscan-out/results.json").read_text())["results"]
        return replace(
            cost,
            programs=sum(r["programs"] for r in records if r["place"].endswith("t1")),
            checks=sum(r["checks"].get("match", 0) for r in records),
        )

    def baseline(self, side: str, target: str, *counts: int) -> Cost:
        words = (sys.executable, str(HERE / "baselines.py"), side, target, *map(str, counts))
        cache = {"AUTOSCAN_CACHE": tempfile.mkdtemp(dir=self.folder), "AUTOSCAN_CACHE_MB": "0"}
        _, text = self.command(*words, **cache, POCL_KERNEL_CACHE="0")
        return Cost(**json.loads(text.splitlines()[-1]))


def at_least(name: str, ratio: float, goal: float, ours: Cost) -> Row:
    return name, f"{ratio:.2f}×", f"≥ {goal:g}×", f"{ours.program_rate:.1f}", ratio >= goal


def at_most(name: str, ratio: float, goal: float, ours: Cost) -> Row:
    return name, f"{ratio:.2f}×", f"≤ {goal:g}×", f"{ours.program_rate:.1f}", ratio <= goal


def compilers(bench: Bench) -> Iterator[Row]:
    for target, sizes in SIZES.items():
        tests, sample = map(bench.scaled, sizes)
        plain, tuned = (bench.baseline(side, target, tests, sample) for side in ("plain", "tuned"))
        cold = bench.scan("Static", target, tests, PER_TEST)
        yield at_least(
            f"Checks on {target}, against the plain loop",
            cold.check_rate / plain.check_rate,
            5,
            cold,
        )
        ratio = cold.check_rate / tuned.check_rate
        yield "The same, if that loop had our compile-time savings", f"{ratio:.2f}×", "", "", True
        if target != "x86":
            continue
        warm = bench.scan("Static", target, tests, PER_TEST, warm=True)
        yield at_least("Warm cache on x86, against cold", cold.cpu / warm.cpu, 8, warm)
        dynamic = bench.scan("Dynamic", target, bench.scaled(4), PER_TEST)
        yield at_least(
            "Dynamic shapes on x86, against the plain loop",
            dynamic.check_rate / plain.check_rate,
            30,
            dynamic,
        )


def overhead(bench: Bench) -> Iterator[Row]:
    """Both sides run at once: a shared machine's pace drifts by more than they differ."""
    tests = bench.scaled(SIZES["x86"][0])
    with ThreadPoolExecutor(1) as beside:
        bare = beside.submit(bench.baseline, "bare", "x86", tests, tests * PER_TEST)
        cold = bench.scan("Static", "x86", tests, PER_TEST)
    ratio = bare.result().program_rate / cold.program_rate
    yield at_most("Cold x86, against bare compile and run", ratio, 1.25, cold)


def host(bench: Bench) -> Iterator[Row]:
    few = bench.scan("OneDataSet", "host-*-t1", 1, bench.scaled(500))
    before = bench.baseline("hypothesis", "host", bench.scaled(2500))
    many = bench.scan("OneDataSet", "host-*-t1", 1, bench.scaled(5000))
    plain = pooled(before, bench.baseline("hypothesis", "host", bench.scaled(2500)))
    yield at_least(
        "Programs on host, against a Hypothesis loop",
        many.program_rate / plain.program_rate,
        0.6,
        many,
    )
    yield at_most("Ten times the programs: time", many.cpu / few.cpu, 11, many)
    yield at_most("Ten times the programs: peak memory", many.peak_mb / few.peak_mb, 1.2, many)


def workers(bench: Bench) -> Iterator[Row]:
    one = bench.scan("Static", "x86-*-t1", bench.scaled(28), PER_TEST)
    two = bench.scan("Static", "x86-*-t1", bench.scaled(28), PER_TEST, "-n2")
    yield at_least("Two workers against one, wall time", one.wall / two.wall, 1.7, two)


def start_up(bench: Bench) -> Iterator[Row]:
    suites = [str(HERE.parent / name) for name in ("op_tests", "pass_tests")]
    seconds = min(bench.command(*PYTEST, "--collect-only", "-qq", *suites)[0].cpu for _ in range(2))
    yield "Collecting all suites", f"{seconds:.1f} s", "≤ 5 s", "", seconds <= 5
    (bench.folder / "test_unrelated.py").write_text("def test():\n    assert 1 + 1 == 2\n")
    unrelated = (*PYTEST, "test_unrelated.py")
    cost = 1000 * statistics.median(
        bench.command(*unrelated)[0].cpu - bench.command(*unrelated, "-p", "no:autoscan")[0].cpu
        for _ in range(9)
    )
    yield "The plugin in an unrelated run", f"{cost:.0f} ms", "≤ 50 ms", "", cost <= 50


PARTS = {part.__name__: part for part in (compilers, overhead, host, workers, start_up)}


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=PARTS)
    parser.add_argument("--scale", type=float, default=1.0, help="of the numbers of programs")
    arguments = parser.parse_args(argv)
    rows = [("Measure", "Result", "Goal", "Programs per CPU second", "")]
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), arguments.scale)
        bench.scan("Static", "*-t1", 1, 2)  # so that no side pays for compiling Python
        for name in arguments.only or PARTS:
            for *cells, reached in PARTS[name](bench):
                rows.append((*cells, "" if reached else "MISSED"))  # type: ignore[arg-type]
                print(*rows[-1][:2], sep=": ", file=sys.stderr, flush=True)
    print("\n".join(aligned(rows)))


if __name__ == "__main__":
    main()
