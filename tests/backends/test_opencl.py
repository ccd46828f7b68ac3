import os
import subprocess
import sys
import types

import ml_dtypes
import numpy as np
import pytest
from opencl_support import PLAIN, assert_right, devices, give_tvm_a_runtime, plant, typed
from x86_support import inputs_for, model_of

from autoscan.backends.protocol import BuildOptions
from autoscan.backends.tools import opencl as tools
from autoscan.errors import InternalError, UsageError
from autoscan.places import Place, load_config
from autoscan.records.checks import Verdict
from autoscan.workers.process import RequestFailed

POCL_LIBRARY = tools.find_driver("pocl")
PACKAGE = "autoscan.backends.tvm.opencl"
DEFAULT, FOLDER = "opencl-fp32-imagedefault-t1", "opencl-fp32-imagefolder-t4"
ADD = "(float[2,6,5,3] a, float[6,1,1] b) => (float[2,6,5,3] y) { y = Add(a, b) }"
CONV = """(float[2,3,7,6] x, float[5,3,3,2] w, float[5] b) => (float[2,5,4,5] y) {
    c = Conv<strides=[2,1], pads=[1,0,1,0]>(x, w, b)  y = Relu(c) }"""
GROUPS = "(float[1,6,7,6] x, float[9,2,3,2] w) => (float[1,9,5,5] y) { y = Conv<group=3>(x, w) }"
RACE = "(float[3,300] x) => (float[3,300] y) { a = Constant<value=int64{1}>()  y = CumSum(x, a) }"


def needs(driver):
    return pytest.mark.skipif(not tools.find_driver(driver), reason=tools.ADVICE[driver])


def fail(*arguments, **options):
    raise RuntimeError("planted")


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="module")
def start(cache):
    with devices(cache) as start:
        yield start


@pytest.fixture(scope="module")
def device(start):
    device = start()
    assert device.why_unavailable() is None
    return device


def test_one_fused_kernel_serves_each_thread_count(device):
    model = model_of(CONV)
    run, inputs = device.compile(model), inputs_for(model)
    for threads in (1, 4, 3):
        result = run(inputs, threads)
        assert_right(model, inputs, result.outputs)
        assert result.evidence.facts["kernels"] == ["fused_conv2d_add_relu"]
        assert sum(name.startswith("dlight.gpu.") for name in result.evidence.fired) == 1
        if "threads" not in result.evidence.not_applicable:  # as on a GPU
            assert (result.evidence.facts["threads"], result.evidence.fallback) == (threads, {})


def test_a_thread_count_that_the_driver_was_not_started_for_is_no_silent_pass(device):
    assert "threads = [40]" in device.why_unavailable("opencl-fp32-nchw-t40")
    evidence = device.checked(model_of(ADD), "opencl-fp32-nchw-t40")
    assert evidence.fallback == {"threads": "8 ran instead of 40"}


@pytest.mark.parametrize("precision", ["bf16", "fp64", "int8", "uint8", "int16", "int32", "int64"])
def test_kernels_have_the_precision(device, precision):
    place = Place.parse(f"opencl-{precision}-nchw-t1")
    dtype = ml_dtypes.bfloat16 if precision == "bf16" else place.precision.dtype_name
    evidence = device.checked(typed(model_of(ADD), dtype), place.id, tolerance=1e-2)
    assert evidence.facts["dtypes"] == [place.precision.dtype_name]


def test_booleans(device):
    model = model_of("(bool[4] a, bool[4] b) => (bool[4] y) { y = Xor(a, b) }")
    inputs = {"a": np.array([0, 0, 1, 1], bool), "b": np.array([0, 1, 0, 1], bool)}
    run = device.compile(model, "opencl-bool-nchw-t1")(inputs)
    assert run.outputs[0].tolist() == [False, True, True, False]
    assert run.evidence.facts["dtypes"] == ["bool"]


def test_fp16_without_the_extension_is_unavailable_and_unsupported(device):
    if not (why := device.why_unavailable("opencl-fp16-nchw-t1")):
        pytest.skip("this driver has cl_khr_fp16")
    assert "autoscan setup opencl.intel" in why
    with pytest.raises(RequestFailed, match="need cl_khr_fp16") as failure:
        device.compile(model_of("(float[3] x) => (float16[3] y) { y = Cast<to=10>(x) }"))
    assert failure.value.verdict is Verdict.UNSUPPORTED


