import importlib.util
import re
import subprocess
import sys

import numpy as np
import onnx
import pytest
import tvm
import tvm_ffi
from tvm import relax, te, tirx
from x86_support import (  # noqa: F401
    assert_right,
    backend_for,
    checked,
    compiled,
    inputs_for,
    model_of,
    no_cache,
)

from autoscan.backends.protocol import BuildOptions, Unsupported
from autoscan.backends.tvm import base, graph, refusals, releases, running, schedule, shortcuts, x86
from autoscan.backends.tvm.stock import StockBackend
from autoscan.backends.tvm.threads import on_threads
from autoscan.errors import InternalError, UsageError
from autoscan.places import Place, PrecisionType

RELU = model_of("(float[6,16] x) => (float[6,16] y) { y = Relu(x) }")
DENSE = model_of(
    "(float[8,12] x) => (float[8,32] y) { m = MatMul(x, w) a = Add(m, b) y = Relu(a) }",
    w=(12, 32),
    b=(32,),
)


def test_operators_are_fused_parallel_and_vectorised():
    evidence = checked(DENSE, "x86-fp32-nchw-t4", report_ops=True)
    assert evidence.native_ops == ("fused_matmul_add_relu",)
    assert evidence.onnx_ops == ("MatMul", "Add", "Relu")
    assert evidence.facts["parallel_loops"] == evidence.facts["vector_loops"] == 2
    assert (evidence.facts["threads"], evidence.fallback, evidence.not_applicable) == (4, {}, ())


def test_a_large_reduction_gets_register_tiles_and_stays_right():
    model = model_of("(float[128,200] x, float[200,168] w) => (float[] y) { y = MatMul(x, w) }")
    lowered = backend_for().lower(model, Place.parse("x86-fp32-nchw-t1"), BuildOptions())
    assert "T.unroll" in lowered.mod.script()
    assert "unscheduled" not in checked(model, "x86-fp32-nchw-t3").facts


@pytest.mark.parametrize(("name", "node"), [("bfloat16", "MatMul(x, x)"), ("float", "Cosh(x)")])
def test_the_rule_asks_for_no_vectors_that_tvm_cannot_build(name, node):
    model = model_of(f"({name}[8,8] x) => ({name}[8,8] y) {{ y = {node} }}")
    zeros = np.zeros_like(inputs_for(model)["x"])
    [result] = compiled(model).run({"x": zeros}, 1).outputs
    assert (result == (name == "float")).all()


def test_results_of_every_kind_come_back_in_order():
    model = model_of(
        """(float[2,3] "a.b", float[1] k, float s) => (int64[2] z, float r, float[2,3] c)
        <float[1] k = {2}> { c = Mul("a.b", k) r = Neg(s) z = Shape(c) }"""
    )
    inputs = {"s": np.array(3, np.float32), "a.b": np.ones((2, 3), np.float32)}
    assert_right(model, inputs, compiled(model).run(inputs, 1).outputs)


def test_a_constant_that_tvm_cannot_store_still_runs():
    checked(model_of("() => (float[2,0] y) { y = Identity(k) }", k=(2, 0)))


def test_a_batch_gives_each_program_its_own_results_and_evidence():
    def unary(name, element="float"):
        return model_of(f"({element}[6,16] x) => ({element}[6,16] y) {{ y = {name}(x) }}")

    convolution = model_of("(float[1,3,5,5] x) => (float[] y) { y = Conv(x, w) }", w=(4, 3, 2, 2))
    work = [
        (RELU, "x86-fp32-nchw-t1"),
        (unary("Det"), "x86-fp32-nchw-t1"),  # the importer lacks it
        (model_of("(float[N,5] x) => (float[N,5] y) { y = Relu(x) }"), "x86-fp32-nchw-t4"),
        (unary("Atan", "float16"), "x86-fp16-nchw-t1"),  # the code generator does
        (convolution, "x86-fp32-nhwc-t4"),
        (unary("Identity"), "x86-fp32-nchw-t1"),
        (unary("Neg", "int8"), "x86-int8-nchw-t1"),
    ]
    built = backend_for().compile_batch([(m, Place.parse(p), BuildOptions()) for m, p in work])
    assert [number for number, each in enumerate(built) if each is None] == [1, 3]
    for (model, place), each in zip(work, built, strict=True):
        if each:
            inputs, threads = inputs_for(model, N=3), Place.parse(place).threads
            run = each.run(inputs, threads)
            assert_right(model, inputs, run.outputs)
            assert run.evidence == compiled(model, place).run(inputs, threads).evidence


