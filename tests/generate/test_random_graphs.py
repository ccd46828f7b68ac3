from collections import Counter
from random import Random

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from support import device

from autoscan import Place, PrecisionType, UsageError, random_graphs
from autoscan.engine.result import Result
from autoscan.generate.drawing import draw_again, draw_random
from autoscan.generate.graphs import SPECIAL_VALUES, GraphOptions, draw_graph
from autoscan.generate.trials import TrialFactory
from autoscan.programs.models import operators_in, types_in
from autoscan.records.checks import Verdict
from autoscan.records.folders import load_failure
from autoscan.runners.scan import Scan, ScanDefinition, Settings
from autoscan.values import is_float, tensors_in

HOST = Place.parse("host-fp32-nchw-t1")


def drawn(count, **options):
    random = Random(0)
    options = GraphOptions(**options)
    return [draw_random(lambda draw: draw_graph(draw, options), random) for _ in range(count)]


def trial_of(program):
    recipe = TrialFactory(HOST)
    return recipe.trial(recipe.instance(program, 0))


@pytest.fixture(scope="module")
def graphs():
    return [(each.value, trial_of(each.value)) for each in drawn(80)]


def test_graphs_are_valid_and_get_a_verdict(engine, graphs):
    verdicts = Counter(
        engine.judge(trial.case, HOST, trial.data_sets[0]).verdict for _, trial in graphs
    )
    assert verdicts[Verdict.DISPUTED] <= 0.05 * len(graphs)
    assert verdicts[Verdict.MATCH] >= 0.7 * len(graphs)


def test_values_stay_finite_unless_special_ones_are_the_point(graphs):
    for program, trial in graphs:
        if SPECIAL_VALUES not in program.tags:
            (inputs,) = trial.data_sets
            trace = trial.case.reference.trace(inputs)
            for name in (name for node in trial.case.model.graph.node for name in node.output):
                for tensor in tensors_in(trace[name] if name else None):
                    assert not is_float(tensor.dtype) or np.isfinite(tensor).all()
    special = [trial for program, trial in graphs if SPECIAL_VALUES in program.tags]
    arrays = [array for trial in special for array in trial.data_sets[-1].values()]
    assert any(is_float(array.dtype) and not np.isfinite(array).all() for array in arrays)


def test_graphs_have_every_kind_of_structure(graphs):
    models = [trial.case.model for _, trial in graphs]
    sizes = {len(model.graph.node) for model in models}
    assert min(sizes) == 1 and 15 <= max(sizes) <= 20
    assert {"float32", "float64", "int32"} <= {t for model in models for t in types_in(model)}
    assert any(len(model.graph.output) > 2 and model.graph.initializer for model in models)

    def has_two_readers(graph, names):
        readers = Counter(name for node in graph.node for name in set(node.input))
        return any(readers[name] > 1 for name in names)

    assert any(has_two_readers(m.graph, [info.name for info in m.graph.input]) for m in models)
    assert any(has_two_readers(m.graph, [n.output[0] for n in m.graph.node]) for m in models)
    tags = " ".join(tag for program, _ in graphs for tag in program.tags)
    for mark in ("the pattern", "near miss", "computation on shapes", "branches join"):
        assert mark in tags


def test_the_same_draws_give_the_same_graph():
    for each in drawn(5):
        again = draw_again(lambda draw: draw_graph(draw, GraphOptions()), each.choices)
        assert trial_of(again.value).digest == trial_of(each.value).digest


@settings(max_examples=15, derandomize=True, deadline=None, phases=[Phase.generate])
@given(random_graphs(ops=["Log", "Add"], max_ops=3, precision=PrecisionType.FP64))
def test_the_strategy_keeps_to_its_options(program):
    assert len(program.ops) <= 3 and {op.type for op in program.ops} <= {"Log", "Add"}
    assert {tensor.dtype.name for tensor in program.tensors.values()} == {"float64"}


def test_steps_to_avoid_become_rare():
    def relus(**options):
        programs = drawn(15, ops=("Relu", "Neg"), max_ops=6, **options)
        return sum(op.type == "Relu" for each in programs for op in each.value.ops)

    assert relus(avoid=lambda view: view.nodes[0].op == "Relu") < relus() / 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_ops": 0}, "max_ops must be"),
        ({"ops": ["Rellu"]}, "Did you mean 'Relu'"),
        ({"ops": ["Sqrt"], "precision": "bool"}, "none of Sqrt"),
    ],
)
def test_bad_options_fail_at_once(options, message):
    with pytest.raises(UsageError, match=message):
        random_graphs(**options)


def test_a_failing_graph_shrinks_to_the_nodes_at_fault(engine_with, tmp_path):
    engine = engine_with(device("faulty", "exception", op="Tanh"))
    place = Place.parse("nnadapter.faulty-fp32-nchw-t1")
    graphs = random_graphs(ops=["Tanh", "Neg", "Abs", "Add"], other_types=False)

    def is_long(program):
        return len(program.ops) > 5  # so that shrinking the draws cannot do it alone

    result = Result("graphs", place)
    subject = ScanDefinition("graphs", lambda draw: draw(graphs), TrialFactory(place), 5, is_long)
    Scan(engine, Settings(tmp_path, shrink_seconds=2), subject, result).run()
    (failure,) = result.failures
    model = load_failure(failure.folder).case.model
    assert len(model.graph.node) == 1 and operators_in(model) == ["Tanh"]
