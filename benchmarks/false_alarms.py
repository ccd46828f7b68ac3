"""Checks every operator on host and x86, with special values too, and fails on any false alarm.

With NaN and rare attributes no backend is correct, so known issues are on. A false alarm is a
failure that none of them explains. Only the checks that match or fail count towards the total.

The operators that add also get their data sorted, periodic and repeated. With --whisper, Whisper's
encoder is checked layer by layer on a short clip that is padded with silence, where most frames
are alike. torch_models.py exports that model.
"""

import argparse
import itertools
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from random import Random

import numpy as np

from autoscan import Place
from autoscan.engine.core import Engine
from autoscan.generate.drawing import draw_random
from autoscan.generate.trials import Trial, TrialFactory
from autoscan.ops.registry import Spec, all_specs, further_specs
from autoscan.places import load_config
from autoscan.records.checks import GAPS, Check, Verdict
from autoscan.records.failure_text import describe
from autoscan.values import Array, Feeds, is_float

# A build on x86 costs as much as a hundred checks, so there each one gets more data.
DATA_SETS = {"host": 30, "x86": 60}
_NEXT_TO_FP32 = 2  # every second program is in fp32, and the others take the types in turn
_ADDING = (
    *("*MatMul*", "*Gemm", "*Conv", "ConvTranspose", "Einsum", "Reduce*", "CumSum"),
    *("*AveragePool", "*LpPool"),
    *("*Normalization", "*Softmax", "*Attention", "RNN", "GRU", "LSTM"),
)
# Each keeps to the values of the tensor, and so to the range that its spec asks for.
ARRANGEMENTS = {
    "sorted": lambda x: np.sort(x, -1),
    "sorted throughout": lambda x: np.sort(x, None).reshape(x.shape),
    "alternating": lambda x: np.resize([x.max(), x.min()], x.shape),
    "a step": lambda x: (
        np.where(np.arange(x.shape[-1]) * 2 < x.shape[-1], x.min(), x.max()) + 0 * x
    ),
    "repeated": lambda x: np.full_like(x, x.flat[0]),
    "padded": lambda x: np.where(np.arange(x.shape[-1]) * 8 < x.shape[-1], x, x.flat[0]),
}


def arranged(trial: Trial) -> list[Feeds]:
    def is_data(name: str, x: object) -> bool:
        is_tensor = isinstance(x, np.ndarray) and x.size > 1 and is_float(x.dtype)
        return is_tensor and name not in trial.given

    plain = trial.data_sets[0]
    return [
        {name: arrange(x).astype(x.dtype) if is_data(name, x) else x for name, x in plain.items()}
        for arrange in ARRANGEMENTS.values()
    ]


