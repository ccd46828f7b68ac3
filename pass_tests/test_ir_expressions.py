"""TVM's arithmetic on index expressions."""

import re

import hypothesis.strategies as st

from autoscan import Ir, IrPropertyTest, IrTableTest
from autoscan.ops.ir import index_expression


class TestSimplifierTable(IrTableTest):
    rows = {
        "quotient within the range": (Ir("(x * 4 + y) // 4", {"y": (0, 3)}), "x"),
        "remainder within the range": (Ir("(x * 4 + y) % 4", {"y": (0, 3)}), "y"),
        "remainder beyond the range": (Ir("(x * 4 + y) % 4", {"y": (0, 4)}), "y % 4"),
        "needless minimum": (Ir("min(x, 8) + y", {"x": (0, 7)}), "x + y"),
        "truncation without negatives": (Ir("truncdiv(x * 4 + 1, 4)", {"x": (0, 9)}), "x"),
        "truncation of a small number": (Ir("truncmod(x, 4)", {"x": (0, 3)}), "x"),
        "decided condition": (Ir("select(x < 8, y, z)", {"x": (0, 7)}), "y"),
        "guard of a split": (Ir("x * 4 + y < 12", {"x": (0, 2), "y": (0, 3)}), "True"),
    }

    def transform(self, ir, scope):
        return scope.analyzer.simplify(ir)


class _Cheap(IrPropertyTest):
    def test(self):
        self.run_and_statis(max_examples=300)


class TestSimplifierKeepsValues(_Cheap):
    def sample_ir(self, draw):
        method = draw(st.sampled_from(["simplify", "rewrite_simplify", "canonical_simplify"]))
        return index_expression(draw).given(method=method)

    def transform(self, ir, scope):
        return getattr(scope.analyzer, scope.arguments["method"])(ir)


def linear_parts(ir, scope):
    """[a, b] such that ir is a * x + b, or [] if it is not linear in x."""
    from tvm import sym

    return list(sym.detect_linear_equation(ir, [scope.variables["x"]]))


class TestEliminateVariableTable(IrTableTest):
    rows = {
        "sum": ("x + y", "y"),
        "flat index": ("x * 16 + y * 4 + z", "y * 4 + z"),
        "inside a product": ("(x + y) * 3 - z", "y * 3 - z"),
        "symbolic stride": ("x * n + y + 1", "y + 1"),
        "absent": ("y // 2", "y // 2"),
        "under a division": ("x // 2 + y", "x // 2 + y"),
    }

    def transform(self, ir, scope):
        parts = linear_parts(ir, scope)
        return parts[1] if parts else ir


class TestEliminateVariable(_Cheap):
    def sample_ir(self, draw):
        stride, offset = (index_expression(draw, "yz", depth=2) for _ in range(2))
        form = draw(
            st.sampled_from(["x * ({}) + ({})", "({1}) - ({0}) * x", "(x + 1) * ({}) - ({})"])
        )
        source = form.format(stride.source, offset.source)
        return Ir(source, offset.ranges), re.sub(r"\bx\b", "0", source)

    def transform(self, ir, scope):
        return linear_parts(ir, scope)[1]


class TestCollectCoefficient(_Cheap):
    """Whenever TVM finds the terms in x, they add up to the expression again."""

    def sample_ir(self, draw):
        return index_expression(draw)

    def transform(self, ir, scope):
        parts = linear_parts(ir, scope)
        return parts[0] * scope.variables["x"] + parts[1] if parts else ir


def variable_names(ir):
    from tvm import tirx

    return sorted(variable.name for variable in tirx.analysis.undefined_vars(ir))


class TestCollectVariablesTable(IrTableTest):
    rows = {
        "none": ("3 + 4", []),
        "each once": ("x * x + y - x", ["x", "y"]),
        "in a condition": ("select(c < 0, a, b)", ["a", "b", "c"]),
        "in a divisor": ("i // n + j % m", ["i", "j", "m", "n"]),
    }

    def transform(self, ir, scope):
        return variable_names(ir)


class TestCollectVariables(_Cheap):
    def sample_ir(self, draw):
        names = draw(st.lists(st.sampled_from("abcde"), min_size=1, max_size=6))
        source = names[0]
        for name in names[1:]:
            form = draw(st.sampled_from(["({}) + {}", "({}) * {}", "min({}, {})", "({}) // {}"]))
            source = form.format(source, name)
        return source, sorted(set(names))

    def transform(self, ir, scope):
        return variable_names(ir)
