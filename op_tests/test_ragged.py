"""Paddle's ragged-sequence operators, as small ONNX graphs.

A ragged tensor holds the rows of all its sequences, one after the other. `lod=[[0, 2, 5]]` on the
input x says where they start and end, and adds these offsets as the int64 input x_lod.
"""

from itertools import accumulate

import hypothesis.strategies as st
import numpy as np

from autoscan import (
    AutoScanTest,
    OpConfig,
    PrecisionType,
    ProgramConfig,
    TargetType,
    TensorConfig,
    Values,
)

TARGETS = [TargetType.Host, TargetType.X86, TargetType.ARM, TargetType.OpenCL]


def offsets(count, shortest=0):
    lengths = st.lists(st.integers(shortest, 6), min_size=count, max_size=count).filter(any)
    return lengths.map(lambda drawn: [0, *accumulate(drawn)])


def integers(data):
    return TensorConfig(dtype=np.int64, data=np.array(data, np.int64))


def bounds_of(x):
    """Columns x_starts and x_ends, with one row per sequence."""
    ops = [
        OpConfig("Unsqueeze", [f"{x}_lod", "at_1"], [f"{x}_column"]),
        OpConfig("Slice", [f"{x}_column", "at_0", "at_last"], [f"{x}_starts"]),
        OpConfig("Slice", [f"{x}_column", "at_1", "past_last"], [f"{x}_ends"]),
    ]
    positions = {"at_0": [0], "at_1": [1], "at_last": [-1], "past_last": [2**31 - 1]}
    return ops, {name: integers(data) for name, data in positions.items()}


def members_of(x, rows):
    """x_members[s, r] says whether row r belongs to sequence s."""
    ops, weights = bounds_of(x)
    ops += [
        OpConfig("GreaterOrEqual", [f"{x}_rows", f"{x}_starts"], [f"{x}_begun"]),
        OpConfig("Less", [f"{x}_rows", f"{x}_ends"], [f"{x}_running"]),
        OpConfig("And", [f"{x}_begun", f"{x}_running"], [f"{x}_members"]),
    ]
    return ops, weights | {f"{x}_rows": integers(range(rows))}


class TestSequenceConcat(AutoScanTest):
    """Sequence s of the result is sequence s of x, followed by sequence s of y."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        precisions = [PrecisionType.FP32, PrecisionType.FP16, PrecisionType.INT64]
        self.enable_testing_on_place(TARGETS, precisions, thread=[1, 4])

    def test(self):
        self.run_and_statis(max_examples=1)

    def sample_program_configs(self, draw):
        count, width = draw(st.integers(1, 4)), draw(st.integers(1, 17))
        lods = {name: draw(offsets(count)) for name in "xy"}
        ops, weights = [], {}
        for name, lod in lods.items():
            more_ops, more_weights = members_of(name, lod[-1])
            ops += more_ops
            weights |= more_weights
        # A row moves down by the rows of the other input that come before it.
        for name, before in (("x", "y_starts"), ("y", "x_ends")):
            ops += [
                OpConfig("Cast", [f"{name}_members"], [f"{name}_flags"], {"to": np.int64}),
                OpConfig("Mul", [f"{name}_flags", before], [f"{name}_shifts"]),
                OpConfig(
                    "ReduceSum", [f"{name}_shifts", "at_0"], [f"{name}_shift"], {"keepdims": 0}
                ),
                OpConfig("Add", [f"{name}_rows", f"{name}_shift"], [f"{name}_target"]),
            ]
        ops += [
            OpConfig("Concat", ["x", "y"], ["stacked"], {"axis": 0}),
            OpConfig("Concat", ["x_target", "y_target"], ["target"], {"axis": 0}),
            OpConfig("Unsqueeze", ["target", "at_1"], ["indices"]),
            OpConfig("ScatterND", ["stacked", "indices", "stacked"], ["out"]),
            OpConfig("Add", ["x_lod", "y_lod"], ["out_offsets"]),
        ]
        inputs = {name: TensorConfig([lod[-1], width], lod=[lod]) for name, lod in lods.items()}
        return ProgramConfig(ops, weights, inputs, ["out", "out_offsets"])


class TestSequencePool(AutoScanTest):
    """One row per sequence."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        precisions = [PrecisionType.FP32, PrecisionType.FP16]
        self.enable_testing_on_place(TARGETS, precisions, thread=[1, 4])

    def test(self):
        self.run_and_statis(max_examples=1)

    def sample_program_configs(self, draw):
        pool = draw(st.sampled_from(["sum", "average", "sqrt", "max", "first", "last"]))
        lod = draw(offsets(draw(st.integers(1, 4)), shortest=0 if pool == "sum" else 1))
        x = TensorConfig([lod[-1], draw(st.integers(1, 17))], lod=[lod])
        ops, weights = self.pick(pool) if pool in ("first", "last") else self.reduce(pool, lod[-1])
        return ProgramConfig(ops, weights, {"x": x}, ["out"], tags=(f"sequence pool: {pool}",))

    def pick(self, pool):
        ops, weights = bounds_of("x")
        if pool == "last":
            ops.append(OpConfig("Sub", ["x_ends", "at_1"], ["x_lasts"]))
        ops.append(
            OpConfig("GatherND", ["x", "x_lasts" if pool == "last" else "x_starts"], ["out"])
        )
        return ops, weights

    def reduce(self, pool, rows):
        ops, weights = members_of("x", rows)
        weights["neutral"] = TensorConfig(data=np.float32(-np.inf if pool == "max" else 0))
        reduction = "ReduceMax" if pool == "max" else "ReduceSum"
        is_final = pool in ("sum", "max")
        ops += [
            OpConfig("Unsqueeze", ["x_members", "at_last"], ["mask"]),
            OpConfig("Where", ["mask", "x", "neutral"], ["own"]),
            OpConfig(reduction, ["own", "at_1"], ["out" if is_final else "sum"], {"keepdims": 0}),
        ]
        if not is_final:
            ops += [
                OpConfig("Sub", ["x_ends", "x_starts"], ["lengths"]),
                OpConfig("CastLike", ["lengths", "x"], ["counts"]),
                OpConfig("Sqrt" if pool == "sqrt" else "Identity", ["counts"], ["divisor"]),
                OpConfig("Div", ["sum", "divisor"], ["out"]),
            ]
        return ops, weights


