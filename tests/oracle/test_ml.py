"""ai.onnx.ml, held to the spec's text: `onnx.reference` shares some of ONNX Runtime's bugs."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from oracle_support import floats, normal, run_ort
from support import recorded_case

from autoscan import Place
from autoscan.oracle import Reference, arbitrate, compare

TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]


def model_with(op, x, opset=3, **attributes):
    outputs = ["label", "y"] if op.endswith("Classifier") else ["y"]
    node = helper.make_node(op, ["x"], outputs, domain="ai.onnx.ml", **attributes)
    info = helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
    graph = helper.make_graph([node], "g", [info], [onnx.ValueInfoProto(name=n) for n in outputs])
    imports = [helper.make_opsetid("", 21), helper.make_opsetid("ai.onnx.ml", opset)]
    return helper.make_model(graph, opset_imports=imports, ir_version=10)


def expected(op, x, opset=3, **attributes):
    return Reference(model_with(op, x, opset, **attributes)).expect({"x": x})


def stump(mode=0, **more):
    return {
        "opset": 5,
        "n_targets": 1,
        "tree_roots": [0],
        "nodes_featureids": [0],
        "nodes_modes": numpy_helper.from_array(np.array([mode], np.uint8)),
        "nodes_splits": numpy_helper.from_array(floats(0.5)),
        **{"nodes_truenodeids": [0], "nodes_trueleafs": [1]},
        **{"nodes_falsenodeids": [1], "nodes_falseleafs": [1]},
        "leaf_targetids": [0, 0],
        "leaf_weights": numpy_helper.from_array(floats(-2, 3)),
        **more,
    }


def forest(prefix, trees=40, targets=3):
    """Trees of depth 2, whose leaves vote for every target."""
    random = np.random.default_rng(0)
    modes = ["BRANCH_LEQ", "BRANCH_GT", "BRANCH_LT", *["LEAF"] * 4]
    votes = [(t, leaf, k) for t in range(trees) for leaf in range(3, 7) for k in range(targets)]
    columns = dict(zip(("treeids", "nodeids", "ids"), zip(*votes, strict=True), strict=True))
    return {
        "nodes_treeids": np.arange(trees).repeat(7).tolist(),
        "nodes_nodeids": list(range(7)) * trees,
        "nodes_modes": modes * trees,
        "nodes_featureids": random.integers(4, size=7 * trees).tolist(),
        "nodes_values": random.normal(size=7 * trees).round().tolist(),
        "nodes_truenodeids": [1, 3, 5, 0, 0, 0, 0] * trees,
        "nodes_falsenodeids": [2, 4, 6, 0, 0, 0, 0] * trees,
        "nodes_missing_value_tracks_true": random.integers(2, size=7 * trees).tolist(),
        f"{prefix}_weights": (random.random(len(votes)) / trees).tolist(),
        **{f"{prefix}_{name}": column for name, column in columns.items()},
    }


def test_a_skipped_post_transform_is_a_mismatch(engine):
    case, inputs = recorded_case("tree_logistic", x=[0, 1])
    check = engine.judge(case, Place.parse("host-fp32-nchw-t1"), inputs)
    assert check.verdict == "mismatch"
    np.testing.assert_allclose(check.expectation.outputs[0], [[0.1192029], [0.9525741]], 1e-6)


MEMBERS = numpy_helper.from_array(floats(0, 2, np.nan))


@pytest.mark.parametrize(
    ("op", "x", "attributes", "right"),
    [
        ("TreeEnsemble", floats([0.5], [0.6]), stump(), [[-2], [3]]),
        ("TreeEnsemble", floats([np.nan], [1]), stump(5), [[3], [-2]]),
        (
            "TreeEnsemble",
            floats([0], [1], [2]),
            stump(6, membership_values=MEMBERS),
            [[-2], [3], [-2]],
        ),
        ("Normalizer", floats([-4, 2], [0, 0]), {"norm": "MAX"}, [[-2, 1], [0, 0]]),
        ("Normalizer", floats(-3, 1), {"norm": "L1"}, [-0.75, 0.25]),
        ("Scaler", np.array([[3]]), {"offset": [0.5], "scale": [0.5]}, [[1.25]]),
        ("Imputer", floats(0, 2), {"imputed_value_floats": [7.0]}, [7, 2]),
        ("Binarizer", floats(1, 2), {"threshold": 1.0}, [0, 1]),
        ("FeatureVectorizer", floats(1, 2), {"inputdimensions": [2]}, [[1, 2]]),
        ("OneHotEncoder", floats(1.5), {"cats_int64s": [0, 1]}, [[0, 1]]),
        ("LinearRegressor", floats([1, 2]), {"coefficients": [3.0, 4.0]}, [[11]]),
        (
            "CategoryMapper",
            np.array([4, 5]),
            {"cats_int64s": [4], "cats_strings": ["a"]},
            ["a", "_Unused"],
        ),
        (
            "LabelEncoder",
            floats(np.nan, 1, 2),
            {"opset": 4, "keys_floats": [np.nan, 1.0, 1.0], "values_int64s": [5, 6, 7]},
            [5, 7, -1],
        ),
    ],
)
def test_results_are_those_of_the_text(op, x, attributes, right):
    expectation = expected(op, x, **attributes)
    assert expectation.outputs[0].tolist() == right
    assert np.max(expectation.bounds[0]) < 1e-4


WEIGHTS = (normal(12) / 40).tolist()
SVM = {"n_supports": 3, "support_vectors": normal(12).tolist(), "rho": [0.3]}
SVM |= {"coefficients": [0.5, -1.0, 2.0], "kernel_params": [0.2, 0.1, 3.0]}
LINEAR = {"coefficients": WEIGHTS, "intercepts": [0.4, 0.5, 0.6]}
PREDICTORS = [
    *(
        (op, attributes | {"post_transform": transform})
        for transform in TRANSFORMS
        for op, attributes in {
            "TreeEnsembleRegressor": forest("target") | {"n_targets": 3},
            "TreeEnsembleClassifier": forest("class") | {"classlabels_int64s": [7, 8, 9]},
            "LinearRegressor": LINEAR | {"targets": 3},
            "LinearClassifier": LINEAR | {"classlabels_strings": ["a", "b", "c"]},
        }.items()
    ),
    *(
        ("TreeEnsembleRegressor", forest("target") | {"n_targets": 3, "aggregate_function": how})
        for how in ("AVERAGE", "MIN", "MAX")
    ),
    *(("SVMRegressor", SVM | {"kernel_type": k}) for k in ("LINEAR", "POLY", "RBF", "SIGMOID")),
]


@pytest.mark.parametrize(("op", "attributes"), PREDICTORS)
def test_predictors_agree_with_onnx_runtime_and_not_with_a_result_that_is_a_little_off(
    op, attributes
):
    x = normal(200, 4)
    if "Tree" in op:
        x[:20], x[20:30, 0] = x[:20].round(), np.nan
    model = model_with(op, x, **attributes)
    expectation, (*label, y) = Reference(model).expect({"x": x}), run_ort(model, {"x": x})
    comparison = compare(expectation, [*label, y])
    assert (comparison.verdict, comparison.masked) == ("match", 0), comparison
    factor = 1.05 if attributes.get("post_transform") == "PROBIT" else 1.001
    assert compare(expectation, [*label, y * np.float32(factor)]).verdict == "mismatch"


@pytest.mark.parametrize(
    "keys", [{"classlabels_int64s": [7, 2]}, {"classlabels_strings": ["b", "a"]}]
)
def test_the_maps_of_a_zip_map_are_compared_by_key(keys):
    x = normal(3, 2)
    model = model_with("ZipMap", x, **keys)
    expectation, (maps,) = Reference(model).expect({"x": x}), run_ort(model, {"x": x})
    assert compare(expectation, [maps]).verdict == "match"
    swapped = [dict(zip(each, reversed(each.values()), strict=True)) for each in maps]
    assert compare(expectation, [swapped]).difference.symptom == "value"
    renamed = [dict(enumerate(each.values())) for each in maps]
    assert "has the keys [0, 1]" in compare(expectation, [renamed]).difference.message


def svc(classes, probabilities):
    pairs = classes * (classes - 1) // 2
    return {
        "classlabels_ints": list(range(5, 5 + classes)),
        "vectors_per_class": [2] * classes,
        "support_vectors": normal(8 * classes).tolist(),
        "coefficients": normal((classes - 1) * 2 * classes).tolist(),
        "rho": (normal(pairs) / 4).tolist(),
        "kernel_type": "RBF",
        "kernel_params": [0.2, 0.0, 3.0],
    } | ({"prob_a": [-3.0] * pairs, "prob_b": normal(pairs).tolist()} if probabilities else {})


@pytest.mark.parametrize(
    ("classes", "probabilities"), [(2, True), (3, True), (3, False), (5, True), (2, False)]
)
def test_a_support_vector_classifier_follows_libsvm(classes, probabilities):
    x = normal(200, 4)
    model = model_with("SVMClassifier", x, **svc(classes, probabilities))
    expectation, (label, y) = Reference(model).expect({"x": x}), run_ort(model, {"x": x})
    assert compare(expectation, [label, y]).verdict == "match"
    assert compare(expectation, [label, y + np.float32(0.02)]).verdict == "mismatch"


def test_a_leaf_that_no_branch_reaches_has_no_vote():
    tree = forest("target", trees=1, targets=1) | {"n_targets": 1}
    tree["nodes_falsenodeids"][2] = 5
    model = model_with("TreeEnsembleRegressor", x := normal(20, 4), **tree)
    expectation = Reference(model).expect({"x": x})
    assert compare(expectation, run_ort(model, {"x": x})).verdict == "match"


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("shift", [0.0, -0.0125])
@pytest.mark.parametrize("op", ["TreeEnsembleClassifier", "LinearClassifier"])
def test_one_score_for_two_classes_is_never_blamed_on_the_second_reference(op, shift, transform):
    attributes = {"coefficients": WEIGHTS[:4], "intercepts": [shift], "classlabels_ints": [0, 1]}
    if "Tree" in op:
        attributes = forest("class", targets=1) | {"classlabels_int64s": [0, 1]}
        attributes["class_weights"] = [each + shift for each in attributes["class_weights"]]
    model = model_with(op, x := normal(50, 4), post_transform=transform, **attributes)
    expectation, right = Reference(model).expect({"x": x}), run_ort(model, {"x": x})

    def verdict(outputs, witness):
        return arbitrate(expectation, outputs, compare(expectation, outputs), witness).verdict

    assert verdict(right, None) != "mismatch"
    if "Tree" in op and transform == ("LOGISTIC" if shift else "NONE"):  # as converters write them
        assert verdict(right, None) == "match"
        assert verdict([right[0], right[1][:, ::-1]], lambda: right) == "mismatch"
