import pytest
from support import case_of, device

from autoscan import Place, UsageError
from autoscan.known.rules import load_known_issues
from autoscan.programs.models import runtime_inputs
from autoscan.programs.views import GraphView

PLACE = Place.parse("nnadapter.bad-fp32-nchw-t1")
ISSUE = """
format = 1
[[issue]]
id = "abs-last"
title = "Abs gets its last element wrong"
backend = "nnadapter.bad"
ops = ["Abs"]
when = "X.rank == 1"
kind = "mismatch"
symptoms = ["value"]
reproducer = '''<ir_version: 10, opset_import: ["" : 21]>
g (float[4] x) => (float[4] y) { y = Abs(x) }'''
"""
ABS = "g (float[5] x) => (float[5] y) { y = Abs(x) }"
ABS_THEN_NEG = "g (float[5] x) => (float[5] y) { a = Abs(x) y = Neg(a) }"


@pytest.fixture
def check(engine_with, tmp_path):
    def run(graph, table, issue=ISSUE, **options):
        (tmp_path / "known.toml").write_text(issue)
        run.engine = engine_with(f'known_issues = "known.toml"\n{table}', **options)
        case, inputs = case_of(graph)
        return run.engine.check(case, PLACE, inputs)

    return run


@pytest.mark.parametrize(
    ("graph", "table", "issue", "verdict"),
    [
        (ABS, device("bad", "last"), ISSUE, "known"),
        (ABS, device("bad", "none"), ISSUE, "match"),
        (ABS, device("bad", "worse"), ISSUE, "mismatch"),
        (ABS, device("bad", "shape"), ISSUE, "mismatch"),
        (ABS, device("bad", "exception"), ISSUE, "error"),
        (ABS.replace("[5]", "[5,1]"), device("bad", "last"), ISSUE, "mismatch"),
        (ABS, device("bad", "last"), ISSUE + 'versions = "!=0"', "mismatch"),
        (ABS, device("bad", "last"), ISSUE + 'places = "*-fp16-*"', "mismatch"),
        (ABS_THEN_NEG, device("bad", "last", op="Abs"), ISSUE, "known"),
        (ABS_THEN_NEG, device("bad", "last", op="Abs Neg"), ISSUE, "mismatch"),
    ],
    ids=[
        "described",
        "passing",
        "gross error",
        "symptom",
        "kind",
        "predicate",
        "version",
        "place",
        "graph",
        "second bug",
    ],
)
def test_an_issue_excuses_only_what_it_describes(check, graph, table, issue, verdict):
    assert check(graph, table, issue).verdict == verdict


def test_a_graph_whose_rest_cannot_be_checked_is_not_known(check):
    # The spec leaves a Cast of infinity to an integer open.
    graph = """g (float[5] x) => (float[5] a, int32[5] y) <float zero = {0}> {
        a = Abs(x) huge = Div(a, zero) y = Cast<to = 6>(huge)
    }"""
    result = check(graph, device("bad", "last", op="Abs"))
    assert (result.verdict, result.known) == ("disputed", ("abs-last",))


def test_no_known_turns_issues_off(check):
    assert check(ABS, device("bad", "last"), use_known=False).verdict == "mismatch"


def test_an_issue_whose_reproducer_passes_excuses_nothing(check):
    assert check(ABS, device("bad", "last", min_size=5)).verdict == "mismatch"
    assert check.engine.matcher.remarks == [
        "abs-last is fixed on nnadapter.bad: its reproducer passes."
    ]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format = 1", "format = 2", "reads format 1, not 2"),
        ("symptoms =", "symptom =", "no key 'symptom'. Did you mean 'symptoms'"),
        ('["Abs"]', '["Abss"]', "Did you mean 'Abs'"),
        ("X.rank", "Z.rank", "'Z' is not defined"),
        ("== 1", "==", "no Python expression"),
        ('"mismatch"', '"error"', "an error needs a message"),
        ("reproducer =", "cause =", "'reproducer' is missing"),
    ],
)
def test_a_mistake_in_a_file_is_named(tmp_path, old, new, message):
    path = tmp_path / "known.toml"
    path.write_text(ISSUE.replace(old, new))
    with pytest.raises(UsageError, match=f"known.toml, at .*{message}"):
        load_known_issues([path])


