"""One long-lived worker for each table in use, restarted when it dies."""

import hashlib
import json
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import cloudpickle

from autoscan.backends.protocol import BuildOptions, Run
from autoscan.errors import InternalError, UsageError
from autoscan.places import Config, Place, TargetType
from autoscan.records.checks import Case, EarlierRun, Verdict
from autoscan.values import Feeds
from autoscan.workers import reach
from autoscan.workers.builds import Built
from autoscan.workers.history import History
from autoscan.workers.process import Call, Forker, RequestFailed, Worker
from autoscan.workers.reach import Reach


@dataclass(frozen=True)
class BackendInfo:
    name: str
    version: str
    fixed_threads: bool
    path: str = ""  # of its library
    checks_passes: bool = False
    home: TargetType | None = None
    distributions: tuple[str, ...] = ()
    calls_passes_remotely: bool = False
    batch_size: int = 1
    newest_versions: tuple[int, int] | None = None  # of the IR, and of the default domain
    passes: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.name} {self.version}".removesuffix(" 0")


@dataclass(frozen=True)
class Repeats:
    """What follows a run: `count` more like it, then one on the `decoy` and a last one like it."""

    count: int = 0
    decoy: Feeds | None = None

    @property
    def calls(self) -> list[Call]:
        """Each run is a request of its own, and so has the table's whole timeout."""
        ending: list[Call] = [("run_decoy", self.decoy), ("run_again",)] if self.decoy else []
        return [*[("run_again",)] * self.count, *ending]

    def data_sets(self, inputs: Feeds) -> list[Feeds]:
        return [inputs] * (1 + self.count) + ([self.decoy, inputs] if self.decoy else [])


class BuildRequest(NamedTuple):
    """A program, and the runs to make of it."""

    case: Case
    may_batch: bool
    runs: list[tuple[Feeds, Repeats]]