def test_one_build_serves_many_shapes(device):
    model = model_of("(float[N,M] x) => (float[N,M] y) { t = Tanh(x)  y = Softmax(t) }")
    run = device.compile(model)
    for rows, columns in [(1, 1), (3, 70), (300, 2)]:
        inputs = inputs_for(model, N=rows, M=columns)
        assert_right(model, inputs, run(inputs).outputs)


def test_the_two_image_layouts_pack_differently(device):
    default, folder = (device.checked(model_of(ADD), place) for place in (DEFAULT, FOLDER))
    assert not default.fallback and not folder.fallback
    assert (default.facts["layout"], folder.facts["layout"]) == ("imagedefault", "imagefolder")
    # Width, height and layers. Six channels take two texels.
    assert [sorted(sizes) for sizes in default.facts["images"].values()] == [
        [[1, 1, 2], [3, 5, 4], [3, 5, 4]]
    ]
    assert [sorted(sizes) for sizes in folder.facts["images"].values()] == [
        [[1, 2, 1], [15, 2, 2], [15, 2, 2]]
    ]


@pytest.mark.parametrize(
    ("graph", "place"),
    [
        (CONV, DEFAULT),
        (GROUPS, FOLDER),
    ],
    ids=["padded channels", "groups"],
)
def test_convolutions_run_on_images(device, graph, place):
    evidence = device.checked(model_of(graph), place)
    assert not evidence.fallback
    [(kernel, images)] = evidence.facts["images"].items()
    assert "conv2d" in kernel and len(images) >= 2


def test_a_batch_shares_one_build_and_drops_what_the_driver_rejects(device):
    def together(table, models, places):
        from autoscan.backends.tvm.opencl import OpenClBackend, programs

        builds, build = [], programs.build_source

        def spoil(context, source, options):
            builds.append(source)
            return build(context, source.replace("= exp(", "= no_such + ("), options)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(programs, "build_source", spoil)
            work = [
                (m, Place.parse(p), BuildOptions()) for m, p in zip(models, places, strict=True)
            ]
            built = OpenClBackend(table).compile_batch(work)
        runs = [each and each.run(inputs_for(m), 1) for each, m in zip(built, models, strict=True)]
        return runs, len({source.partition("#line 1\n")[2] or source for source in builds})

    models = [model_of(text) for text in (ADD, ADD.replace("Add(a, b)", "Exp(a)"), ADD, CONV)]
    places = [DEFAULT, PLAIN, PLAIN, FOLDER]
    runs, builds = device.ask("call", together, load_config().tables["opencl"], models, places)
    assert (runs[1], builds) == (None, 2)
    for model, place, run in zip(models, places, runs, strict=True):
        if run:
            assert_right(model, inputs_for(model), run.outputs)
            assert run.evidence == device.compile(model, place)(inputs_for(model)).evidence


def test_buffers_in_place_of_images_are_noticed(device):
    with device.planted(f"{PACKAGE}.images.choose_images", lambda *arguments: set()):
        evidence = device.checked(model_of(ADD), DEFAULT)
    assert "got no image" in evidence.fallback["layout"]
    assert evidence.facts["images"] == {}


def test_a_fault_of_the_image_schedule_is_neither_hidden_nor_blamed_on_tvm(device):
    with (
        device.planted(f"{PACKAGE}.images.schedule_packed", fail),
        pytest.raises(InternalError, match=r"planted.* while building for images"),
    ):
        device.checked(model_of(ADD), DEFAULT)


def test_an_image_too_wide_for_the_device_is_a_fallback(device):
    with device.planted(f"{PACKAGE}.runtime.image_limits", lambda device: (14, 99, 99)):
        evidence = device.checked(model_of(ADD), FOLDER)
    assert "no image of (15, 2, 2) texels" in evidence.fallback["layout"]


def test_images_do_not_apply_without_a_4d_tensor(device):
    evidence = device.checked(model_of("(float[3,4] x) => (float[3,4] y) { y = Neg(x) }"), DEFAULT)
    assert "layout" in evidence.not_applicable and not evidence.fallback


