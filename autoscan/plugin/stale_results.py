"""A run that fails to start must not leave an earlier run's results.json to speak for it."""

import argparse
from collections.abc import Generator
from pathlib import Path

import pytest

_NOT_STARTED = (
    pytest.ExitCode.USAGE_ERROR,
    pytest.ExitCode.INTERRUPTED,  # also by an error in collection
    pytest.ExitCode.INTERNAL_ERROR,
)


class StaleResults:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._is_parsed = self._has_run_a_test = False
        config.add_cleanup(self._unless_parsed)

    def _unless_parsed(self) -> None:
        if not self._is_parsed:
            self._invalidate()

    def pytest_runtest_logstart(self) -> None:
        self._has_run_a_test = True

    @pytest.hookimpl(wrapper=True)
    def pytest_cmdline_main(self) -> Generator[None, int, int]:
        self._is_parsed = True
        status: int = pytest.ExitCode.INTERNAL_ERROR
        try:
            return (status := (yield))
        finally:
            is_a_run = not self._config.option.collectonly
            if is_a_run and status in _NOT_STARTED and not self._has_run_a_test:
                self._invalidate()

    def _invalidate(self) -> None:
        from autoscan.records.output import DEFAULT_OUT, invalidate

        config = self._config
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        parser.add_argument("--scan-out", nargs="?")
        typed = parser.parse_known_args(list(map(str, config.invocation_params.args)))[0]
        # Each later stage of pytest's parsing knows more, such as `addopts`.
        stages = (config.option, getattr(config, "known_args_namespace", None), typed)
        out = next(filter(None, (getattr(each, "scan_out", None) for each in stages)), DEFAULT_OUT)
        invalidate(Path(config.invocation_params.dir, out))