def test_a_sequence_is_one_output():
    model = model_of("(float[2] x) => (seq(float[2]) y) { y = SequenceConstruct(x, x) }")
    [sequence] = compiled(model).run({"x": np.array([1, 2], np.float32)}, 1).outputs
    assert [tensor.tolist() for tensor in sequence] == [[1, 2], [1, 2]]


def test_one_build_runs_many_shapes():
    model = model_of("(float[N,K] x) => (float[N,K] y) { y = Softmax(x) }")
    executable = compiled(model)
    for rows, columns in [(1, 1), (3, 17), (40, 8)]:
        inputs = inputs_for(model, N=rows, K=columns)
        assert_right(model, inputs, executable.run(inputs, 4).outputs)


@pytest.mark.parametrize("precision", [p for p in PrecisionType if p is not PrecisionType.Any])
def test_each_precision_is_seen_in_the_kernels(precision):
    name = {"float32": "float", "float64": "double"}.get(precision.dtype_name, precision.dtype_name)
    operator, function = ("Xor", np.logical_xor) if name == "bool" else ("Add", np.add)
    model = model_of(f"({name}[4,8] a, {name}[8] b) => ({name}[4,8] y) {{ y = {operator}(a, b) }}")
    a = (np.arange(32).reshape(4, 8) % 3).astype(precision.dtype_name)
    run = compiled(model, f"x86-{precision}-nchw-t1").run({"a": a, "b": a[1]}, 1)
    np.testing.assert_array_equal(run.outputs[0], function(a, a[1]), strict=True)
    assert run.evidence.facts["dtypes"] == [precision.dtype_name]
    assert "precision" not in (*run.evidence.fallback, *run.evidence.not_applicable)


def test_explicit_types_leave_the_precision_nothing_to_act_on():
    assert checked(RELU, "x86-fp16-nchw-t1").not_applicable == ("precision",)


def test_kernels_of_another_precision_are_noticed():
    model = model_of("(float16[6,16] x) => (float16[6,16] y) { y = Relu(x) }")
    place = Place.parse("x86-fp16-nchw-t1")
    options = BuildOptions(passes=(lambda mod: graph.import_model(RELU),))
    evidence = backend_for().lower(model, place, options).evidence
    assert evidence.fallback == {"precision": "the kernels use float32"}


def test_a_scheduled_kernel_runs_on_exactly_the_threads_asked_for():
    # The length is prime, so all 67 steps are shared out.
    ids = te.compute((67,), lambda i: tirx.call_extern("int32", "gettid"))
    mod = schedule.schedule_cpu(tvm.IRModule({"main": te.create_prim_func([ids])}), [])
    kernel, seen = tirx.build(mod, "llvm"), tvm.runtime.empty((67,), "int32")
    executable = compiled(RELU)
    for count in (4, 1, 2, 3, 8, 4):
        on_threads(count, lambda: kernel(seen))
        assert len(set(seen.numpy())) == count
        assert executable.run(inputs_for(RELU), count).evidence.facts["threads"] == count


def test_too_few_threads_are_noticed(monkeypatch):
    monkeypatch.setattr(x86, "observed_threads", lambda count: 2)
    assert checked(RELU, "x86-fp32-nchw-t4").fallback == {"threads": "2 ran instead of 4"}