def test_what_a_kernel_does_not_write_is_poison(device):
    skipped = types.SimpleNamespace(wait=int)
    floats, integers = model_of(ADD), typed(model_of(ADD), "int32")
    runs = [device.compile(floats), device.compile(integers, "opencl-int32-nchw-t1")]
    with device.planted("pyopencl.enqueue_nd_range_kernel", lambda *arguments: skipped):
        assert np.isnan(runs[0](inputs_for(floats)).outputs[0]).all()
        assert (runs[1](inputs_for(integers)).outputs[0].view(np.uint8) == 0xA5).all()


@pytest.mark.parametrize("scope", ["global", "global.texture"])
def test_scratch_buffers_and_images_start_as_poison(device, scope):
    def fresh():
        import tvm

        return tvm.runtime.empty((2, 2, 3, 5, 4), "float32", tvm.opencl(), scope).numpy()

    assert np.isnan(device.ask("call", fresh)).all()


@needs("pocl")
def test_the_shortened_header_changes_no_result(start):
    def options_of_last_build():
        import pyopencl as cl

        from autoscan.backends.tvm.opencl.session import Session

        program = list(Session._open.programs.live.values())[-1].program
        return program.get_build_info(Session._open.device, cl.program_build_info.OPTIONS)

    model = model_of("""(float[99] x) => (float[99] y) {
        a = Erf(x)  b = Abs(x)  c = Pow(b, a)  d = Sin(c)  y = Max(d, a) }""")
    device, inputs = start(driver="pocl"), inputs_for(model)
    short = device.compile(model)(inputs).outputs[0]
    assert "_OPENCL_H_" in device.ask("call", options_of_last_build)
    device = start(driver="pocl")
    with device.planted(f"{PACKAGE}.pocl.find_header", lambda: None):
        whole = device.compile(model)(inputs).outputs[0]
    assert "_OPENCL_H_" not in device.ask("call", options_of_last_build)
    assert short.tobytes() == whole.tobytes()


@needs("pocl")
def test_a_new_worker_compiles_nothing_again_unless_the_cache_is_damaged(start, device, cache):
    def forbid_linking():
        from autoscan.backends.tvm import library

        library.link = None

    def restored_files():
        from autoscan.backends.tvm.opencl.session import Session

        return [
            file.suffix for built in Session._open.programs.live.values() for file in built.kept
        ]

    model = model_of("(float[7] x) => (float[7] y) { y = Abs(x) }")
    device.checked(model)
    warm = start()
    warm.ask("call", forbid_linking)
    warm.compile(model)
    assert ".so" in warm.ask("call", restored_files)
    warm.checked(model)

    for file in cache.glob("builds/*/*"):
        file.write_bytes(file.read_bytes()[:-9])
    start().checked(model)


def test_folders_of_dead_workers_are_cleared_and_those_of_live_ones_are_not(start, device, cache):
    live = set(cache.glob("pocl/*"))
    (dead := cache / "pocl/dead").mkdir()
    for folder in (*live, dead):
        os.utime(folder, (0, 0))
    assert start().why_unavailable() is None
    assert not dead.exists() and live < set(cache.glob("pocl/*"))


def test_a_write_past_a_buffer_is_a_crash(start):
    def unbounded(context, source, options):
        import pyopencl as cl

        return cl.Program(context, source.replace("< 70)", "< 71)")).build()

    model, device = model_of("(float[70] x) => (float[70] y) { y = Abs(x) }"), start()
    assert device.why_unavailable() is None
    device.ask("call", plant, f"{PACKAGE}.programs.build_source", unbounded)
    with pytest.raises(RequestFailed, match="wrote past the end") as failure:
        device.checked(model)
    assert failure.value.verdict is Verdict.CRASH


def test_the_platform_and_the_device_can_be_chosen(start, device):
    facts = device.checked(model_of(ADD)).facts
    assert start(platform=facts["platform"][:8].upper(), device="0").why_unavailable() is None
    why = start(device="no such thing").why_unavailable()
    assert "no OpenCL device matches 'no such thing'" in why and facts["device"] in why


def test_mistakes_in_the_settings_are_named(start):
    with pytest.raises(UsageError, match=r"\[opencl\] driver: .*Did you mean 'pocl'"):
        start(driver="pocll").why_unavailable()
    with pytest.raises(UsageError, match=r"\[opencl\] options: .*no_such_key"):
        start(options={"no_such_key": 1}).compile(model_of(ADD))


