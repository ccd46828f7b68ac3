import pytest
from opencl_support import devices, give_tvm_a_runtime, typed
from x86_support import inputs_for, model_of, no_cache  # noqa: F401

from autoscan.backends.protocol import BuildOptions, CompiledOnly
from autoscan.backends.tvm.gpu import GpuBackend, SourceOnly
from autoscan.places import Place, load_config

GRAPH = "(float[3,8] x) => (float[3,8] y) { t = Tanh(x)  y = Add(t, x) }"


def backend_without_device(target):
    backend = GpuBackend(load_config().tables[target])
    backend.device = None
    return backend


@pytest.mark.parametrize(("target", "marker"), [("metal", "kernel void"), ("cuda", "__global__")])
@pytest.mark.parametrize(("precision", "element"), [("fp32", "float*"), ("fp16", "half*")])
def test_source_is_generated_and_never_counts_as_a_run(target, marker, precision, element):
    place = Place(target, precision)
    model = typed(model_of(GRAPH), place.precision.dtype_name)
    executable = backend_without_device(target).compile(model, place, BuildOptions())
    assert isinstance(executable, SourceOnly)
    assert all(text in executable.source for text in (marker, element, "fused_tir_tanh_add"))
    with pytest.raises(CompiledOnly, match=f"no {target}"):
        executable.run(inputs_for(model), 1)


def test_an_error_of_the_code_generator_fails_the_compile_and_its_repro():
    model, place = typed(model_of(GRAPH), "float64"), Place("metal", "fp64")
    backend, repro = backend_without_device("metal"), {}
    with pytest.raises(Exception, match="float64"):
        backend.compile(model, place, BuildOptions())
    exec(backend.repro_source(place, BuildOptions()), repro)
    with pytest.raises(Exception, match="float64"):
        repro["run"](model, inputs_for(model))


def test_it_runs_where_tvm_has_the_runtime_and_a_device(tmp_path):
    """OpenCL is the one GPU runtime that needs no GPU."""
    with devices(tmp_path) as start:
        device = start("opencl", backend="tvm_gpu", device_id=0)
        device.ask("call", give_tvm_a_runtime)
        evidence = device.checked(model_of(GRAPH))
    assert evidence.facts["device"] and "threads" in evidence.not_applicable