def padded_clip() -> Array:
    """Whisper's 80 log-mel bands for 3 s of a gliding vowel, and 27 s of silence."""
    rate, window, hop = 16_000, 400, 160
    t = np.arange(3 * rate) / rate
    phase = 2 * np.pi * (110 * t + 10 * t**2)
    voice = sum(np.sin(n * phase) / n**1.5 for n in range(1, 30)) * np.sin(2 * np.pi * t) ** 2
    audio = np.pad(0.1 * voice, (window // 2, 27 * rate + window // 2))
    frames = np.lib.stride_tricks.sliding_window_view(audio, window)[:-1:hop]
    power = np.abs(np.fft.rfft(frames * np.hanning(window))) ** 2
    edges = 700 * (np.geomspace(1, 1 + rate / 2 / 700, 82) - 1)
    bins = np.fft.rfftfreq(window, 1 / rate)
    bands = [
        np.interp(bins, e, [0, 2 / (e[2] - e[0]), 0]) for e in (edges[n:][:3] for n in range(80))
    ]
    levels = np.log10(np.maximum(np.array(bands) @ power.T, 1e-10))
    return ((np.maximum(levels, levels.max() - 8) + 4) / 4).astype(np.float32)[None]


def whisper_fails(model: Path, table: str) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        np.savez(inputs := Path(folder, "clip.npz"), input_features=padded_clip())
        options = ["--inputs", inputs, "--place", f"{table}-fp32-nchw-t1", "--out", f"{folder}/out"]
        command = [sys.executable, "-m", "autoscan", "check", model, *options]
        return subprocess.run(command, check=False).returncode != 0


def trials(engine: Engine, spec: Spec, table: str, seed: int) -> Iterator[tuple[Place, Trial]]:
    places = [Place.parse(f"{table}-{precision}-nchw-t1") for precision in spec.precisions]
    places = [place for place in places if not engine.pool.why_unavailable(place)]
    random = Random(f"{seed} {spec.name} {table}")
    others = itertools.cycle(places[1:] or places)
    for number in itertools.count() if places else ():
        place = next(others) if number % _NEXT_TO_FP32 else places[0]
        precision = place.precision
        if drawn := draw_random(lambda draw, p=precision: spec.draw_program(draw, p), random):
            recipe = TrialFactory(place, data_sets=DATA_SETS.get(table, 9))
            trial = recipe.trial(recipe.instance(drawn.value, random.getrandbits(32)))
            if any(fnmatchcase(spec.name, pattern) for pattern in _ADDING):
                trial = replace(trial, data_sets=[*arranged(trial), *trial.data_sets])
            yield place, trial


def is_alarm(check: Check) -> bool:
    """A refusal that no gap lists is lost coverage, and says nothing about the oracle."""
    return check.failed and check.verdict not in GAPS


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checks", type=int, default=100_000)
    parser.add_argument("--tables", nargs="+", default=list(DATA_SETS))
    parser.add_argument("--ops", nargs="+", default=["*"], help="names or globs")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--whisper", type=Path, help="its encoder, as an ONNX file")
    arguments = parser.parse_args()
    every = {**all_specs(), **further_specs()}
    specs = [s for op, s in every.items() if any(fnmatchcase(op, p) for p in arguments.ops)]
    counts: dict[str, Counter[str]] = {table: Counter() for table in arguments.tables}
    ran: dict[str, set[str]] = {table: set() for table in arguments.tables}
    matched: dict[str, set[str]] = {table: set() for table in arguments.tables}
    total, started = 0, time.monotonic()
    with Engine(load_config()) as engine, engine.repeating(False):
        streams = {
            (table, spec.name): trials(engine, spec, table, arguments.seed)
            for table in arguments.tables
            for spec in specs
            if table == "host" or not spec.domain  # TVM has no other domain
        }
        while total < arguments.checks:
            before = total
            for (table, op), stream in streams.items():
                # Each round gives every table about as many checks.
                programs = max(DATA_SETS.values()) // DATA_SETS.get(table, 9)
                for place, trial in itertools.islice(stream, programs):
                    (checks,) = engine.checks_of_each([trial], place)
                    for check in checks:
                        counts[table]["false alarm" if is_alarm(check) else check.verdict] += 1
                        total += check.verdict is Verdict.MATCH or is_alarm(check)
                        if check.outputs is not None:
                            ran[table].add(op)
                        if check.verdict is Verdict.MATCH:
                            matched[table].add(op)
                        if is_alarm(check):
                            print(describe(check, str(engine.pool.info(place))), "\n", flush=True)
            seen = ", ".join(f"{len(ops)} operators on {table}" for table, ops in matched.items())
            print(
                f"{total:,} checks of {seen} after {time.monotonic() - started:.0f} s", flush=True
            )
            if total == before:
                sys.exit("Nothing was compared.")
    for table, count in counts.items():
        print(f"{table}: {', '.join(f'{n:,} {verdict}' for verdict, n in count.most_common())}")
        print(f"  {len(matched[table])} of {len(specs)} operators matched")
        if unmatched := sorted(ran[table] - matched[table]):
            print(f"  ran, and never matched: {', '.join(unmatched)}")
    alarms = sum(count["false alarm"] for count in counts.values())
    if arguments.whisper:
        alarms += sum(whisper_fails(arguments.whisper, table) for table in arguments.tables)
    print(f"{total:,} checks, {alarms} false alarms")
    return bool(alarms)


if __name__ == "__main__":
    sys.exit(main())
