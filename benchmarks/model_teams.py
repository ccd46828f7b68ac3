"""What `autoscan check` answers on real exports. docs/models.md has the figures.

It needs torch, transformers, onnxscript, scikit-learn and skl2onnx beside autoscan, and fetches
the models from Hugging Face. Exports that FOLDER holds already are used again.

    python benchmarks/model_teams.py FOLDER coverage|estimators|faults|damage [NAME...]
    python benchmarks/model_teams.py FOLDER sizes NAME...
"""

import argparse
import contextlib
import os
import resource
import sys
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}

import numpy as np
import onnx

from autoscan.cli import main as autoscan
from autoscan.records import Record, load_run

NETWORKS = ("distilgpt2", "whisper_encoder", "whisper_decoder", "t5", "dinov2")
DOWNLOADED = {
    "kokoro": "onnx-community/Kokoro-82M-v1.0-ONNX",
    "minilm": "Xenova/all-MiniLM-L6-v2",
}
EXPORTERS = ("traced", "dynamo")  # PyTorch's older one, and torch.export


class Outcome(NamedTuple):
    status: int
    record: Record
    seconds: float  # of CPU time

    @property
    def is_covered(self) -> bool:
        nodes = self.record.nodes
        return not self.status and bool(nodes and nodes.compared >= 0.99 * nodes.total)


def cpu_seconds() -> float:
    own, children = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return own.ru_utime + own.ru_stime + children.ru_utime + children.ru_stime


def check(path: Path, *options: str) -> Outcome:
    """What it prints goes into a file beside the model."""
    out, started = path.parent / "out", cpu_seconds()
    with (
        path.with_suffix(".log").open("w") as log,
        contextlib.redirect_stdout(log),
        contextlib.redirect_stderr(log),
    ):
        status = autoscan(["check", str(path), "--place=host", f"--out={out}", *options])
    (record,) = load_run(out).records
    nodes, snr = record.nodes, record.output_snr_db
    outcome = Outcome(status, record, cpu_seconds() - started)
    print(
        f"{path.stem:36} status {status}, {nodes and f'{nodes.compared} of {nodes.total}'} nodes, "
        f"{record.checks}, {snr} dB, {outcome.seconds:.0f} s",
        flush=True,
    )
    return outcome


def exported(folder: Path, name: str) -> Path:
    """NAME is a download's, or that of a source or a fault with its exporter: `t5.dynamo`."""
    if not (path := folder / f"{name}.onnx").exists():
        if name in DOWNLOADED:
            from huggingface_hub import hf_hub_download

            path.symlink_to(hf_hub_download(DOWNLOADED[name], "onnx/model.onnx"))
        else:
            import torch_models

            source, exporter = name.split(".")
            torch_models.export(source, path, dynamo=exporter == "dynamo")
    return path


def coverage(folder: Path, names: list[str]) -> bool:
    """PyTorch's exports are also held to their sources, which only adds a way to fail."""
    names = names or [*(f"{name}.{way}" for name in NETWORKS for way in EXPORTERS), "kokoro"]
    outcomes = []
    for name in names:
        source = [f"--against=torch_models:{name.partition('.')[0]}"] * (name not in DOWNLOADED)
        outcomes.append(check(exported(folder, name), *source))
    return all(outcome.is_covered for outcome in outcomes)


def faults(folder: Path, names: list[str]) -> bool:
    """The right exports of the same sources must pass."""
    from torch_models import FAULTS

    sources = {name: FAULTS[name][0] for name in names or FAULTS}
    right = [
        check(exported(folder, f"{name}.traced"), f"--against=torch_models:{name}").status == 0
        for name in dict.fromkeys(sources.values())
    ]
    caught = 0
    for name, source in sources.items():
        outcome = check(exported(folder, f"{name}.traced"), f"--against=torch_models:{source}")
        print(f"    {outcome.record.reason.partition(chr(10))[0][:200]}")
        caught += outcome.status == 1 and not outcome.record.failures  # no backend is to blame
    print(
        f"{sum(right)} of {len(right)} right exports pass; {caught} of {len(sources)} faults fail."
    )
    return all(right) and caught == len(sources)


