import json
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

# Runs a script as on a machine without autoscan.
WITHOUT_AUTOSCAN = """
import runpy, sys
sys.modules["autoscan"] = None
runpy.run_path(sys.argv[1], None, "__main__")
"""


class Scanned:
    """One pytest run of a user's kernel tests. A session has dear starts, so tests share it."""

    def __init__(self, folder, *options):
        self.folder = folder
        command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "--scan-out=out"]
        done = subprocess.run([*command, *options], cwd=folder, capture_output=True, text=True)
        self.output = done.stdout + done.stderr
        results = folder / "out/results.json"
        assert results.exists(), self.output
        self.records = json.loads(results.read_text())["results"]

    def record(self, test, table):
        (found,) = (
            each
            for each in self.records
            if f"::{test}::" in each["test"] and each["place"].startswith(f"{table}-")
        )
        if found["status"] == "skipped":
            pytest.skip(found["reason"])
        return found

    def passed(self, test, table):
        record = self.record(test, table)
        assert record["status"] == "passed", self.output
        return record

    def usage_error(self, test, table):
        record = self.record(test, table)
        assert (record["status"], record["failures"]) == ("failed", []), self.output
        return record["reason"]

    def failure(self, test, table):
        """Its folder, its report, and its failure.json."""
        record = self.record(test, table)
        assert len(record["failures"]) == 1, record.get("reason") or record
        folder = self.folder / "out" / record["failures"][0]
        facts = json.loads((folder / "failure.json").read_text())
        return folder, (folder / "report.txt").read_text(), facts

    def replay(self, test, table):
        script = self.failure(test, table)[0] / "repro.py"
        command = [sys.executable, "-c", WITHOUT_AUTOSCAN, script]
        return subprocess.run(command, capture_output=True, text=True, cwd=script.parent)


@pytest.fixture(scope="session")
def scan(tmp_path_factory):
    def run(files, *options):
        folder = files if isinstance(files, Path) else tmp_path_factory.mktemp("my kernels")
        for name, text in () if folder is files else files.items():
            (folder / name).write_text(textwrap.dedent(text))
        return Scanned(folder, *options)

    return run
