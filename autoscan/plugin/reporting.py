"""Gathering the records of a pytest run, in the one process that sees them all."""

from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

from autoscan.errors import UsageError
from autoscan.plugin.options import DEFAULT_PROFILE
from autoscan.plugin.progress import Progress, left_out_line
from autoscan.records import DEFAULT_OUT, Record, ResultsFile, RunSettings, unmet_tables
from autoscan.report.terminal import failures, summary
from autoscan.text import printable_lines


def out_folder(config: pytest.Config) -> Path:
    return Path(config.invocation_params.dir, config.option.scan_out or DEFAULT_OUT)


class Reporter:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self.progress = Progress(config)
        self._left_out = 0
        self._lost_items = False  # some failed without leaving a record
        self._problem: str | None = None

    @cached_property
    def _file(self) -> ResultsFile:
        option = self._config.option
        run = RunSettings(
            seed=option.scan_seed,
            profile=option.scan_profile or DEFAULT_PROFILE,
            examples=option.scan_examples,
            places=option.place,
            shard=option.scan_shard,
            use_known=not option.scan_no_known,
        )
        try:
            file = ResultsFile(out_folder(self._config), run)
        except UsageError as error:
            raise pytest.UsageError(str(error)) from None
        return file

    def hear(self, news: dict[str, Any]) -> None:
        self._left_out = max(self._left_out, news["left_out"])
        self._problem = self._problem or news["problem"]
        if not self._config.option.collectonly and not self._problem:
            _ = self._file  # so that an earlier run's results cannot pass for this one's

    def add(self, entry: dict[str, Any]) -> None:
        """`entry` is a record, as xdist carries it."""
        try:
            self._file.add(Record.from_json(entry))
        except UsageError as error:
            self._problem = str(error)
            if session := self._config.pluginmanager.get_plugin("session"):
                session.shouldstop = self._problem
            if controller := self._config.pluginmanager.get_plugin("dsession"):
                controller.shouldstop = self._problem

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._lost_items |= report.failed

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self) -> None:
        self._lost_items = True

    def pytest_report_header(self) -> str:
        option = self._config.option
        return (
            f"autoscan: profile {option.scan_profile or DEFAULT_PROFILE}, seed {option.scan_seed}"
        )

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._conclude(session)
        if "_file" in vars(self):
            self._file.interrupted |= session.exitstatus == pytest.ExitCode.USAGE_ERROR
            try:
                self._file.close()
            except UsageError as error:
                self._problem, session.exitstatus = str(error), pytest.ExitCode.USAGE_ERROR

    def _conclude(self, session: pytest.Session) -> None:
        option, codes = self._config.option, pytest.ExitCode
        is_shard = bool(option.scan_shard and option.scan_shard[1] > 1)
        if "_file" in vars(self):
            ran_out = session.exitstatus in (codes.OK, codes.TESTS_FAILED, codes.NO_TESTS_COLLECTED)
            self._file.interrupted = not ran_out or bool(session.shouldfail) or self._lost_items
        if self._problem:
            session.exitstatus = codes.USAGE_ERROR
        elif session.exitstatus not in (codes.OK, codes.NO_TESTS_COLLECTED) or option.collectonly:
            return
        elif (
            option.scan_require_places
            and not option.scan_changed  # which may leave nothing to run
            and not any(record.checks.get("match") for record in self._file.records)
        ):
            self._problem = "nothing matched, and --scan-require-places is given."
            session.exitstatus = codes.TESTS_FAILED
        elif "_file" in vars(self) and (
            unmet := unmet_tables(self._file.records, is_whole=not is_shard)
        ):
            self._problem, session.exitstatus = " ".join(unmet), codes.TESTS_FAILED
        elif is_shard:
            session.exitstatus = codes.OK  # a small suite leaves some shards empty

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        write = terminalreporter.write_line
        if "_file" in vars(self) and self._file.records:
            terminalreporter.section("autoscan")
            records, out = self._file.records, out_folder(self._config)
            for line in summary(records) + failures(records, out):
                write(line)
            if self._left_out:
                write(
                    left_out_line(
                        self._config.option.scan_profile or DEFAULT_PROFILE, self._left_out
                    )
                )
            write(f"Seed {self._config.option.scan_seed}. Results: {self._file.path}")
        if self._problem:
            write(f"ERROR: {printable_lines(self._problem)}", red=True)