class TestCtcAlign(AutoScanTest):
    """Drops blanks, and repeats within a sequence. The rest moves up, and padding follows it."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        precisions = [PrecisionType.INT32, PrecisionType.INT64]
        self.enable_testing_on_place(TARGETS, precisions, thread=[1, 4])

    def test(self):
        self.run_and_statis(max_examples=1)

    def sample_program_configs(self, draw):
        lod = draw(offsets(draw(st.integers(1, 4))))
        rows, merge_repeated = lod[-1], draw(st.booleans())
        # Few labels, so that blanks and repeats are common.
        x = TensorConfig([rows], lod=[lod], values=Values(low=0, high=3))
        ops, weights = bounds_of("x") if merge_repeated else ([], {"at_0": integers([0])})
        weights |= {"blank_label": integers(draw(st.integers(0, 3))), "axis": integers(0)}
        ops += [
            OpConfig("CastLike", ["blank_label", "x"], ["blank"]),
            OpConfig("Equal", ["x", "blank"], ["is_blank" if merge_repeated else "dropped"]),
        ]
        if merge_repeated:
            weights["x_rows"] = integers(range(rows))
            weights["previous_rows"] = integers([0, *range(rows - 1)])
            ops += [
                OpConfig("Gather", ["x", "previous_rows"], ["previous"]),
                OpConfig("Equal", ["x", "previous"], ["is_same"]),
                OpConfig("Equal", ["x_rows", "x_starts"], ["starts_here"]),
                OpConfig("Cast", ["starts_here"], ["start_flags"], {"to": np.int64}),
                OpConfig("ReduceSum", ["start_flags", "at_0"], ["starts"], {"keepdims": 0}),
                OpConfig("Equal", ["starts", "at_0"], ["continues"]),
                OpConfig("And", ["is_same", "continues"], ["is_repeat"]),
                OpConfig("Or", ["is_blank", "is_repeat"], ["dropped"]),
            ]
        weights["count"] = integers([rows])
        ops += [
            OpConfig("Not", ["dropped"], ["kept"]),
            OpConfig("Cast", ["kept"], ["flags"], {"to": np.int64}),
            # Ties keep their order, so this lists the kept rows first.
            OpConfig("TopK", ["flags", "count"], ["sorted_flags", "order"]),
            OpConfig("Where", ["kept", "x", "blank"], ["cleared"]),
            OpConfig("Gather", ["cleared", "order"], ["out"]),
            OpConfig("Concat", ["at_0", "flags"], ["steps"], {"axis": 0}),
            OpConfig("CumSum", ["steps", "axis"], ["kept_before"]),
            OpConfig("Gather", ["kept_before", "x_lod"], ["out_offsets"]),
        ]
        tags = (f"ctc align: merge_repeated = {merge_repeated}",)
        return ProgramConfig(ops, weights, {"x": x}, ["out", "out_offsets"], tags=tags)