def test_threads_do_not_apply_without_a_loop():
    model = model_of("(float x) => (float y) { y = Relu(x) }")
    assert checked(model, "x86-fp32-nchw-t4").not_applicable == ("threads",)


@pytest.mark.parametrize(
    ("step", "place"),
    [
        ("schedule.schedule_block", "x86-fp32-nchw-t1"),
        ("layouts.pack_tensor", "x86-fp32-nhwc-t1"),
    ],
)
def test_a_bug_in_a_step_of_ours_is_no_verdict(monkeypatch, step, place):
    monkeypatch.setattr(f"autoscan.backends.tvm.{step}", lambda *_: 1 / 0)
    with pytest.raises(InternalError, match="ZeroDivisionError"):
        checked(model_of("(float[1,2,3,4] x) => (float[1,2,3,4] y) { y = Relu(x) }"), place)


def test_a_schedule_that_tvm_declines_is_reported_and_not_blamed_on_it(monkeypatch):
    monkeypatch.setattr(schedule, "schedule_block", lambda sch, block: sch.fuse())
    evidence = checked(RELU, "x86-fp32-nchw-t4")
    assert evidence.facts["unscheduled"]
    assert "could not schedule" in evidence.fallback["threads"]


def run_forgetful(dtype, *, scratch):
    """Runs a kernel that skips the last element of its output, or of a buffer of its own."""
    source = te.placeholder((300,), dtype)
    result = te.compute((300,), lambda i: source[i], name="forgetful")
    if scratch:
        result = te.compute((300,), lambda i: result[i])
    kernel = te.create_prim_func([source, result]).without_attr("global_symbol")

    def forget(store):
        if store.buffer.name != "forgetful":
            return store
        return tirx.IfThenElse(store.indices[0] < 299, store, None)

    kernel = kernel.with_body(tvm_ffi.structural_map(kernel.body, (tirx.BufferStore, forget)))
    builder, x = relax.BlockBuilder(), relax.Var("x", relax.TensorType((300,), dtype))
    with builder.function("main", [x]):
        builder.emit_func_output(relax.call_tir(builder.add_func(kernel, "kernel"), [x], x.ty))
    executable = graph.build(builder.get(), tvm.target.Target("llvm"), graph.VM_PASSES)
    vm = running.load(executable, tvm.cpu())
    return running.to_numpy(vm["main"](tvm.runtime.tensor(np.ones(300, dtype))))


@pytest.mark.parametrize("scratch", [False, True])
def test_unwritten_memory_shows(scratch):
    np.testing.assert_array_equal(run_forgetful("float32", scratch=scratch)[-2:], [1, np.nan])
    assert run_forgetful("uint8", scratch=scratch)[-2:].tolist() == [1, 0xA5]


def test_an_unwritten_boolean_does_not_pass_for_true():
    with pytest.raises(RuntimeError, match="unwritten"):
        run_forgetful("bool", scratch=False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(float[2,2] x) => (float y) { y = Det(x) }", "not supported for frontend ONNX: Det"),
        ("(float[4] x, int64[1] k) => (float[] y, int64[] i) { y, i = TopK(x, k) }", "constant"),
        ("(seq(float[2]) x) => (int64 y) { y = SequenceLength(x) }", "only tensors"),
    ],
)
def test_refusals_are_unsupported(text, message):
    with pytest.raises(Unsupported, match=message):
        compiled(model_of(text))


@pytest.mark.parametrize(
    "error", [AttributeError("no attribute 'shape'"), tvm.error.InternalError("Check failed")]
)
def test_other_exceptions_stay_errors(error):
    with pytest.raises(type(error)), refusals.recognising_refusals():
        raise error


def test_a_pass_can_be_left_out():
    evidence = checked(DENSE, without_passes=("FuseOps",), report_ops=True)
    assert evidence.native_ops == ("matmul", "add", "relu")