class Pool:
    def __init__(self, config: Config, *, timed: bool = False) -> None:
        """If `timed`, compile times are those of real builds, never of loading one again."""
        self._timed = timed
        self._variables = {"AUTOSCAN_CACHE_MB": "0"} if timed else {}
        self.reach = Reach()
        self.patience = math.inf
        self._config = config
        self._forkers: dict[tuple[str, ...], Forker] = {}
        self._workers: dict[tuple[str, int], Worker] = {}
        self._info: dict[str, BackendInfo] = {}
        self._unavailable: dict[Place, str | None] = {}
        self._emulated: dict[str, bool] = {}
        # Of the latest place alone, which bounds its memory.
        self._history = History()
        self._history_of: tuple[Place, Worker] | None = None
        self._damaged: set[tuple[str, int]] = set()
        self._broken: dict[str, RequestFailed] = {}

    def trace(self, watched_files: Iterable[str] = ()) -> None:
        """Backends that start from now on report their calls, and the lines of these files."""
        self._variables[reach.VARIABLE] = json.dumps(sorted(watched_files))

    def why_unavailable(self, place: Place) -> str | None:
        if place not in self._unavailable:
            self._unavailable[place] = self._config.why_unlisted(place) or self._ask(place)
        return self._unavailable[place]

    def start_failure(self, place: Place) -> RequestFailed | None:
        """The crash or hang for which it is unavailable. Unlike a missing tool, that fails."""
        return self._broken.get(place.table) if self.why_unavailable(place) else None

    def _ask(self, place: Place) -> str | None:
        table = self._config.tables[place.table]
        if not table.backend:
            return f"there is no backend for {place.table}"
        try:
            if table.name in self._broken:  # a hang is waited for only once
                raise self._broken[table.name]
            reason: str | None = self._worker(place).request("why_unavailable", place)
        except RequestFailed as failure:
            if failure.verdict in (Verdict.CRASH, Verdict.TIMEOUT):
                self._broken[table.name] = failure
            name = table.settings.get("onnx_backend") or table.backend
            return f"{name} does not start: {failure.message}"
        except UsageError as error:
            return f"[{table.name}] in places.toml: {error}"
        return reason

    def info(self, place: Place) -> BackendInfo:
        if place.table not in self._info:
            self._worker(place)
        return self._info[place.table]

    def compile(self, case: Case, place: Place) -> None:
        """Make it the program that `run` runs on this place."""
        (built,) = self.compile_and_run(place, [BuildRequest(case, False, [])])
        if isinstance(built, Exception):
            raise built

    def run(self, place: Place, inputs: Feeds) -> tuple[Run, float]:
        run, seconds = self.request(place, "run", inputs, place.threads)
        return run, seconds

    def remember(self, place: Place, case: Case, data_sets: Sequence[Feeds]) -> None:
        """Note the runs that are about to be made."""
        if self._history_of != (owner := (place, self._worker(place))):
            self._history, self._history_of = History(), owner
        self._history.add(case, data_sets)

    def history(self, place: Place) -> tuple[EarlierRun, ...]:
        """The latest runs on this place in its present worker."""
        owner = self._history_of
        return self._history.runs if owner and owner[0] == place and owner[1].is_alive else ()

    def is_emulated(self, place: Place) -> bool:
        if place.table not in self._emulated:
            with suppress(RequestFailed):  # no worker starts, which the check will report
                self._emulated[place.table] = self.request(place, "is_emulated")
        return self._emulated.get(place.table, False)

    def compile_and_run(self, place: Place, builds: Sequence[BuildRequest]) -> list[Any]:
        """In one exchange, the answer to each compile, run and repeat, until the worker dies."""
        is_batched = self._compile_batch(place, [each.case for each in builds if each.may_batch])
        worker = self._worker(place)
        calls: list[Call] = []
        for case, may_batch, runs in builds:
            key = _build_key(case, place), may_batch and is_batched
            # A large model is not sent again for each data set.
            is_loaded = not calls and key == worker.loaded
            model = b"" if is_loaded else case.model.SerializeToString()
            last_compile = len(calls)
            calls.append(("compile", *key, model, place, case.build_options))
            for inputs, repeats in runs:
                calls += [("run", inputs, place.threads), *repeats.calls]
        answers = worker.requests(calls, self._timeout(place))
        is_built = len(answers) > last_compile and isinstance(answers[last_compile], Built)
        worker.loaded = key if is_built else None
        return answers

    def _compile_batch(self, place: Place, cases: Sequence[Case]) -> bool:
        """If it crashes or hangs, each is built alone, which tells whose fault that was."""
        if not cases or self._timed or self.info(place).batch_size == 1:
            return False
        programs = {
            _build_key(case, place): (case.model.SerializeToString(), place, case.build_options)
            for case in cases
        }
        self._worker(place).loaded = None
        try:
            self.request(place, "compile_batch", programs)
        except RequestFailed:
            return False
        return True

    def screen(self, place: Place, models: Sequence[bytes]) -> list[RequestFailed | None]:
        """How each fails the backend's cheap first steps, until the worker dies."""
        calls = [("screen", model, place) for model in models]
        answers = self._worker(place).requests(calls, self._timeout(place))
        for answer in answers:
            if isinstance(answer, InternalError):
                raise answer
        return [answer if isinstance(answer, RequestFailed) else None for answer in answers]

    def request(self, place: Place, method: str, *arguments: Any) -> Any:
        return self._worker(place).request(method, *arguments, timeout=self._timeout(place))

    def request_apart(self, place: Place, method: str, *arguments: Any) -> Any:
        """In a new worker that serves this request alone."""
        worker = self._start(place)
        try:
            return worker.request(method, *arguments, timeout=self._timeout(place))
        finally:
            worker.stop()

    @contextmanager
    def waiting_at_most(self, seconds: float) -> Iterator[None]:
        before, self.patience = self.patience, seconds
        try:
            yield
        finally:
            self.patience = before

    def _timeout(self, place: Place) -> float:
        return min(self._config.tables[place.table].timeout, self.patience)

    def restart(self, place: Place) -> None:
        """The next request goes to a process that no earlier program has touched."""
        self._damaged.discard(self._key(place))
        if worker := self._workers.pop(self._key(place), None):
            worker.stop()

    def note_damage(self, place: Place) -> None:
        """A bug may have damaged its worker's heap. A restart is dear, and most do no harm."""
        self._damaged.add(self._key(place))

    def may_be_damaged(self, place: Place) -> bool:
        return self._key(place) in self._damaged

    def close(self) -> None:
        for worker in self._workers.values():
            worker.stop()
        for forker in self._forkers.values():
            forker.close()
        self._workers.clear()
        self._forkers.clear()

    def _key(self, place: Place) -> tuple[str, int]:
        info = self._info.get(place.table)
        return place.table, place.threads if info and info.fixed_threads else 0

    def _worker(self, place: Place) -> Worker:
        worker = self._workers.get(self._key(place))
        if worker and worker.is_alive:
            return worker
        worker = self._start(place)
        self._workers[self._key(place)] = worker
        return worker

    def _start(self, place: Place) -> Worker:
        table = self._config.tables[place.table]
        imports = table.backend, str(table.imports_installed), *map(str, table.import_first)
        forker = self._forkers.get(imports)
        if not forker or not forker.is_alive:
            if forker:
                forker.close()
            forker = self._forkers[imports] = Forker(table, self._variables)
        worker = Worker(forker, table, self.reach)
        self._info[place.table] = BackendInfo(**worker.description)
        return worker


def _build_key(case: Case, place: Place) -> str:
    return f"{case.digest} {place.precision} {place.layout} {_fingerprint(case.build_options)}"


def _fingerprint(options: BuildOptions) -> str:
    if all(isinstance(name, str) for name in (*options.passes, *options.without_passes)):
        return repr(options)
    return hashlib.sha256(cloudpickle.dumps(options)).hexdigest()