def test_every_packaged_reproducer_loads():
    issues = load_known_issues().issues
    assert issues
    for issue in issues:
        model, inputs = issue.load_reproducer()
        assert list(inputs) == [info.name for info in runtime_inputs(model)], issue.id
        assert not issue.ops or any(op.rpartition(".")[2] in str(model) for op in issue.ops), (
            issue.id
        )


def test_an_issue_that_a_gap_hides_on_one_target_is_confirmed_on_its_own(engine):
    # OpenCL refuses the reproducer, which has an int4 input. A constant meets the same bug.
    model = "g () => (float[2] y) <int8[2] x = {1, 2}> { n = Cast<to = 22>(x) y = Cast<to = 1>(n) }"
    case, inputs = case_of(model)
    check = engine.check(case, Place.parse("opencl-fp32-nchw-t1"), inputs)
    assert check.known == ("tvm-sub-byte-tensors",)


@pytest.mark.parametrize(("size", "verdict"), [("n", "known"), ("5", "mismatch")])
def test_a_predicate_tells_symbolic_axes_from_fixed_ones(engine_with, tmp_path, size, verdict):
    (tmp_path / "known.toml").write_text(ISSUE.replace("X.rank == 1", "X.symbolic == [0]"))
    engine = engine_with(f'known_issues = "known.toml"\n{device("bad", "last")}')
    case, inputs = case_of(ABS.replace("5", size), x=[1, 2, 3, 4, 5])
    assert engine.check(case, PLACE, inputs).verdict == verdict


def test_a_node_whose_subgraph_reads_a_tensor_is_its_consumer():
    case, inputs = case_of("""g (float[2] x, bool c) => (float[2] y) {
        a = Abs(x)
        y = If<then_branch = p () => (float[2] t) { t = Neg(a) },
               else_branch = q () => (float[2] e) { e = Neg(x) }>(c)
    }""")
    first = GraphView(case.model, case.reference.trace(inputs)).nodes[0]
    assert [node.op for node in first.outputs[0].consumers] == ["If"]


@pytest.mark.parametrize(("fault", "verdict"), [("last", "known"), ("none", "match")])
def test_an_issue_applies_to_an_older_release_if_its_reproducer_fails(check, fault, verdict):
    assert check(ABS, device("bad", fault), ISSUE + 'versions = ">=1"').verdict == verdict


def test_an_older_release_that_lacks_the_bug_is_not_called_fixed(check):
    older = check(ABS, device("bad", "last", min_size=5), ISSUE + 'versions = ">=1"')
    assert (older.verdict, check.engine.matcher.remarks) == ("mismatch", [])


def test_naming_runs_nothing_and_traces_nothing(check, monkeypatch):
    failed = check(ABS, device("bad", "last"), use_known=False)
    monkeypatch.setattr(check.engine.pool, "request", None)
    monkeypatch.setattr(failed.case.reference, "trace", None)
    assert check.engine.matcher.names(failed) == ("abs-last",)


def test_a_known_hang_is_seen_before_the_program_runs(check):
    hang = ISSUE.replace('"mismatch"', '"timeout"')
    described = check(ABS, device("bad"), hang)
    other, inputs = case_of(ABS.replace("[5]", "[5,1]"))
    assert check.engine.matcher.may_hang(described.case, PLACE, described.inputs)
    assert not check.engine.matcher.may_hang(other, PLACE, inputs)


def test_the_gap_of_an_operator_covers_it_deep_in_a_subgraph(check):
    graph = """g (float[2] x, bool c) => (float[2] y) {
        y = If<then_branch = p () => (float[2] t) { n = Neg(x) t = Abs(n) },
               else_branch = q () => (float[2] e) { e = Neg(x) }>(c)
    }"""
    gap = 'format = 1\n[[gap]]\ntitle = "-"\nbackend = "nnadapter.bad"\nops = ["{}"]'
    assert not check(graph, device("bad", "unsupported"), gap.format("Abs")).failed
    assert check(graph, device("bad", "unsupported"), gap.format("Cos")).lost_coverage
