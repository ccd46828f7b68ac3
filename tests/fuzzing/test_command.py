"""`autoscan fuzz` with real processes: its own, and those of a Dask cluster on loopback."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from support import device

from autoscan.cli import main
from autoscan.fuzzing.campaign import Campaign
from autoscan.fuzzing.executors import LocalExecutor
from autoscan.fuzzing.jobs import Setup
from autoscan.fuzzing.topics import Scope
from autoscan.places import Place, load_config

PATIENCE = 120
ENVIRONMENT = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
RELU = ["--op", "Relu", "--max-ops", "1"]


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def is_gone(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


def family_of(pid):
    return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]


def listening(processes):
    sockets = [each for process in processes for each in process.net_connections()]
    return {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN}


@pytest.fixture
def start():
    started = []

    def run(folder, *words):
        command = [sys.executable, "-m", *words]
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=ENVIRONMENT,
            # A shell's background job inherits an ignored SIGINT.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        started.append(process)
        return started[-1]

    yield run
    for process in started:
        process.kill()
        process.wait()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--time", "0"], "--time must be"),
        (["--time", "nan"], "--time must be"),
        (["--time", "1", "--jobs", "0"], "--jobs must be"),
        (["--time", "1", "--max-ops", "0"], "--max-ops must be"),
        (["--time", "1", "--op", "Rellu"], "Did you mean 'Relu'"),
        (["--time", "1", "--from", "absent.onnx"], "absent.onnx"),
        (["--time", "1", "--place", "hots"], "selects nothing"),
    ],
)
def test_a_wrong_call(words, message, tmp_path, capsys):
    assert main(["fuzz", "--out", str(tmp_path), *words]) == 2
    assert message in capsys.readouterr().err


def test_it_stops_when_time_is_up_though_a_backend_hangs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "places.toml").write_text(device("stuck", "hang", "timeout = 600"))
    setup = Setup(load_config(), tmp_path, Scope(("Relu",), 1))
    campaign = Campaign(setup, [Place.parse("nnadapter.stuck-fp32-nchw-t1")], print)

    def end_once_it_hangs():
        if (tmp_path / "hanging.pid").exists():
            campaign.deadline = min(campaign.deadline, time.monotonic())

    with contextlib.closing(LocalExecutor(setup, 1)) as executor:
        campaign.run(executor, time.monotonic() + PATIENCE, end_once_it_hangs)
        hanging = psutil.Process(int((tmp_path / "hanging.pid").read_text()))
    wait_until(lambda: is_gone(hanging))
    assert any("Time ran out on a job for Relu" in remark for remark in campaign.remarks)


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_no_socket_listens_and_no_process_outlives_it(tmp_path, start, number, status):
    (tmp_path / "places.toml").write_text(device("stuck", "hang", "timeout = 600"))
    words = ["--time", "600", "--jobs", "1", "--place", "nnadapter.stuck", *RELU]
    command = start(tmp_path, "autoscan", "fuzz", *words)
    wait_until((tmp_path / "hanging.pid").exists)
    family = family_of(command.pid)
    assert len(family) >= 4 and not listening(family)
    command.send_signal(number)
    assert command.wait(PATIENCE) == status
    wait_until(lambda: all(map(is_gone, family)))
    assert json.loads((tmp_path / "autoscan-out/results.json").read_text())["run"]["unfinished"]


def test_a_scheduler_that_is_not_there(tmp_path, capsys, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr("autoscan.fuzzing.cluster._CONNECT_SECONDS", 0.3)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        for address in (f"tcp://127.0.0.1:{silent.getsockname()[1]}", "bogus://"):
            assert main(["fuzz", "--time=1", f"--out={tmp_path}", "--scheduler", address]) == 2
            assert "Cannot reach a Dask scheduler" in capsys.readouterr().err


# Each worker finds the devices' modules in its own folder.
DOOMED = """
import os, time
from pathlib import Path
def prepare(model):
    Path("hanging.pid").write_text(str(os.getpid()))
    time.sleep(600)
"""
FAULTY = """
from planted import faulty_backend
def prepare(model):
    return faulty_backend.prepare(model, "exception")
"""


def test_a_cluster_sends_places_to_workers_that_have_them_and_survives_one(tmp_path, start):
    distributed = pytest.importorskip("distributed")
    files = {
        "doomed/common.py": DOOMED,
        "lasting/common.py": FAULTY,
        "lasting/rare.py": FAULTY,
        "client/places.toml": "".join(
            f'[nnadapter.{name}]\nonnx_backend = "{name}"\nthreads = [1]\nprecisions = ["fp32"]\n'
            for name in ("rare", "common")
        ),
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(
        n_workers=0, host="127.0.0.1", dashboard_address=None, scheduler_kwargs=quiet
    ) as cluster:
        address = cluster.scheduler_address
        options = ["--host=127.0.0.1", "--no-nanny", "--nthreads=1", "--no-dashboard"]
        options += ["--dashboard-address=127.0.0.1:0", f"--local-directory={tmp_path}"]

        def worker(folder):
            return start(tmp_path / folder, "distributed.cli.dask_worker", address, *options)

        doomed = worker("doomed")
        words = ["--time", str(PATIENCE), "--max-programs", "16", "--scheduler", address, *RELU]
        words += ["--place", "nnadapter.rare", "--place", "nnadapter.common"]
        command = start(tmp_path / "client", "autoscan", "fuzz", *words)
        wait_until((tmp_path / "doomed/hanging.pid").exists)
        lasting = worker("lasting")
        wait_until(lambda: len(cluster.scheduler.workers) == 2)
        victims = family_of(doomed.pid)
        assert listening([psutil.Process(), *victims, *family_of(lasting.pid)[:1]]) == {"127.0.0.1"}
        doomed.kill()
        assert command.wait(2 * PATIENCE) == 1
        wait_until(lambda: all(map(is_gone, [*victims, *family_of(lasting.pid)[1:]])))
    out = tmp_path / "client/autoscan-out"
    records = json.loads((out / "results.json").read_text())["results"]
    assert {record["place"].partition("-")[0] for record in records if record["failures"]} == {
        "nnadapter.rare",
        "nnadapter.common",
    }
    assert all((out / path / "model.onnx").exists() for r in records for path in r["failures"])


def test_a_named_table_that_does_not_load_fails_beside_a_good_one(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "places.toml").write_text('[nnadapter.absent]\nonnx_backend = "no_such_module"')
    words = ["fuzz", "--time", str(PATIENCE), "--max-programs", "20", "--jobs", "1", *RELU]
    assert main([*words, "--place", "host-fp32-nchw-t1", "--place", "nnadapter.absent"]) == 1
    assert "no_such_module" in capsys.readouterr().out