def test_only_the_passes_and_rules_that_changed_the_program_fired():
    model = model_of("(float[4,40] x) => (float[4,40] y) { a = Exp(x) y = Softmax(a) }")
    passes = ("EliminateCommonSubexpr", "dlight.cpu.GEMV", "dlight.cpu.Reduction")
    fired = set(checked(model, passes=(*passes, "dlight.gpu.RMSNorm")).fired)
    assert fired & {*passes, "FoldConstant"} == {"dlight.cpu.Reduction"}
    assert {"LegalizeOps", "StaticPlanBlockMemory"} < fired < set(backend_for().passes_and_rules())


def test_a_name_may_carry_arguments_also_into_a_plain_script():
    name = 'ConvertLayout({"relax.nn.conv2d": ["NHWC", "OHWI"]})'
    model = model_of("(float[1,3,5,5] x) => (float[] y) { y = Conv(x, w) }", w=(4, 3, 2, 2))
    options, inputs = BuildOptions(passes=(name, "dlight.cpu.GEMV")), inputs_for(model)
    assert "ConvertLayout" in checked(model, passes=options.passes).fired
    calls = backend_for().plain_calls(model, Place.parse("x86-fp32-nchw-t1"), options)
    call = next(call for call in calls if "dlight.cpu.GEMV()" in call.build and name in call.build)
    names = {"np": np, "model": model, "inputs": inputs}
    exec("\n".join([call.imports, call.build, call.run]), names)
    assert_right(model, inputs, names["outputs"])


def test_a_release_that_lacks_what_we_call_is_unavailable_but_for_stock(monkeypatch):
    monkeypatch.delattr(tvm.s_tir, "SBlockRealize")
    monkeypatch.setattr(base, "why_other_release", releases.why_other_release.__wrapped__)
    assert "lacks s_tir.SBlockRealize" in backend_for().why_unavailable(Place("x86"))
    assert StockBackend(backend_for("x86.stock").table).why_unavailable(Place("x86")) is None


def test_another_system_than_linux_is_unavailable(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(base, "llvm_identity", None)
    backend_for().preload()
    assert "Linux only" in backend_for().why_unavailable(Place("x86"))


@pytest.mark.parametrize("given", [str, graph.make_pass])
def test_a_pass_can_be_added_by_name_or_as_an_object(given):
    model = model_of("(float[4] x) => (float[4] y) { a = Exp(x) b = Exp(x) y = Add(a, b) }")
    evidence = checked(model, passes=(given("EliminateCommonSubexpr"),), report_ops=True)
    assert evidence.onnx_ops == ("Exp", "Add")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"passes": ("FuseOp",)}, "Did you mean 'FuseOps'"),
        ({"without_passes": ("FoldConstants",)}, "Did you mean 'FoldConstant'"),
        ({"without_passes": ("LegalizeOps",)}, "cannot build without"),
        ({"passes": ("ConvertLayout",)}, "needs arguments"),
        ({"passes": ("TopologicalSort(print)",)}, "must be literals"),
        ({"passes": ("dlight.gpu.Gemv",)}, "Did you mean 'dlight.gpu.GEMV'"),
        ({"without_passes": ("dlight.gpu.Fallback",)}, "cannot build without"),
        ({"passes": (3,)}, "a name or a pass object"),
        ({"tiles": ((4, 0),)}, "above 0"),
    ],
)
def test_mistaken_options_get_a_message(options, message):
    with pytest.raises(UsageError, match=message):
        compiled(RELU, **options)


def test_tiles_split_the_heaviest_kernel():
    evidence = checked(DENSE, tiles=((4, 2), (16, 8), (5, 1)))
    nests = [[2, 2, 2], [2, 2, 8], [3, 5, 1]]
    assert evidence.facts["tiled_loops"] == {"fused_matmul_add_relu": nests}


def test_tiles_that_do_not_fit_are_noticed():
    assert "3 pairs for 2 loops" in checked(RELU, tiles=((2, 1),) * 3).fallback["variant"]


