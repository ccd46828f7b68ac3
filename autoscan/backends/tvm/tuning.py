"""One random MetaSchedule schedule for each kernel: what tuning could pick, without measuring."""

import zlib
from typing import Any

import tvm
from tvm import s_tir, tirx
from tvm.s_tir import meta_schedule

from autoscan.backends.tvm.schedule import find_all, map_kernels, schedule_kernel

ATTEMPTS = 10


def tune_context(kernel: Any, seed: int) -> Any:
    """TuneContext's constructor first defines every GPU's tensor intrinsics, for half a minute."""
    space = meta_schedule.space_generator.PostOrderApply(
        sch_rules="llvm", postprocs="llvm", mutator_probs="llvm"
    )
    target = tvm.target.Target({"kind": "llvm", "num-cores": 4})
    mod = tvm.IRModule({"main": kernel.with_attr("global_symbol", "main")})
    create = tvm.get_global_func("s_tir.meta_schedule.TuneContext")
    context = create(mod, target, space, None, "main", 1, seed, None)
    tvm.get_global_func("s_tir.meta_schedule.TuneContextInitialize")(context)
    return context


def sample_schedule(kernel: Any, seed: int, problems: list[str]) -> Any:
    """The kernel gets the attribute `sampled_decisions`."""
    if not all(isinstance(loop.extent, tirx.IntImm) for loop in find_all(kernel.body, tirx.For)):
        return schedule_kernel(kernel, problems)  # MetaSchedule takes static loops only
    seed = 1 + zlib.crc32(f"{seed} {kernel.script()}".encode()) % 2**30
    context = tune_context(kernel, seed)
    spaces = context.generate_design_space()
    for attempt in range(seed, seed + ATTEMPTS):
        sch = s_tir.Schedule(context.mod, seed=attempt)
        trace = s_tir.schedule.Trace(spaces[attempt % len(spaces)].trace.insts, {})
        try:
            trace.apply_to_schedule(sch, remove_postproc=True)
            sch.enter_postproc()
            if not all(step.apply(sch) for step in context.space_generator.postprocs):
                continue
        except s_tir.ScheduleError:
            continue  # a tuner drops such a sample too
        decisions = [sch.trace.get_decision(step) for step in sch.trace.insts]
        text = " ".join(str(decision) for decision in decisions if decision is not None)
        return sch.mod["main"].without_attr("global_symbol").with_attr("sampled_decisions", text)
    raise RuntimeError(f"MetaSchedule accepted none of {ATTEMPTS} samples")


def schedule_randomly(mod: tvm.IRModule, problems: list[str], seed: int = 0) -> tvm.IRModule:
    return map_kernels(mod, lambda kernel: sample_schedule(kernel, seed, problems), problems)