def fitted_estimators() -> Iterator[tuple[str, Any]]:
    from sklearn import (
        cluster,
        datasets,
        decomposition,
        ensemble,
        linear_model,
        naive_bayes,
        neighbors,
        neural_network,
        pipeline,
        preprocessing,
        svm,
        tree,
    )

    x, labels = datasets.make_classification(300, 8, n_informative=5, n_classes=3, random_state=0)
    x, numbers = x.astype(np.float32), x[:, 0] * x[:, 1] + labels
    scaled = preprocessing.StandardScaler(), decomposition.PCA(4), linear_model.LogisticRegression()
    rows = {
        "pipeline": (pipeline.make_pipeline(*scaled), labels),
        "binary_logistic": (linear_model.LogisticRegression(), labels > 0),
        "svc": (svm.SVC(probability=True, random_state=0), labels),
        "tree_of_strings": (
            tree.DecisionTreeClassifier(random_state=0),
            np.array([*"abc"])[labels],
        ),
        "random_forest": (ensemble.RandomForestClassifier(20, random_state=0), labels),
        "gradient_boosting": (ensemble.GradientBoostingRegressor(random_state=0), numbers),
        "naive_bayes": (naive_bayes.GaussianNB(), labels),
        "neighbours": (neighbors.KNeighborsClassifier(), labels),
        "perceptron": (neural_network.MLPClassifier((16,), random_state=0), labels),
        "k_means": (cluster.KMeans(3, random_state=0), None),
    }
    for name, (estimator, y) in rows.items():
        yield name, estimator.fit(x, y)


def estimators(folder: Path, names: list[str]) -> bool:
    """With skl2onnx's defaults, so a classifier ends in a ZipMap."""
    from skl2onnx import to_onnx

    outcomes = []
    for name, estimator in fitted_estimators():
        if not names or name in names:
            onnx.save(to_onnx(estimator, np.zeros((1, 8), np.float32)), folder / f"{name}.onnx")
            outcomes.append(check(folder / f"{name}.onnx"))
    return all(outcome.is_covered for outcome in outcomes)


DAMAGES: dict[str, Callable[[np.ndarray, np.random.Generator], np.ndarray]] = {
    "zeroed": lambda w, _: np.zeros_like(w),
    "scale halved": lambda w, _: w // 2,
    "clipped": lambda w, _: np.clip(w, -int(w.std()), int(w.std())),
    "3 bits": lambda w, _: np.clip(np.rint(w / 32) * 32, -127, 127),
    "an eighth lost": lambda w, random: w * (random.random(w.shape[1]) > 1 / 8),
}


def damage(folder: Path, names: list[str]) -> bool:
    """Ten copies of a dynamically quantised model, each with one layer damaged at random."""
    from onnxruntime.quantization import QuantType, quantize_dynamic

    original = exported(folder, next(iter(names), "minilm"))
    if not (whole := original.with_suffix(".int8.onnx")).exists():
        quantize_dynamic(onnx.load(original), whole, ["MatMul"], weight_type=QuantType.QInt8)
    layers = {n.input[1]: n.name for n in onnx.load(original).graph.node if n.op_type == "MatMul"}
    random, named = np.random.default_rng(0), 0
    check(whole, f"--against={original}", "--fix-shapes", "--allow-known")
    for kind in [*DAMAGES] * 2:
        model = onnx.load(whole)
        weights = [
            w for w in model.graph.initializer if w.name.removesuffix("_quantized") in layers
        ]
        weight = weights[random.integers(len(weights))]
        damaged = DAMAGES[kind](onnx.numpy_helper.to_array(weight), random).astype(np.int8)
        weight.CopyFrom(onnx.numpy_helper.from_array(damaged, weight.name))
        onnx.save(model, path := folder / "damaged.onnx")
        first, second, *_ = check(path, f"--against={original}", "--fix-shapes").record.added_errors
        layer = layers[weight.name.removesuffix("_quantized")]
        named += first.name == layer
        print(f"    {kind} {layer}: {first.name} at {first.snr_db} dB, the next at {second.snr_db}")
    print(f"The damaged layer is named first in {named} of {2 * len(DAMAGES)} copies.")
    return named >= 9


def sizes(folder: Path, names: list[str]) -> bool:
    """The check at its three sizes, against the same at the first of them alone."""
    ratios = []
    for name in names or ["minilm", "dinov2.dynamo"]:
        several = check(path := exported(folder, name))
        first = next(iter(several.record.data_sets)).replace(" ", "")
        ratios.append(several.seconds / check(path, f"--shape={first}").seconds)
        print(f"    The extra sizes make it take {ratios[-1]:.2f} times as long.")
    return max(ratios) <= 2


def main() -> int:
    parts = {part.__name__: part for part in (coverage, estimators, faults, damage, sizes)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("part", choices=parts)
    parser.add_argument("names", nargs="*")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")  # the exporters give hundreds
    return not parts[arguments.part](arguments.folder, arguments.names)


if __name__ == "__main__":
    sys.exit(main())
