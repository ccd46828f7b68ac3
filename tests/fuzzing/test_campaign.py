"""Campaigns whose jobs run in this process, on a real engine."""

import json
import time

import pytest
from support import device

from autoscan import Place, UsageError
from autoscan.engine.core import Engine
from autoscan.fuzzing.campaign import Campaign
from autoscan.fuzzing.jobs import Setup
from autoscan.fuzzing.pieces import cut_model
from autoscan.fuzzing.topics import FUNCTIONS, GRAPHS, SYMBOLIC_GRAPHS, Scope
from autoscan.fuzzing.worker import do_job
from autoscan.places import load_config
from autoscan.records import load_run
from autoscan.records.folders import load_failure

TABLES = (
    device("loud", "exception", op="Relu Softmax")
    + device("sound")
    + '[nnadapter.absent]\nonnx_backend = "no_such_module"\n'
)


class InlineExecutor:
    def __init__(self, engine, setup, dies_on):
        self.engine, self.setup, self.dies_on, self.done = engine, setup, dies_on, []

    def slots(self):
        return {"only": "here"}

    def submit(self, slot, job):
        outcome = do_job(self.engine, self.setup, job)
        self.done.append((slot, None if self.dies_on(job) else outcome))

    def wait(self, seconds):
        return [self.done.pop()]


@pytest.fixture(scope="module")
def fuzz(tmp_path_factory):
    config = tmp_path_factory.mktemp("fuzz") / "places.toml"
    config.write_text(TABLES)
    with Engine(load_config(config)) as engine:

        def run(out, *devices, programs, ops=("Softmax",), dies_on=lambda job: False, models=()):
            out.mkdir(exist_ok=True)
            setup = Setup(engine.config, out, Scope(ops, 5, models))
            places = [Place.parse(f"nnadapter.{name}-fp32-nchw-t1") for name in devices]
            campaign = Campaign(setup, places, print)
            executor = InlineExecutor(engine, setup, dies_on)
            campaign.run(executor, time.monotonic() + 300, lambda: None, programs)
            return campaign

        yield run


def planted(out):
    """The folders of the planted fault. ONNX Runtime, below it, lacks some types too."""
    saved = [load_failure(folder) for folder in (out / "failures").iterdir()]
    return [each for each in saved if "planted" in each.facts.message]


def test_each_cause_gets_one_shrunk_folder(fuzz, tmp_path):
    fuzz(tmp_path, "loud", programs=200, ops=("Relu", "Softmax", "Neg"))
    failures = planted(tmp_path)
    assert sorted(failure.facts.ops for failure in failures) == [["Relu"], ["Softmax"]]
    for failure in failures:
        assert failure.facts.shrunk and len(failure.case.model.graph.node) == 1
    records = {record.test: record for record in load_run(tmp_path).records}
    assert records["fuzz::Relu"].status == "failed" and records["fuzz::Relu"].programs > 1
    assert records["fuzz::Neg"].checks["match"]
    graphs = [records.get(topic.test) for topic in (GRAPHS, SYMBOLIC_GRAPHS, FUNCTIONS)]
    assert any(r and r.checks.get("match") for r in graphs), "they must get past the loud bugs"
    folder = tmp_path / records["fuzz::Softmax"].failures[0]
    assert f"autoscan replay {folder}" in (folder / "report.txt").read_text()


def test_an_operators_failure_gets_small_tensors(fuzz, tmp_path):
    fuzz(tmp_path, "loud", programs=1)
    (failure,) = planted(tmp_path)
    assert all(array.size <= 2 for array in failure.inputs.values())


def test_it_finds_the_faulty_node_of_a_users_model(fuzz, tmp_path):
    graph = "g (float[n,4] x) => (float[n,4] y) { a = Neg(x) b = Relu(a) y = Tanh(b) }"
    (path := tmp_path / "mine.onnxtxt").write_text(
        f'<ir_version: 10, opset_import: ["" : 21]> {graph}'
    )
    campaign = fuzz(tmp_path, "loud", programs=3, ops=(), models=(cut_model(path, 5, (), 0),))
    assert [failure.facts.ops for failure in planted(tmp_path)] == [["Relu"]]
    assert [record.test for record in campaign.records()] == ["fuzz::model mine.onnxtxt"]


def test_a_worker_that_dies_with_a_finding_loses_nothing(fuzz, tmp_path):
    def causes(name, **options):
        return [c.summary for c in fuzz(tmp_path / name, "loud", programs=1, **options).causes]

    expected = causes("calm")
    assert expected and causes("deadly", dies_on=lambda job: job.attempt == 1) == expected
    assert [failure.facts.shrunk for failure in planted(tmp_path / "deadly")] == [True]


def test_it_resumes_and_files_nothing_twice(fuzz, tmp_path):
    first = fuzz(tmp_path, "loud", programs=5)
    folders = {cause.folder for cause in first.causes}
    second = fuzz(tmp_path, "loud", programs=5)
    assert folders <= {cause.folder for cause in second.causes} and len(planted(tmp_path)) == 1
    assert sum(record.programs for record in second.records()) > 8


def test_an_earlier_failure_that_passes_now_is_no_longer_reported(fuzz, tmp_path):
    assert fuzz(tmp_path, "loud", programs=1).causes
    for path in (tmp_path / "fuzz.json", *tmp_path.glob("failures/*/failure.json")):
        path.write_text(path.read_text().replace("nnadapter.loud", "nnadapter.sound"))
    assert not fuzz(tmp_path, "sound", programs=0).causes


def test_an_unavailable_place_is_skipped_with_its_reason(fuzz, tmp_path):
    (record,) = fuzz(tmp_path, "absent", programs=5).records()
    assert record.status == "skipped" and "no_such_module" in record.reason


@pytest.mark.parametrize("content", ["{", "[]", json.dumps({"format": 3})])
def test_a_damaged_state_is_a_usage_error(fuzz, tmp_path, content):
    (tmp_path / "fuzz.json").write_text(content)
    with pytest.raises(UsageError, match="Cannot resume"):
        fuzz(tmp_path, "sound", programs=1)


def test_a_bug_of_our_own_fails_the_campaign_at_its_end(fuzz, tmp_path, monkeypatch):
    monkeypatch.setattr(Engine, "checks_of_each", lambda *_, **__: 1 / 0)
    campaign = fuzz(tmp_path, "sound", programs=3)
    (failed,) = [record for record in load_run(tmp_path).records if record.status == "failed"]
    assert "ZeroDivisionError" in failed.reason
    assert campaign.problems