def test_argument_checks_are_dropped_only_when_proven():
    place = Place.parse("x86-fp32-nchw-t1")
    mod = backend_for().lower(RELU, place, BuildOptions()).mod
    assert shortcuts.arguments_are_proven(mod)
    other = model_of("(float[6,17] x) => (float[6,17] y) { y = Relu(x) }")
    wider = backend_for().lower(other, place, BuildOptions()).mod["relu"]
    mod[mod.get_global_var("relu")] = wider
    assert not shortcuts.arguments_are_proven(mod)


@pytest.mark.parametrize(
    ("variant", "cpu", "register"),
    [("generic", "x86-64", "xmm"), ("avx2", "x86-64-v3", "ymm"), ("avx512", "x86-64-v4", "zmm")],
)
def test_cpu_levels_change_the_code(variant, cpu, register):
    place = Place.parse(f"x86.{variant}-fp32-nchw-t1")
    backend = backend_for(place.table)
    assert not backend.table.enabled
    assembly = backend.lower(RELU, place, BuildOptions()).build().mod.imports[0].inspect_source("s")
    assert max(re.findall(r"[xyz]mm", assembly)) == register
    if reason := backend.why_unavailable(place):
        pytest.skip(reason)
    assert checked(RELU, place.id).facts["cpu"] == cpu


def test_a_level_that_the_cpu_lacks_is_unavailable(monkeypatch):
    features = x86.host_features() | {"avx512f": False}
    monkeypatch.setattr(x86, "host_features", lambda: features)
    place = Place.parse("x86.avx512-fp32-nchw-t1")
    assert "avx512f" in backend_for("x86.avx512").why_unavailable(place)
    assert backend_for("x86.generic").why_unavailable(place) is None


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"mcpu": "haswel"}, "'haswell'"), ({"schedule": "randm"}, "'random'")],
)
def test_mistaken_settings_get_a_suggestion(settings, message):
    with pytest.raises(UsageError, match=message):
        backend_for(**settings).compile(RELU, Place.parse("x86-fp32-nchw-t1"), BuildOptions())


def test_tuned_schedules_follow_the_seed():
    place = Place.parse("x86.tuned-fp32-nchw-t4")
    scripts = [
        backend_for("x86.tuned", schedule_seed=seed)
        .lower(DENSE, place, BuildOptions())
        .mod.script()
        for seed in (0, 0, 1)
    ]
    assert scripts[0] == scripts[1] != scripts[2]
    assert checked(DENSE, place.id).facts["sampled_decisions"]["fused_matmul_add_relu"]


def test_a_repro_needs_no_autoscan(tmp_path):
    cases = [
        ("x86-fp32-nchw-t1", BuildOptions(without_passes=("FuseOps",))),
        ("x86-fp32-fractalzn-t4", BuildOptions(tiles=((2, 1), (1, 1)))),
        ("x86.tuned-fp32-nchw-t2", BuildOptions()),
    ]
    inputs = inputs_for(DENSE)
    onnx.save(DENSE, tmp_path / "model.onnx")
    np.savez(tmp_path / "inputs.npz", **inputs)
    for number, (name, options) in enumerate(cases):
        place = Place.parse(name)
        source = backend_for(place.table).repro_source(place, options)
        assert ("Packer" in source) == ("fractal" in name)
        (tmp_path / f"case{number}.py").write_text(source)
    script = f"""
import sys, numpy, onnx
sys.modules["autoscan"] = None
for number in range({len(cases)}):
    outputs = __import__(f"case{{number}}").run(onnx.load("model.onnx"), numpy.load("inputs.npz"))
    numpy.save(f"output{{number}}", outputs[0])
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    for number in range(len(cases)):
        assert_right(DENSE, inputs, [np.load(tmp_path / f"output{number}.npy")])
    # A name missing from a rarely taken branch would show only when a user needs it.
    ruff = [sys.executable, "-m", "ruff", "check", "--isolated", "--select", "F821,F811", "."]
    if importlib.util.find_spec("ruff"):
        subprocess.run(ruff, cwd=tmp_path, check=True)
