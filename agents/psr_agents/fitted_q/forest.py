"""Fitted decision trees as flat arrays, which compiled code walks in microseconds."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from psr_gym import checks
from psr_gym.jit import kernel
from psr_gym.storage import Record, Storable

LEAF = -1  # scikit-learn's mark for a node with no children


class Forest(Storable):
    """Groups of equally many trees. A group predicts the mean of its trees' leaves.

    Attributes:
        width: The number of features.
        roots: (groups, trees), each tree's first node.
        nodes: (nodes, 3), the left child, the right child and the feature. Children come after
            their parent; a leaf's left child is `LEAF`.
        thresholds: (nodes,), the largest float32 feature value that goes left.
        values: (nodes, outputs).
    """

    def __init__(
        self,
        width: int,
        roots: np.ndarray,
        nodes: np.ndarray,
        thresholds: np.ndarray,
        values: np.ndarray,
    ) -> None:
        self.width = checks.whole_number("width", width)
        self.roots = np.ascontiguousarray(roots, np.int32)
        self.nodes = np.ascontiguousarray(nodes, np.int32)
        self.thresholds = np.ascontiguousarray(thresholds, float)
        self.values = np.ascontiguousarray(values, float)
        if not (self._shapes_agree() and self._walks_end() and np.isfinite(self.values).all()):
            raise ValueError("the trees are damaged")

    def _shapes_agree(self) -> bool:
        count = self.thresholds.size
        shapes = self.nodes.shape, self.thresholds.shape, self.values.shape[:-1]
        return shapes == ((count, 3), (count,), (count,)) and self.roots.ndim == 2

    def _walks_end(self) -> bool:
        count = len(self.nodes)
        inner = np.flatnonzero(self.nodes[:, 0] != LEAF)
        children, features = self.nodes[inner, :2], self.nodes[inner, 2]
        return bool(
            self.roots.size
            and ((self.roots >= 0) & (self.roots < count)).all()
            and ((children > inner[:, None]) & (children < count)).all()
            and ((features >= 0) & (features < self.width)).all()
        )

    @classmethod
    def from_trees(cls, groups: Sequence[Sequence[Any]], values: np.ndarray) -> Self:
        """From the `tree_` of scikit-learn's estimators, and their nodes' values end to end."""
        trees = [tree for group in groups for tree in group]
        sizes = np.array([tree.node_count for tree in trees])
        roots = np.cumsum(sizes) - sizes
        nodes = []
        for tree, root in zip(trees, roots, strict=True):
            children = np.column_stack([tree.children_left, tree.children_right])
            children[children != LEAF] += root
            nodes.append(np.column_stack([children, tree.feature]).astype(np.int32))
        thresholds = np.concatenate([tree.threshold for tree in trees])
        roots = roots.reshape(len(groups), -1)
        return cls(trees[0].n_features, roots, np.vstack(nodes), thresholds, values)

    @property
    def n_predictions(self) -> int:
        return len(self.roots) * self.values.shape[1]

    def predict(self, rows: np.ndarray) -> np.ndarray:
        """For each row, the outputs of every group, end to end."""
        rows = np.ascontiguousarray(rows, np.float32)
        if rows.shape[1:] != (self.width,):
            raise ValueError(f"the trees need rows of {self.width} numbers, not {rows.shape[1:]}")
        return _predict(self.roots, self.nodes, self.thresholds, self.values, rows)

    def to_record(self) -> Record:
        return vars(self)


@kernel
def _predict(
    roots: np.ndarray,
    nodes: np.ndarray,
    thresholds: np.ndarray,
    values: np.ndarray,
    rows: np.ndarray,
) -> np.ndarray:
    (n_groups, n_trees), n_outputs = roots.shape, values.shape[1]
    sums = np.zeros((len(rows), n_groups * n_outputs))
    for group in range(n_groups):
        for root in roots[group]:
            for row in range(len(rows)):
                node = root
                while nodes[node, 0] != LEAF:
                    node = nodes[node, int(rows[row, nodes[node, 2]] > thresholds[node])]
                for output in range(n_outputs):
                    sums[row, group * n_outputs + output] += values[node, output]
    return sums / n_trees
