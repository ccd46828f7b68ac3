"""The operators of com.microsoft and ai.onnx.ml go by their full names, wherever a spec works."""

import runpy
from pathlib import Path
from random import Random

import numpy as np
import pytest

from autoscan import OpConfig, OperatorTest, ProgramConfig, TensorConfig
from autoscan.engine.support import support_facts
from autoscan.errors import UsageError
from autoscan.generate.drawing import draw_random
from autoscan.ops import all_specs, spec_of, specs_for
from autoscan.places import Place, PrecisionType, load_config
from autoscan.places.claims import Claims
from autoscan.programs.instance import Instance
from autoscan.programs.loading import parse_model
from autoscan.programs.models import InvalidProgram, types_in
from autoscan.programs.views import GraphView
from autoscan.records.checks import Case

ROOT = Path(__file__).parents[2]
NBITS, TREES = "com.microsoft.MatMulNBits", "ai.onnx.ml.TreeEnsemble"


def config_of(tmp_path, text):
    (tmp_path / "places.toml").write_text(text)
    return load_config(tmp_path / "places.toml")


def tables_of(name, config):
    test = type("Test", (OperatorTest,), {"operator": name})()
    return {place.table for place in test.collect_places(config)}


def instance_of(op, tensors, **attrs):
    program = ProgramConfig([OpConfig(op, list(tensors), "y", attrs)], {}, tensors, "y")
    return Instance(program, PrecisionType.FP32, 0)


def test_the_packaged_signatures_are_those_of_onnx_runtime(capsys):
    runpy.run_path(str(ROOT / "scripts/list_contrib_schemas.py"), run_name="__main__")
    packaged = (ROOT / "autoscan/programs/contrib_schemas.toml").read_text()
    assert capsys.readouterr().out.partition("\n")[2] == packaged.partition("\n")[2]


def test_a_table_gets_the_tests_and_topics_of_the_domains_that_it_has(tmp_path):
    device = 'onnx_backend = "onnx.reference"'
    config = config_of(
        tmp_path,
        f"[nnadapter.plain]\n{device}\n"
        f'[nnadapter.trees]\n{device}\ndomains = ["ai.onnx.ml"]\n'
        f'[nnadapter.claiming]\n{device}\noperators = ["{NBITS}"]\n',
    )
    ours = {f"nnadapter.{name}" for name in ("plain", "trees", "claiming")}
    ours |= {"host", "x86"}
    assert tables_of(TREES, config) & ours == {"host", "nnadapter.trees"}
    assert tables_of(NBITS, config) & ours == {"host", "nnadapter.claiming"}
    assert tables_of("BlockedQuantizeLinear", config) >= ours
    fuzzed = {name for name in ours if NBITS in specs_for(config.tables[name])}
    assert fuzzed == {"host", "nnadapter.claiming"}


def test_mistakes_are_explained(tmp_path):
    with pytest.raises(UsageError, match=r"domains: there are specs only for com\.microsoft"):
        config_of(tmp_path, '[host]\ndomains = ["my.ops"]')
    with pytest.raises(UsageError, match=f"Did you mean '{NBITS}'"):
        spec_of("MatMulNBits")
    with pytest.raises(InvalidProgram, match="needs B"):
        instance_of("com.microsoft.BiasGelu", {"a": TensorConfig([2])}).model()
    with pytest.raises(InvalidProgram, match="X is int32"):
        instance_of("com.microsoft.Gelu", {"x": TensorConfig([2], np.int32)}).model()


def test_random_graphs_are_made_of_the_default_domain():
    assert not any(spec.domain or spec.use for spec in all_specs().values())


def test_a_name_in_two_domains_names_two_operators(engine):
    for op, other in (("Gelu", "com.microsoft.Gelu"), ("com.microsoft.Gelu", "Gelu")):
        instance = instance_of(op, {"x": TensorConfig([4])})
        model = instance.model()
        assert [node.op for node in GraphView(model, {}).nodes] == [op]
        node = model.graph.node[0]
        assert Claims(operators=(op,)).has_operator(node.op_type, node.domain)
        assert not Claims(operators=(other,)).has_operator(node.op_type, node.domain)
        check = engine.check(Case(model), Place.parse("host-fp32-nchw-t1"), instance.data_set(0))
        assert {fact[0] for fact in support_facts([check], op)} == {op}


def test_a_model_has_its_own_version_of_the_ml_domain():
    model = parse_model(
        '<ir_version: 10, opset_import: ["" : 21, "ai.onnx.ml" : 1]>\n'
        "g (float[1,1] x) => (float[1,1] y) { y = ai.onnx.ml.TreeEnsembleRegressor(x) }",
        "it",
    )
    (node,) = GraphView(model, {}).nodes
    assert (node.version, node.attr("post_transform")) == (1, "NONE")


@pytest.mark.parametrize("name", ["BlockedQuantizeLinear", "BlockedDequantizeLinear"])
def test_blocked_programs_have_blocks_of_narrow_types(name):
    random, types = Random(0), set()
    for seed in range(40):
        drawn = draw_random(lambda d: spec_of(name).draw_program(d, PrecisionType.FP32), random)
        assert drawn.value.ops[0].attrs["block_size"] > 1
        types |= types_in(Instance(drawn.value, PrecisionType.FP32, seed).model())
    assert types >= {"int4", "uint4", "float8_e4m3fn", "float8_e5m2"}


def test_a_bug_of_the_trees_is_found_and_filed(project):
    project.makepyfile(
        test_it=f"""
        from autoscan import OperatorTest

        class TestIt(OperatorTest):
            operator = "{TREES}"
        """
    )
    options = ("--place", "host-fp32-nchw-t1", "--scan-no-known", "--scan-out", "out")
    options += ("--scan-examples", "20", "--scan-shrink-seconds", "0.5")
    project.runpytest(*options).assert_outcomes(failed=1)
    (script,) = project.path.glob("out/**/repro.py")
    assert TREES in script.parent.joinpath("failure.json").read_text()