def test_tvms_own_runtime_is_used_if_it_has_one(start):
    device = start()
    device.ask("call", give_tvm_a_runtime)
    evidence = device.checked(model_of(ADD), "opencl-fp32-imagedefault-t2")
    assert (evidence.facts["runtime"], evidence.facts["layout"]) == ("tvm", "imagedefault")
    assert not evidence.fallback


def test_the_repro_needs_no_autoscan(device, tmp_path):
    model = model_of(ADD)
    inputs = inputs_for(model)
    np.savez(tmp_path / "inputs.npz", **inputs)
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    source = device.ask("repro_source", Place.parse(FOLDER), BuildOptions())
    assert "global.texture-nhwc" in source.partition("def compile_model")[2]
    script = f"""import sys, numpy, onnx
sys.modules["autoscan"] = None
{source}
numpy.save("y.npy", run(onnx.load("model.onnx"), dict(numpy.load("inputs.npz")))[0])
"""
    (tmp_path / "repro.py").write_text(script)
    environment = os.environ | {"POCL_CACHE_DIR": str(tmp_path / "pocl")}
    subprocess.run([sys.executable, "repro.py"], cwd=tmp_path, env=environment, check=True)
    assert_right(model, inputs, [np.load(tmp_path / "y.npy")])


@needs("oclgrind")
def test_oclgrind_fails_a_race_and_an_overrun_and_nothing_else(start):
    device, place = start("opencl.oclgrind"), "opencl.oclgrind-fp32-nchw-t1"
    race, add = model_of(RACE), model_of(ADD)
    with pytest.raises(RequestFailed, match=r"data race at local memory.*\s+Kernel: .*cumsum"):
        device.checked(race, place)
    assert device.checked(add, place).facts["platform"] == "Oclgrind"

    def shifted(context, source, options):
        import pyopencl as cl

        return cl.Program(context, source.replace("b_ptr[", "b_ptr[1 + ")).build()

    with (
        device.planted(f"{PACKAGE}.programs.build_source", shifted),
        pytest.raises(RequestFailed, match="Invalid read of size 4"),
    ):
        device.checked(typed(add, "int32"), "opencl.oclgrind-int32-nchw-t1")


@needs("intel")
def test_intels_runtime_has_fp16_in_buffers_and_images(start):
    device = start("opencl.intel")
    for layout in ("nchw", "imagedefault"):
        place = f"opencl.intel-fp16-{layout}-t1"
        assert device.why_unavailable(place) is None
        evidence = device.checked(typed(model_of(ADD), "float16"), place, tolerance=1e-3)
        assert "Intel" in evidence.facts["platform"] and not evidence.fallback
        assert (evidence.facts["dtypes"], evidence.facts["layout"]) == (["float16"], layout)


@pytest.fixture
def bare_system(monkeypatch, tmp_path):
    monkeypatch.setenv("AUTOSCAN_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(tools, "_USER_VENDORS", None)
    monkeypatch.setattr(tools, "SYSTEM_VENDORS", tmp_path)
    monkeypatch.setattr(tools, "_with_shim", lambda device, say: device)
    monkeypatch.setattr(tools, "install_packages", fail)
    return tmp_path


def test_oclgrind_is_never_the_default_driver(bare_system):
    (bare_system / "oclgrind.icd").write_text("liboclgrind-rt-icd.so")
    assert tools.find_driver("auto") is None


def test_setup_installs_pocl_if_the_systems_driver_does_not_work(bare_system):
    (bare_system / "gone.icd").write_text(str(bare_system / "libgone.so"))
    said = []
    with pytest.raises(RuntimeError, match="planted"):
        tools.RECIPES["opencl"](said.append)
    assert "does not work" in said[0]


@needs("pocl")
def test_setup_takes_the_systems_driver(bare_system):
    (bare_system / "pocl.icd").write_text(POCL_LIBRARY)
    assert "Portable Computing Language" in tools.RECIPES["opencl"](print)


def test_setup_names_intels_licence_before_it_installs(bare_system):
    said = []
    with pytest.raises(RuntimeError, match="planted"):
        tools.RECIPES["opencl.intel"](said.append)
    assert "License Agreement" in said[0]
