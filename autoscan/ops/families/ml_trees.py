"""ai.onnx.ml: the tree ensembles."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from autoscan.ops import NodeBuilder, spec
from autoscan.ops.families.ml_predictors import (
    TRANSFORMS,
    numbers_for,
    samples,
    set_labels,
    weights,
)
from autoscan.ops.registry import OWN_SIZES

_MODES = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")
_MEMBER = len(_MODES)
_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
# The data has ties with these.
_SPLITS = (0.0, 1.0, -1.0, 0.5, -0.5, 2.0, 1.5, -2.0, 3.0)
_MANY_TREES = 81  # from here on, ONNX Runtime shares the trees among its threads


@dataclass
class _Node:
    tree: int
    number: int  # within its tree
    mode: int | None = None  # None for a leaf
    children: list["_Node"] = field(default_factory=list)  # if true, and if false


class _Forest:
    """The structure is drawn, and numpy fills in the rest. A parent precedes its children."""

    def __init__(self, node: NodeBuilder, modes: int, least_depth: int = 0) -> None:
        draw = node.draw
        self.rng, self.features = numbers_for(node), samples(node).shape[1]
        self.trees = _MANY_TREES if draw.chance(0.08) else draw.integer(1, 4)
        node.note("many trees", self.trees == _MANY_TREES)
        self._modes = range(modes) if draw.chance(0.4) else [draw.integer(0, modes - 1)]
        node.note("several modes", len(self._modes) > 1)
        depth = draw.integer(1, 1 if self.trees == _MANY_TREES else 3)
        self.nodes: list[_Node] = []
        for tree in range(self.trees):
            self._first = len(self.nodes)
            self._grow(tree, depth, may_stop=not least_depth)
        self.branches = [each for each in self.nodes if each.children]
        self.leaves = [each for each in self.nodes if not each.children]
        for mode in {each.mode for each in self.branches if each.mode is not None}:
            node.note(f"BRANCH_{(*_MODES, 'MEMBER')[mode]}")

    def _grow(self, tree: int, depth: int, *, may_stop: bool = True) -> _Node:
        self.nodes.append(node := _Node(tree, len(self.nodes) - self._first))
        if depth and not (may_stop and self.rng.random() < (0.25 if node.number else 0.1)):
            node.mode = int(self.rng.choice(self._modes))
            node.children = [self._grow(tree, depth - 1) for _ in range(2)]
            if self.rng.random() < 0.5:
                node.children.reverse()
        return node

    def set_tests(self, node: NodeBuilder, nodes: list[_Node]) -> list[float]:
        """Sets what both encodings have in common, and returns the splits."""
        count = len(nodes)
        node.set("nodes_featureids", self.rng.integers(self.features, size=count).tolist())
        if node.draw.chance():
            node.set("nodes_missing_value_tracks_true", self.rng.integers(2, size=count).tolist())
        return list(self.rng.choice(_SPLITS, count).tolist())


@spec(
    "ai.onnx.ml.TreeEnsemble",
    stays_small=OWN_SIZES,
    omits={"n_targets left out": "ONNX's shape inference needs it."},
)
def tree_ensemble(node: NodeBuilder) -> None:
    draw, forest = node.draw, _Forest(node, len(_MODES) + 1, least_depth=1)
    rng, branches, leaves = forest.rng, forest.branches, forest.leaves
    transform = TRANSFORMS[node.maybe("post_transform", range(len(TRANSFORMS)), 0)]
    aggregate = _AGGREGATES[node.maybe("aggregate_function", range(len(_AGGREGATES)), 1)]
    node.note(f"{transform} of the scores", transform != "NONE")
    node.note(f"{aggregate} of the trees")
    targets = node.set("n_targets", draw.one_of((1, 1, 2, 3)))
    position = {id(each): index for side in (branches, leaves) for index, each in enumerate(side)}
    node.set("tree_roots", [position[id(each)] for each in branches if not each.number])
    node.set("nodes_modes", np.array([each.mode for each in branches], np.uint8))
    node.set("nodes_splits", np.array(forest.set_tests(node, branches), node.dtype))
    for index, side in enumerate(("true", "false")):
        children = [each.children[index] for each in branches]
        node.set(f"nodes_{side}nodeids", [position[id(each)] for each in children])
        node.set(f"nodes_{side}leafs", [int(not each.children) for each in children])
    if count := sum(each.mode == _MEMBER for each in branches):
        pool = (1, 2, 3, 0, 5, 33) if draw.chance(0.6) else _SPLITS
        sets = [[*rng.choice(pool, rng.integers(1, 4), False), np.nan] for _ in range(count)]
        node.set("membership_values", np.concatenate(sets).astype(node.dtype))
    if draw.chance(0.15):
        node.set("nodes_hitrates", np.ones(len(branches), np.float32))
    node.set("leaf_targetids", rng.integers(targets, size=len(leaves)).tolist())
    terms = forest.trees if aggregate == "SUM" else 1
    node.set("leaf_weights", np.array(weights(rng, len(leaves), transform, terms), node.dtype))


def _lists(node: NodeBuilder, prefix: str, width: int) -> None:
    """The older encoding. A leaf votes for each of `width` scores, or for one of them."""
    draw, forest = node.draw, _Forest(node, len(_MODES))
    rng, nodes = forest.rng, forest.nodes
    as_tensors = node.has("nodes_values_as_tensor") and node.dtype == np.float64 and draw.chance()

    def set_numbers(name: str, values: list[float]) -> None:
        given: tuple[str, Any] = (f"{name}_as_tensor", np.array(values, np.float64))
        node.set(*(given if as_tensors else (name, values)))

    transform = node.maybe("post_transform", TRANSFORMS, "NONE")
    aggregate = node.maybe("aggregate_function", _AGGREGATES, "SUM")
    node.set("nodes_treeids", [each.tree for each in nodes])
    node.set("nodes_nodeids", [each.number for each in nodes])
    node.set(
        "nodes_modes", ["LEAF" if n.mode is None else f"BRANCH_{_MODES[n.mode]}" for n in nodes]
    )
    set_numbers("nodes_values", forest.set_tests(node, nodes))
    for index, side in enumerate(("true", "false")):
        numbers = [each.children[index].number if each.children else 0 for each in nodes]
        node.set(f"nodes_{side}nodeids", numbers)
    if draw.chance(0.15):
        set_numbers("nodes_hitrates", [1.0] * len(nodes))
    votes = [(leaf, target) for leaf in forest.leaves for target in range(width)]
    if width > 1 and forest.trees >= width and draw.chance(0.4):
        node.note("each tree votes for one score")  # as in gradient boosting
        votes = [(leaf, leaf.tree % width) for leaf in forest.leaves]
    node.set(f"{prefix}_treeids", [leaf.tree for leaf, _ in votes])
    node.set(f"{prefix}_nodeids", [leaf.number for leaf, _ in votes])
    node.set(f"{prefix}_ids", [target for _, target in votes])
    terms = 1 + (forest.trees if aggregate == "SUM" else 1)
    drawn = weights(rng, len(votes), transform, terms)
    set_numbers(f"{prefix}_weights", list(map(abs, drawn)) if draw.chance(0.3) else drawn)
    if draw.chance(0.4):
        set_numbers("base_values", weights(rng, width, transform, terms))


def _needed(prefix: str, *others: str) -> dict[str, str]:
    names = [f"nodes_{name}" for name in ("treeids", "nodeids", "featureids", "modes")]
    names += ["nodes_truenodeids", "nodes_falsenodeids", *others]
    names += [f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids")]
    return {f"{name} left out": "There is no tree without it." for name in names}


@spec(
    "ai.onnx.ml.TreeEnsembleRegressor", stays_small=OWN_SIZES, omits=_needed("target", "n_targets")
)
def tree_regressor(node: NodeBuilder) -> None:
    _lists(node, "target", node.set("n_targets", node.draw.one_of((1, 1, 2, 3))))


@spec("ai.onnx.ml.TreeEnsembleClassifier", stays_small=OWN_SIZES, omits=_needed("class"))
def tree_classifier(node: NodeBuilder) -> None:
    # Each class gets votes: the text does not say what one score for two classes means.
    classes = node.draw.integer(2, 4)
    _lists(node, "class", classes)
    set_labels(node, "classlabels_int64s", classes)
