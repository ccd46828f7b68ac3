"""The tree ensembles of ai.onnx.ml: which leaves each row reaches, and what they vote."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from autoscan.oracle.errors import ReferenceFailure
from autoscan.oracle.precision import real
from autoscan.values import Array

_MODES = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER")
_TESTS = (np.less_equal, np.less, np.greater_equal, np.greater, np.equal, np.not_equal)
_MEMBER, _LEAF = 6, 7


@dataclass(frozen=True)
class Forest:
    """Interior nodes and leaves are numbered together. A leaf has any number of votes."""

    roots: Array
    modes: Array
    features: Array
    splits: Array
    if_true: Array
    if_false: Array
    nan_is_true: Array
    members: dict[int, Array]
    voters: Array
    targets: Array
    weights: Array

    def votes(self, x: Array, radius: Array) -> tuple[Array, Array, Array, Array]:
        """The row, target and weight of each vote, and the rows that an error may send astray."""
        at = np.tile(self.roots, len(x))
        rows = np.arange(len(x)).repeat(len(self.roots))
        unsure = np.zeros(len(x), bool)
        for _ in range(len(self.modes) + 1):
            moving = np.flatnonzero(self.modes[at] != _LEAF)
            if not moving.size:
                break
            node, row = at[moving], rows[moving]
            value, error = (array[row, self.features[node]] for array in (x, radius))
            holds = np.zeros(node.shape, bool)
            for mode, test in enumerate(_TESTS):
                holds |= (self.modes[node] == mode) & test(value, self.splits[node])
            is_set = self.modes[node] == _MEMBER
            for owner in np.unique(node[is_set]):
                holds |= (node == owner) & np.isin(value, self.members[owner])
            is_near = is_set | ~(np.abs(value - self.splits[node]) > error)
            unsure[row[(error > 0) & is_near]] = True
            holds = np.where(np.isnan(value), self.nan_is_true[node], holds)
            at[moving] = np.where(holds, self.if_true[node], self.if_false[node])
        else:
            raise ReferenceFailure("a tree has a cycle")
        order = np.argsort(self.voters, kind="stable")
        first, last = (np.searchsorted(self.voters[order], at, s) for s in ("left", "right"))
        counts = last - first
        cast = order[np.arange(counts.sum()) + (last - counts.cumsum()).repeat(counts)]
        return rows.repeat(counts), self.targets[cast], self.weights[cast], unsure


def numbers(attributes: dict[str, Any], name: str) -> Array:
    return real(attributes.get(f"{name}_as_tensor", attributes.get(name, []))).reshape(-1)


def _whole(attributes: dict[str, Any], name: str, count: int = 0) -> Array:
    return np.asarray(attributes.get(name, [0] * count), np.int64)


def forest_of_ensemble(attributes: dict[str, Any]) -> Forest:
    modes, weights = _whole(attributes, "nodes_modes"), numbers(attributes, "leaf_weights")
    count = len(modes)

    def padded(array: Array, fill: int = 0) -> Array:
        return np.concatenate([array, np.full(len(weights), fill, array.dtype)])

    def branch(side: str) -> Array:
        is_leaf = _whole(attributes, f"nodes_{side}leafs") != 0
        return padded(_whole(attributes, f"nodes_{side}nodeids") + count * is_leaf)

    listed = numbers(attributes, "membership_values")
    sets = np.split(listed, np.flatnonzero(np.isnan(listed)) + 1)
    return Forest(
        _whole(attributes, "tree_roots"),
        padded(modes, _LEAF),
        padded(_whole(attributes, "nodes_featureids")),
        padded(numbers(attributes, "nodes_splits")),
        branch("true"),
        branch("false"),
        padded(_whole(attributes, "nodes_missing_value_tracks_true", count)) != 0,
        dict(zip(np.flatnonzero(modes == _MEMBER).tolist(), sets, strict=False)),
        count + np.arange(len(weights)),
        _whole(attributes, "leaf_targetids"),
        weights,
    )


def forest_of_lists(attributes: dict[str, Any], prefix: str) -> Forest:
    """Of TreeEnsembleRegressor, whose prefix is "target", or TreeEnsembleClassifier ("class")."""
    trees = attributes.get("nodes_treeids", [])
    pairs = zip(trees, attributes.get("nodes_nodeids", []), strict=True)
    positions = {pair: position for position, pair in enumerate(pairs)}
    codes = {f"BRANCH_{name}": code for code, name in enumerate(_MODES[:_MEMBER])} | {"LEAF": _LEAF}
    modes = np.array([codes.get(mode, -1) for mode in attributes.get("nodes_modes", [])], np.int64)

    def find(of_trees: Any, name: str) -> Array:
        ids = zip(of_trees, attributes.get(name, []), strict=True)
        return np.array([positions.get(pair, -1) for pair in ids], np.int64)

    if_true, if_false = find(trees, "nodes_truenodeids"), find(trees, "nodes_falsenodeids")
    children = np.concatenate([if_true[modes != _LEAF], if_false[modes != _LEAF]])
    if (modes < 0).any() or (children < 0).any():
        raise ReferenceFailure("a node of a tree has an unknown mode, or a child that is missing")
    # A tree has one root. Other nodes without a parent, as pruning leaves them, are never reached.
    orphans = np.setdiff1d(np.arange(len(modes)), children)
    return Forest(
        orphans[np.unique(np.array(trees, np.int64)[orphans], return_index=True)[1]],
        modes,
        _whole(attributes, "nodes_featureids"),
        numbers(attributes, "nodes_values"),
        if_true,
        if_false,
        _whole(attributes, "nodes_missing_value_tracks_true", len(modes)) != 0,
        {},
        find(attributes.get(f"{prefix}_treeids", []), f"{prefix}_nodeids"),
        _whole(attributes, f"{prefix}_ids"),
        numbers(attributes, f"{prefix}_weights"),
    )
