from types import SimpleNamespace

import pytest

from autoscan.cli import main


@pytest.fixture
def report(tmp_path, monkeypatch, capsys):
    """Runs `autoscan report` in tmp_path."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capsys.readouterr()
        status = main(["report", *map(str, arguments)])
        out, error = capsys.readouterr()
        return SimpleNamespace(
            status=status, out=out, error=error, folder=tmp_path / "autoscan-report"
        )

    return run
