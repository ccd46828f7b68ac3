"""`autoscan setup`. Nothing here downloads."""

import argparse
import os
import subprocess
import sys
import threading
import zipfile

import pytest

from autoscan.backends.arm.route import route_to
from autoscan.backends.tools import arm, conda, opencl
from autoscan.backends.tools.recipes import recipes_for
from autoscan.backends.tools.store import SetupError, install_once, installed
from autoscan.cli import setup
from autoscan.errors import UsageError
from autoscan.places import load_config
from autoscan.places.config import DEFAULTS

CONFIG = load_config(DEFAULTS / "arm.toml")


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("AUTOSCAN_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(autouse=True)
def conda_forge_is_down(monkeypatch):
    async def refuse(*_):
        raise RuntimeError("no network")

    monkeypatch.setattr(conda, "_install", refuse)


def run_setup(*words):
    parser = argparse.ArgumentParser()
    setup.add_arguments(parser)
    return setup.run(parser.parse_args(words))


def writing(name):
    return lambda folder: (folder / name).touch()


def test_an_interrupted_install_does_not_count_and_is_redone_once(home):
    def interrupted(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        install_once("tool", interrupted, print)
    assert installed("tool") is None
    install_once("tool", writing("whole"), print)
    install_once("tool", writing("again"), print)
    assert [file.name for file in installed("tool").glob("[!.]*")] == ["whole"]


def test_a_damaged_or_moved_install_is_redone(home, monkeypatch):
    install_once("tool", writing("old"), print)
    folder = install_once("tool", writing("new"), print, lambda folder: (folder / "new").exists())
    assert [file.name for file in folder.glob("[!.]*")] == ["new"]
    monkeypatch.setenv("AUTOSCAN_HOME", str(home.rename(home.with_name("moved"))))
    assert installed("tool") is None


def test_a_second_setup_waits_for_the_first(home):
    waiting = threading.Event()
    second = threading.Thread(
        target=install_once, args=("tool", writing("second"), lambda line: waiting.set())
    )

    def first(folder):
        second.start()
        assert waiting.wait(60)
        (folder / "first").touch()

    folder = install_once("tool", first, print)
    second.join()
    assert [file.name for file in folder.glob("[!.]*")] == ["first"]


def test_names_lead_to_recipes():
    assert list(recipes_for(["ARM.sve256", "arm", "x86"], CONFIG)) == ["arm", "x86"]
    assert recipes_for(["opencl.intel"], CONFIG) == {"opencl.intel": opencl.RECIPES["opencl.intel"]}
    for typo, near in {"opencel": "opencl", "arm.sve265": "arm.sve256"}.items():
        with pytest.raises(UsageError, match=f"Did you mean '{near}'"):
            recipes_for(["host", typo], CONFIG)


def test_one_failing_target_does_not_stop_the_others(home, monkeypatch, capsys):
    monkeypatch.setenv("PATH", str(home))
    monkeypatch.setitem(opencl.RECIPES, "opencl", lambda say: "a driver")
    assert run_setup() == 1
    shown = capsys.readouterr()
    assert "x86: ready (nothing to install)" in shown.out and "opencl: ready" in shown.out
    assert "no network" in shown.err and "Not set up: arm. Ready: host, x86, opencl" in shown.err
    assert "intel" not in shown.out


def test_a_repeated_setup_installs_nothing(capsys):
    assert run_setup("arm") == 0
    assert capsys.readouterr().out.startswith("arm: ready")


@pytest.fixture
def system(tmp_path, monkeypatch):
    """An empty home, on a machine that has the tools on its PATH, and an index with the wheels."""
    if arm.host_is_aarch64():
        pytest.skip("this machine runs without QEMU")
    folder, wheels = tmp_path / "bin", tmp_path / "wheels"
    folder.mkdir(), wheels.mkdir()
    toolchain = arm.find_toolchain()
    for name, program in {
        "qemu-aarch64": arm.find_qemu(),
        "aarch64-linux-gnu-gcc": toolchain.compiler,
    }.items():
        (folder / name).write_text(f"#!/bin/sh\nexec '{program}' \"$@\"\n")
        (folder / name).chmod(0o755)
    libraries = arm.find_runtime(CONFIG.tables["arm"])
    for (name, version), files in zip(
        arm.wheel_versions().items(), (libraries[1:], libraries[:1]), strict=True
    ):
        stem = f"{name.replace('-', '_')}-{version}"
        with zipfile.ZipFile(wheels / f"{stem}-py3-none-manylinux_2_28_aarch64.whl", "w") as wheel:
            metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
            wheel.writestr(f"{stem}.dist-info/METADATA", metadata)
            wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\n")
            for file in files:
                wheel.write(file, f"lib/{file.rpartition('/')[2]}")
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    monkeypatch.setenv("AUTOSCAN_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(wheels))
    return folder


def test_the_systems_tools_and_pips_configuration_are_used_if_they_work(system, capsys):
    assert run_setup("arm") == 0
    assert arm.find_qemu() == str(system / "qemu-aarch64")
    assert arm.find_toolchain().compiler == str(system / "aarch64-linux-gnu-gcc")

    (system / "qemu-aarch64").write_text("#!/bin/sh\necho too old >&2; exit 1\n")
    assert run_setup("arm") == 1
    shown = capsys.readouterr()
    assert "too old" in shown.out and "did not supply qemu-execve-aarch64" in shown.err


def test_a_runner_and_an_own_runtime_need_neither_qemu_nor_wheels(system, tmp_path):
    (system / "qemu-aarch64").write_text("#!/bin/sh\nexit 1\n")
    (tmp_path / "places.toml").write_text('[arm]\nrunner = "env"\nruntime = "build"')
    assert run_setup("arm", "--config", str(tmp_path / "places.toml")) == 0
    with pytest.raises(SetupError, match="runtime is missing"):
        arm.find_runtime(CONFIG.tables["arm"])


def test_without_tvm_arm_gets_its_compiler_and_qemu_alone(system, monkeypatch, capsys):
    for module in (arm, setup):
        monkeypatch.setattr(module, "has_tvm", lambda: False)
    assert run_setup() == 0
    said = capsys.readouterr().out
    assert "pip install '.[tvm]'" in said and "arm: " not in said
    assert run_setup("arm") == 0
    assert arm.find_compiler().compiler == str(system / "aarch64-linux-gnu-gcc")
    with pytest.raises(SetupError, match="runtime is missing"):
        arm.find_runtime(CONFIG.tables["arm"])


def test_an_aarch64_machine_runs_arm_without_qemu(monkeypatch):
    monkeypatch.setattr(arm.platform, "machine", lambda: "aarch64")
    route = route_to(arm.TVM_SERVER, arm.find_runtime, CONFIG.tables["arm"])
    assert route.command == [arm.find_toolchain().server]


def test_setup_imports_no_backend():
    code = (
        "import sys, autoscan.cli.setup; print({'tvm', 'tvm_ffi', 'pyopencl'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
