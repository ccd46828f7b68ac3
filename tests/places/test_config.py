import pytest

from autoscan import DataLayoutType, Place, PrecisionType, UsageError
from autoscan.places import load_config


def load(tmp_path, content):
    path = tmp_path / "places.toml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_config(path)


@pytest.mark.parametrize(
    "content",
    [
        '[arm.mine]\nprecisions = ["fp16"]\nlayouts = ["nchw4c"]\n',
        '[ARM.Mine]\nPrecisions = ["FP16"]\nlayouts = ["NCHW4c"]\n',
        '[arm.mine]\nprecisions = "fp16"\nlayouts = "nchw4c"\n',
        '["arm.mine"]\nprecisions = "fp16"\nlayouts = "nchw4c"\n',
        b'\xef\xbb\xbf[arm.mine]\r\nprecisions = ["fp16"]\r\nlayouts = ["nchw4c"]\r\n',
    ],
    ids=["plain", "letter case", "string for list", "quoted name", "BOM and CRLF"],
)
def test_it_reads_the_same_however_it_is_typed(tmp_path, content):
    table = load(tmp_path, content).tables["arm.mine"]
    assert (table.precisions, table.layouts) == ((PrecisionType.FP16,), (DataLayoutType.NCHW4c,))


def test_a_file_is_laid_over_the_defaults_and_variants_inherit(tmp_path):
    tables = load(tmp_path, "[arm]\ntimeout = 7\n[arm.a53]\nenabled = true").tables
    assert (tables["arm"].timeout, tables["arm.a53"].timeout, tables["x86"].timeout) == (7, 7, 120)
    assert (tables["arm.a53"].enabled, tables["arm.sve256"].enabled) == (True, False)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[amr]", "'amr' is not a target's table. Did you mean 'arm'"),
        ('[x86]\nprecisions = ["fpp16"]', r"\[x86\] precisions: 'fpp16'.*Did you mean 'fp16'"),
        ("[x86]\nthreads = 0", r"\[x86\] threads: thread must be"),
        ('[x86]\nenabled = "no"', "expected true or false"),
        ("[x86]\ntimeout = -1", "above 0"),
        ("[nnadapter.mine]", "needs one of the keys onnx_backend"),
        ('[nnadapter.my-own]\nonnx_backend = "m"', "only letters, digits and underscores"),
        ("[x86", "not valid TOML"),
        ("format = 2", "reads format 1"),
        ("[x86]".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_mistake_names_the_file_and_the_key(tmp_path, content, message):
    with pytest.raises(UsageError, match=f"places.toml.*{message}"):
        load(tmp_path, content)


def test_every_place_id_reads_back(tmp_path):
    places = [place for table in load(tmp_path, "").tables.values() for place in table.places()]
    assert [Place.parse(place.id) for place in places] == places
