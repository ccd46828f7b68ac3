"""Running a run's items again, to see what the accepted bugs were hiding."""

import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from autoscan.errors import UsageError
from autoscan.folders import SUITES, suites_folder
from autoscan.generate.stream import seed_from
from autoscan.places import Config, Place, Selection
from autoscan.records.results import Record
from autoscan.records.runs import StoredRun, load_run

_ITEMS_PER_JOB = 8  # fewer do not pay for a process's start


def root_of(record: Record) -> Path | None:
    """The folder that its test's name starts from. None if it is no test, or not found here."""
    name, is_a_test, _ = record.test.partition(".py::")
    path = Path(f"{name}.py")
    if not is_a_test or path.is_absolute() or ".." in path.parts:
        return None
    roots = [Path.cwd(), *[suites_folder()] * (path.parts[0] in SUITES), *Path.cwd().parents]
    return next((root for root in roots if (root / path).is_file()), None)


def run_again(
    run: StoredRun,
    records: Sequence[Record],
    config: Config,
    scratch: Path,
    jobs: int,
    further: int = 0,
) -> Iterator[StoredRun]:
    """With the same programs as the next run will have: those of its seed and profile.

    With `further`, they are those of another seed, for each number its own.
    """
    by_root: dict[Path | None, list[Record]] = defaultdict(list)
    for record in records:
        by_root[root_of(record)].append(record)
    for root, own in by_root.items():
        for number, options in enumerate(_settings(run, own, config, further) if root else ()):
            out = scratch / f"{list(by_root).index(root)}-{number}"
            options += [f"--scan-out={out}", "--scan-shrink-seconds=0"]  # experiments follow
            options.append("--scan-keep-duplicates")  # an entry may be narrower than a signature
            options += [f"--scan-config={config.path}"] * bool(config.path)
            count = min(jobs, len(own) // _ITEMS_PER_JOB)
            options.append(f"--numprocesses={count if count > 1 else 0}")
            ids = list(dict.fromkeys(map(_item_id, own)))
            if root == suites_folder() != Path.cwd():
                command = ["autoscan", "scan", *ids]
            else:
                command = ["pytest", f"--rootdir={root}", *(f"{root}/{each}" for each in ids)]
            done = subprocess.run(
                [sys.executable, "-m", *command, *options, "-q", "--tb=no"],
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
                check=False,
            )
            again = load_run(out) if (out / "results.json").exists() else None
            if not again or not again.records or any(p.unfinished for p in again.parts):
                ending = "\n".join(done.stdout.splitlines()[-12:])
                raise UsageError(f"The tests could not be run again:\n{ending}")
            yield again


def _settings(
    run: StoredRun, records: Sequence[Record], config: Config, further: int
) -> list[list[str]]:
    """The options of each of its parts, of which shards have the same."""
    tests = {record.test for record in records}
    places = [Place.parse(record.place) for record in run.records if record.test in tests]
    found: list[list[str]] = []
    for part in (part for part in run.parts if part.profile):
        seed = seed_from(part.seed or 0, further) % 2**31 if further else part.seed
        settings = {"seed": seed, "profile": part.profile, "examples": part.examples}
        options = [f"--scan-{key}={value}" for key, value in settings.items() if value]
        patterns = part.places
        used = [p for p in patterns if any(map(Selection(config, [p]).selects, places))]
        options += [f"--place={pattern}" for pattern in used]
        if options not in found and (used or not patterns):
            found.append(options)
    return found


def _item_id(record: Record) -> str:
    test, place = record.test, record.place
    return f"{test[:-1]}-{place}]" if test.endswith("]") else f"{test}[{place}]"
