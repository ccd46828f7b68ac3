"""The adapter for onnx.backend. It runs in this process: no backend here can crash."""

import sys
from types import SimpleNamespace

import pytest
from support import case_of

from autoscan import Place
from autoscan.backends.onnx_backend import OnnxBackend
from autoscan.backends.protocol import BuildOptions, Unsupported
from autoscan.places import load_config

PLACE = Place.parse("nnadapter.mine-fp32-nchw-t1")
MODEL = case_of("g (float[4] x) => (float[4] y) { y = Relu(x) }")[0].model


@pytest.fixture
def adapter(monkeypatch, tmp_path):
    def make(keys="", **members):
        monkeypatch.setitem(sys.modules, "mine", SimpleNamespace(**members))
        (path := tmp_path / "places.toml").write_text(
            f'[nnadapter.mine]\nonnx_backend = "mine"\n{keys}'
        )
        return OnnxBackend(load_config(path).tables["nnadapter.mine"])

    return make


@pytest.mark.parametrize(
    ("prepare", "keys", "device"),
    [
        (lambda model, device: device, "", "CPU"),
        (lambda model, device="NPU": device, "", "NPU"),
        (lambda model, device="NPU": device, 'device = "CPU"', "CPU"),
        (lambda model, target="CPU", **_: target, 'device = "CUDA"', "CUDA"),
        (lambda model, target, /: target, 'options = {device = "CUDA"}', "CUDA"),
        (lambda model, **more: more["device"], 'options = {device = "CUDA"}', "CUDA"),
        (lambda model, level=0, device="": (level, device), 'device = "CUDA"', (0, "CUDA")),
        (lambda model, level: level, "options = {level = 2}", 2),
        (lambda model: "none", "", "none"),
    ],
)
def test_the_device_reaches_prepare(adapter, prepare, keys, device):
    backend = adapter(keys, prepare=prepare)
    assert backend.compile(MODEL, PLACE, BuildOptions()).prepared == device


@pytest.mark.parametrize(
    "is_compatible", [lambda model: False, lambda model, device="CPU": device != "CUDA"]
)
def test_an_incompatible_model_is_unsupported(adapter, is_compatible):
    backend = adapter('device = "CUDA"', prepare=lambda *_: 1 / 0, is_compatible=is_compatible)
    with pytest.raises(Unsupported, match="is_compatible"):
        backend.compile(MODEL, PLACE, BuildOptions())


def test_a_device_that_it_lacks_is_unavailable(adapter):
    backend = adapter('device = "CUDA"', prepare=None, supports_device="CPU".__eq__)
    assert "does not support the device 'CUDA'" in backend.why_unavailable(PLACE)
