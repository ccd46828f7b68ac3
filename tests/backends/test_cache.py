import copy
import os
import stat
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tvm
from tvm import topi
from x86_support import assert_right, backend_for, inputs_for, model_of

from autoscan.backends import cache
from autoscan.backends.protocol import BuildOptions, Evidence
from autoscan.backends.tvm import codegen, graph, library
from autoscan.backends.tvm.stock import StockBackend
from autoscan.backends.tvm.x86 import X86Backend
from autoscan.errors import UsageError
from autoscan.places import Place, load_config

EVIDENCE = Evidence({"layout": "nchw"}, ("threads",), {"kernels": ["a\nb"]}, ("Relu",), None)
KEY = cache.key_of("a build")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("AUTOSCAN_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("AUTOSCAN_CACHE_MB", raising=False)
    return tmp_path / "cache" / "builds"


def fetch(payload, key=KEY):
    return cache.cached(key, lambda: (payload, EVIDENCE))[0]


def test_a_build_comes_back_with_its_evidence(folder):
    fetch(b"first\n\0")
    assert cache.cached(KEY, pytest.fail) == (b"first\n\0", EVIDENCE)
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700


def test_the_parts_of_a_key_do_not_run_together():
    assert cache.key_of("ab", "c") != cache.key_of("a", "bc")


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-1], lambda b: b[:-1] + b"?"])
def test_a_damaged_entry_is_rebuilt(folder, damage):
    fetch(b"first")
    [entry] = folder.glob("*/*")
    entry.write_bytes(damage(entry.read_bytes()))
    assert (fetch(b"second"), fetch(b"third")) == (b"second", b"second")


def test_the_least_recently_used_entries_and_leftovers_make_room(folder, monkeypatch):
    monkeypatch.setenv("AUTOSCAN_CACHE_MB", "2")
    monkeypatch.setattr(cache, "SHARDS", 1)
    keys = [cache.key_of(name) for name in "abc"]
    for key in keys[:2]:
        fetch(b"x" * 600_000, key)
    (folder / "00" / ".killed.partial").write_bytes(b"x" * 300_000)
    for file in folder.glob("*/*"):
        os.utime(file, (0, file.name in keys))
    fetch(b"", keys[0])
    fetch(b"x" * 600_000, keys[2])
    fetch(b"x" * 2_000_000, cache.key_of("too large"))
    assert {file.name for file in folder.glob("*/*")} == {keys[0], keys[2]}


def test_parallel_users_get_whole_entries(monkeypatch):
    monkeypatch.setenv("AUTOSCAN_CACHE_MB", "2")
    monkeypatch.setattr(cache, "SHARDS", 1)
    payloads = [bytes([n % 7]) * 300_000 for n in range(100)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda p: fetch(p, cache.key_of(p)), payloads)) == payloads


def test_a_folder_that_others_can_write_to_is_not_read(folder):
    fetch(b"first")
    folder.chmod(0o777)
    with pytest.warns(UserWarning, match="others can write"):
        assert fetch(b"second") == b"second"


def test_a_cache_that_cannot_be_made_costs_only_time(folder):
    folder.parent.write_text("a file")
    with pytest.warns(UserWarning, match="Not using the compile cache"):
        assert fetch(b"first") == b"first"


def test_a_mistaken_limit_gets_a_message(monkeypatch):
    monkeypatch.setenv("AUTOSCAN_CACHE_MB", "2GB")
    with pytest.raises(UsageError, match="AUTOSCAN_CACHE_MB"):
        fetch(b"")


def test_identity_follows_content_and_not_dates(tmp_path):
    library = tmp_path / "libtvm.so"
    library.write_text("one")
    first = cache.identity_of([library])
    os.utime(library, (5, 5))
    assert cache.identity_of([library]) == first
    library.write_text("two")
    assert cache.identity_of([library]) != first


def test_the_identity_of_llvm_covers_the_libraries_that_hold_it(monkeypatch):
    names = set()
    monkeypatch.setattr(
        cache, "identity_of", lambda files: names.update(f.name for f in files) or ""
    )
    codegen.llvm_identity.__wrapped__()
    assert "libtvm_compiler.so" in names


MUL = model_of("(float[4,4] x) => (float[4,4] y) { y = Mul(x, w) }", w=(4,))


@pytest.fixture
def links(monkeypatch):
    made, link = [], library.link
    monkeypatch.setattr(library, "link", lambda *given: made.append(1) or link(*given))
    return made


def test_machine_code_is_made_again_only_when_what_reaches_llvm_changed(links, monkeypatch):
    def is_new(model=MUL, place="x86-fp32-nchw-t1", settings=None, **options):
        links.clear()
        backend, inputs = backend_for(**settings or {}), inputs_for(model)
        executable = backend.compile(model, Place.parse(place), BuildOptions(**options))
        assert_right(model, inputs, executable.run(inputs, 1).outputs)
        return bool(links)

    assert is_new()
    assert not is_new(place="x86-fp32-nchw-t4")
    assert not is_new(without_passes=("FuseOps",), passes=(graph.make_pass("FoldConstant"),))
    other_weights = copy.deepcopy(MUL)
    other_weights.graph.initializer[0].raw_data = bytes(16)
    assert not is_new(other_weights)
    assert is_new(model_of("(float[4,4] x) => (float[4,4] y) { y = Add(x, w) }", w=(4,)))
    assert is_new(settings={"mcpu": "x86-64"})
    monkeypatch.setattr(codegen, "llvm_identity", lambda: "rebuilt")
    assert is_new()


def test_a_batch_is_reused_but_never_for_an_optimised_build(links):
    work = [(MUL, Place.parse("x86-fp32-nchw-t1"), BuildOptions())]
    assert all(backend_for().compile_batch(work) + backend_for().compile_batch(work))
    assert len(links) == 1
    backend_for().compile(*work[0])
    assert len(links) == 2


@pytest.mark.parametrize("table", ["x86", "x86.stock"])
def test_a_legalisation_from_outside_tvm_is_not_hidden_by_a_stored_build(table):
    def result():
        kind = StockBackend if table == "x86.stock" else X86Backend
        backend, place = kind(load_config().tables[table]), Place.parse(f"{table}-fp32-nchw-t1")
        return backend.compile(model, place, BuildOptions()).run({"x": x}, 1).outputs[0]

    model, x = model_of("(float[3] x) => (float[3] y) { y = Neg(x) }"), np.float32([1, -2, 3])
    assert result().tolist() == [-1, 2, -3]
    negative = tvm.ir.Op.get("relax.negative")
    own = negative.get_attr("FLegalize")
    try:
        negative.reset_attr("FLegalize")
        negative.set_attr("FLegalize", lambda bb, call: bb.call_te(topi.abs, call.args[0]))
        assert result().tolist() == [1, 2, 3]
    finally:
        negative.reset_attr("FLegalize")
        negative.set_attr("FLegalize", own)
