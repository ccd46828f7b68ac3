"""Drawn index expressions and loop nests, for tests of TVM's low-level IR."""

from collections.abc import Sequence

from autoscan.errors import UsageError, suggest
from autoscan.ops.choices import Choices, Draw
from autoscan.programs.ir import Ir

KERNEL_KINDS = ("elementwise", "broadcast", "injective", "reduction")
_FACTORS = (2, 4, 3, 8, 16, 6, -1, -2, -4)
_FORMS = (
    *("{a} + {b}", "{a} - {b}", "{a} * {k} + {b}", "{a} + {c}", "{a} * {k}") * 2,
    *("{a} // {k}", "{a} % {k}") * 3,
    "{a} // {k} * {k} + {a} % {j}",
    "{a} * {variable}",
    "min({a}, {b})",
    "max({a}, {b})",
    "truncdiv({a}, {k})",
    "truncmod({a}, {k})",
    "select({a} < {b}, {variable}, {a})",
    "select({a} % {k} == {c}, {a}, {b})",
)


def index_expression(draw: Draw, variables: Sequence[str] = "xyz", depth: int = 3) -> Ir:
    """An integer expression such as loop transformations make, and its variables' ranges."""
    choose = Choices(draw)

    def expression(levels: int) -> str:
        if levels == 0 or not choose.chance(0.95 if levels == depth else 0.75):
            return choose.one_of(variables)
        form = choose.one_of(_FORMS)
        parts = {name: expression(levels - 1) for name in "ab" if f"{{{name}}}" in form}
        parts |= {name: str(choose.one_of(_FACTORS)) for name in "kj" if f"{{{name}}}" in form}
        text = form.format(**parts, c=choose.integer(-4, 9), variable=choose.one_of(variables))
        return text if levels == depth else f"({text})"

    source, ranges = expression(depth), {}
    for name in variables:
        if choose.chance(0.8):
            low = choose.one_of((0, 0, 0, 1, -3, -8, 4))
            ranges[name] = (low, low + choose.one_of((3, 1, 0, 2, 7, 15, 20)))
    return Ir(source, ranges)


def loop_nest(draw: Draw, kind: str | None = None, *, staged: bool = False) -> Ir:
    """An int32 kernel whose block "C" computes C from A and B.

    Its arguments are `kind`, the `extents` of the loops, and how many of them, from the
    outermost, are `spatial`. If it is `staged`, a block "S" first copies A + 1 into a buffer S.
    """
    choose = Choices(draw)
    kind = kind or choose.one_of(KERNEL_KINDS)
    if kind not in KERNEL_KINDS:
        raise UsageError(f"There is no kind of kernel {kind!r}. {suggest(kind, KERNEL_KINDS)}")
    extents = [choose.size(2, 9) for _ in range(choose.integer(2, 3))]
    axes = list(range(len(extents)))
    spatial = choose.integer(1, len(axes) - 1) if kind == "reduction" else len(axes)
    read = {"A": axes, "B": axes}
    if kind == "broadcast":
        read["A"] = read["B"] = sorted(choose.permutation(axes)[1:])
    elif kind == "injective":
        read["A"] = [*choose.permutation(axes[1:]), 0]

    def buffer(used: Sequence[int]) -> str:
        return f'{tuple(extents[axis] for axis in used)}, "int32"'

    def element(name: str, used: Sequence[int]) -> str:
        return f"{name}[{', '.join(f'v{axis}' for axis in used)}]"

    def block(name: str, used: Sequence[int], kinds: str, body: Sequence[str]) -> list[str]:
        loops, values = (", ".join(f"{letter}{axis}" for axis in used) for letter in "iv")
        sizes = ", ".join(str(extents[axis]) for axis in used)
        return [
            f"for {loops} in {'T.grid' if len(used) > 1 else 'range'}({sizes}):",
            f'    with T.sblock("{name}"):',
            f'        {values} = T.axis.remap("{kinds}", [{loops}])',
            *(f"        {line}" for line in body),
        ]

    a, b = element("S" if staged else "A", read["A"]), element("B", read["B"])
    c = element("C", axes[:spatial])
    value = choose.one_of((f"{a} + {b}", f"{a} * 3 - {b}", f"T.max({a}, {b})", f"{a} // 4 + {b}"))
    body = [f"{c} = {value}"]
    if kind == "reduction":
        body = ["with T.init():", f"    {c} = 0", f"{c} = {c} + ({value})"]
    lines = block("C", axes, "S" * spatial + "R" * (len(axes) - spatial), body)
    if staged:
        copy = [f"{a} = {element('A', read['A'])} + 1"]
        stage = block("S", read["A"], "S" * len(read["A"]), copy)
        lines = [f"S = T.sblock_alloc_buffer({buffer(read['A'])})", *stage, *lines]
    shapes = {**read, "C": axes[:spatial]}
    parameters = ", ".join(f"{name}: T.Buffer({buffer(used)})" for name, used in shapes.items())
    source = "\n    ".join([f"def main({parameters}):", *lines])
    return Ir(source, arguments={"kind": kind, "extents": extents, "spatial": spatial})
