import onnx

from autoscan.programs.feeding import InputWishes, generated_inputs

MODEL = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 21]>
g (float[3,50] table, int32[n,m] ids, int64[n,m] hot, int64[n,m] mask,
   int64[n,m] by, uint8[n,m] pixels)
  => (float[] a, float[] b, int64[] c) <int64 depth = {7}, float[2] values = {0, 1}> {
    wide = Cast<to = 7>(ids)
    computed = Neg(table)
    a = Gather<axis = 1>(computed, wide)
    b = OneHot(hot, depth, values)
    c = Div(mask, by) }""")


def test_integers_get_the_range_that_their_use_allows():
    inputs = generated_inputs(MODEL, InputWishes({"n": [200]}), seed=0)
    ranges = {name: (x.min(), x.max()) for name, x in inputs.items() if name != "table"}
    expected = {"ids": (0, 49), "hot": (0, 6), "mask": (0, 1), "by": (1, 9), "pixels": (0, 255)}
    assert ranges == expected
    assert inputs["mask"][:2].sum(1).tolist() == [32, 24]


def test_one_inputs_shape_sizes_the_others_and_a_range_overrides():
    inputs = generated_inputs(MODEL, InputWishes({"ids": [9, 11]}, {"hot": (2, 3)}), seed=0)
    assert inputs["hot"].shape == (9, 11)
    assert set(inputs["hot"].flat) == {2, 3}
