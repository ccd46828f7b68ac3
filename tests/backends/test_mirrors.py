"""Downloads go where the user's conda, rattler or uv sends them: here, to a local server."""

import functools
import io
import json
import os
import tarfile
import threading
import zipfile
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
import rattler

from autoscan.backends.tools.conda import install_packages
from autoscan.backends.tools.releases import release_folder
from autoscan.errors import UsageError


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """The address of a server of `tmp_path`, which is also the home and the working folder."""
    for name in [name for name in os.environ if name.startswith(("CONDA", "UV_", "PIP_", "XDG"))]:
        monkeypatch.delenv(name)
    for name in ("HOME", "AUTOSCAN_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.chdir(tmp_path)
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.mark.parametrize(
    ("file", "text"),
    [
        (".condarc", "channel_alias: {mirror}"),
        (".config/conda/.condarc", "custom_channels:\n  conda-forge: {mirror}/"),
        (".condarc", "channels: [defaults, '{mirror}/conda-forge']"),
        (".config/rattler/config.toml", '[mirrors]\n"{usual}" = ["{mirror}/conda-forge"]'),
    ],
)
def test_conda_packages_come_from_the_mirror(mirror, tmp_path, file, text):
    write(
        tmp_path / file, text.format(mirror=mirror, usual=rattler.Channel("conda-forge").base_url)
    )
    record = {"name": "tool", "version": "1", "build": "0", "build_number": 0, "depends": []}
    noarch = tmp_path / "conda-forge/noarch"
    write(noarch / "repodata.json", json.dumps({"packages": {"tool-1-0.tar.bz2": record}}))
    paths = {"paths_version": 1, "paths": [{"_path": "bin/tool", "path_type": "hardlink"}]}
    with tarfile.open(noarch / "tool-1-0.tar.bz2", "w:bz2") as package:
        for name, value in {
            "info/index.json": record,
            "info/paths.json": paths,
            "bin/tool": 7,
        }.items():
            member, content = tarfile.TarInfo(name), json.dumps(value).encode()
            member.size = len(content)
            package.addfile(member, io.BytesIO(content))
    assert (install_packages("tool", ["tool"], print) / "bin/tool").read_text() == "7"


@pytest.mark.parametrize("where", ["UV_DEFAULT_INDEX", "pyproject.toml"])
def test_a_release_comes_from_the_index_of_uv(mirror, tmp_path, monkeypatch, where):
    if where == "pyproject.toml":
        write(tmp_path / where, f'[[tool.uv.index]]\nurl = "{mirror}/simple"\ndefault = true')
    else:
        monkeypatch.setenv(where, f"ours={mirror}/simple")
    (tmp_path / "simple/lib").mkdir(parents=True)
    with zipfile.ZipFile(tmp_path / "simple/lib/lib-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("lib-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: lib\nVersion: 1\n")
        wheel.writestr("lib-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("lib-1.dist-info/RECORD", "")
        wheel.writestr("lib.py", "")
    assert (release_folder("lib==1", print) / "lib.py").exists()


@pytest.mark.parametrize("requirement", ["lib", "lib==", "../lib==1", "--pre==1"])
def test_a_release_needs_a_name_and_a_version(requirement):
    with pytest.raises(UsageError, match="not NAME==VERSION"):
        release_folder(requirement, print)
