"""Copying the runs' failure folders into a report's own."""

import contextlib
import hashlib
import os
import re
import shlex
import shutil
import zipfile
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from autoscan import limits
from autoscan.errors import UsageError
from autoscan.folders import file_at
from autoscan.records import FailureFacts, Record, StoredRun, load_facts
from autoscan.records.failures import FILE_NAME
from autoscan.records.folders import shown_path
from autoscan.records.privacy import shell_word, without_home
from autoscan.report.grid import row_name

ARCHIVE = "folder.zip"  # a served page cannot link to a folder
# Before the folder, the failure's own command names autoscan or the pytest item; after it, options.
_REPLAY_LINE = re.compile(r"^Replay: ((?:autoscan replay|pytest .* --scan-reproduce) .*)$", re.M)


@dataclass(frozen=True)
class FiledFailure:
    folder: Path
    facts: FailureFacts
    # The words of its replay command before and after the folder.
    before: list[str]
    after: list[str]

    @property
    def replay(self) -> str:
        return " ".join(map(shell_word, [*self.before, shown_path(self.folder), *self.after]))

    def is_borrowed_by(self, record: Record) -> bool:
        """It is another operator's. A campaign files one folder for all that share its cause."""
        ops = self.facts.ops
        return bool(ops) and self.facts.test != record.test and row_name(record) not in ops

    def replay_around_folder(self) -> tuple[list[str], list[str]]:
        """For a command that runs from any working folder."""
        before, after = list(self.before), list(self.after)
        is_pytest = before[0] == "pytest"
        if is_pytest and file_at(self.facts.item.partition("::")[0]):
            before[1] = self.facts.item
        if (config := self.facts.config) and file_at(config):
            option = "--scan-config" if is_pytest else "--config"
            at = after.index(option) if option in after else len(after)
            after[at : at + 2] = [option, config]
        return [*map(without_home, before)], [*map(without_home, after)]


class FailureStore:
    def __init__(self, out: Path) -> None:
        self._out = out
        self._paths: dict[Path, str] = {}
        self._identities: dict[str, str] = {}
        self.filed: dict[str, FiledFailure] = {}  # by path in the merged results.json
        self.warnings: list[str] = []

    def adopt(self, runs: list[StoredRun]) -> list[Record]:
        """The runs' records, with `failures` that lead to the copies."""
        # Folders that are already in place keep their names.
        runs = sorted(runs, key=lambda run: run.folder.resolve() != self._out.resolve())
        return [self._adopted(record, run.folder) for run in runs for record in run.records]

    def _adopted(self, record: Record, root: Path) -> Record:
        paths = []
        for given in record.failures:
            try:
                source = _inside(root, given)
                if source not in self._paths:
                    self._paths[source] = self._copy(source)
                paths.append(self._paths[source])
            except UsageError as error:
                self.warnings.append(f"Left out the failure {given[:200]!r} of {root}: {error}")
        return replace(record, failures=paths)

    def _copy(self, source: Path) -> str:
        facts = _facts_in(source)
        files = _plain_files(source)
        identity = _identity(source, files, facts)
        name = re.sub(r"[^A-Za-z0-9_-]", "_", source.name)[:80]
        if self._identities.setdefault(name, identity) != identity:
            name = f"{name}-{identity[:8]}"
        if _is_foreign(self._out / "failures" / name):
            name = f"{name}-{identity[:8]}"
        path = f"failures/{name}"
        if path not in self.filed:
            folder = self._out / path
            if not source.is_relative_to(folder.resolve()):
                shutil.rmtree(folder, ignore_errors=True)
                for file in files:
                    (folder / file).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(source / file, folder / file)
            self.filed[path] = _filed(folder, facts)
            if facts.repro in ("folder", "autoscan"):
                _archive(folder)
        return path


def _archive(folder: Path) -> None:
    (folder / ARCHIVE).unlink(missing_ok=True)
    files = _plain_files(folder)
    with zipfile.ZipFile(folder / ARCHIVE, "w", strict_timestamps=False) as archive:
        for file in files:
            archive.write(folder / file, folder.name / file)


def _is_foreign(folder: Path) -> bool:
    return folder.exists() and not (folder / FILE_NAME).is_file()


def facts_by_path(run: StoredRun) -> dict[str, FailureFacts]:
    """The failure.json of each of its folders that can be read."""
    facts = {}
    for given in (path for record in run.records for path in record.failures):
        with contextlib.suppress(UsageError):
            facts[given] = _facts_in(_inside(run.folder, given))
    return facts


def _inside(root: Path, given: str) -> Path:
    try:
        source = (root / given).resolve()
        if root.resolve() not in source.parents:
            raise UsageError("it lies outside the run's folder.")
        if not source.is_dir():
            raise UsageError("its folder is missing.")
    except UsageError:
        raise
    except (OSError, ValueError, RuntimeError):
        raise UsageError("it is no usable path.") from None
    return source


def _plain_files(folder: Path) -> list[Path]:
    """Without links, which could lead anywhere."""
    found = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    return sorted(p.relative_to(folder) for p in found if p.is_file() and not p.is_symlink())


def own_file(folder: Path, name: str) -> Path:
    if (folder / name).is_symlink():
        raise UsageError(f"its {name} is a link.")
    return folder / name


def _facts_in(folder: Path) -> FailureFacts:
    return load_facts(own_file(folder, FILE_NAME).parent)


def _identity(folder: Path, files: list[Path], facts: FailureFacts) -> str:
    digest = hashlib.sha256(ascii([facts.place, facts.verdict]).encode())
    for file in files:
        if file.suffix in (".onnx", ".pb"):
            with (folder / file).open("rb") as stream:
                digest.update(hashlib.file_digest(stream, "sha256").digest())
    return digest.hexdigest()


def text_in(folder: Path, name: str) -> str:
    """A file that a failure need not have."""
    try:
        return limits.read_text(own_file(folder, name))
    except UsageError:
        return ""


def _filed(folder: Path, facts: FailureFacts) -> FiledFailure:
    """This also points the command in its report.txt at the copy."""
    screen = text_in(folder, "report.txt")
    found = _REPLAY_LINE.search(screen)
    try:
        words = shlex.split(found[1]) if found else []
        at = 2 if words[0] == "autoscan" else words.index("--scan-reproduce") + 1
        filed = FiledFailure(folder, facts, words[:at], words[at + 1 :])
    except (ValueError, IndexError):
        filed = FiledFailure(folder, facts, ["autoscan", "replay"], [])
    if found:
        text = screen[: found.start(1)] + filed.replay + screen[found.end(1) :]
        (folder / "report.txt").write_text(text, "utf-8", errors="replace")
    return filed
