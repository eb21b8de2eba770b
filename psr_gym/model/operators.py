"""The operators of a PSR, dense or factored, in one form."""

from typing import NamedTuple, Self

import numpy as np

from psr_gym import checks


class Operators(NamedTuple):
    """One rank x rank matrix for each action a and outcome o, which multiplies a row state.

    It is zero outside the columns `first[o]:stop[o]`. There it is `matrices[table[a, o]]`, with
    its columns scaled by `weights[a, offsets[o]:]`. Dense operators have a matrix per pair and
    weights of one. Factored ones have a transition matrix per action, and emissions as weights.
    """

    matrices: np.ndarray
    table: np.ndarray
    first: np.ndarray
    stop: np.ndarray
    weights: np.ndarray
    offsets: np.ndarray

    @classmethod
    def dense(cls, matrices: np.ndarray, table: np.ndarray | None = None) -> Self:
        """From (actions, outcomes, rank, rank), or from a stack and a table that points into it."""
        rank = matrices.shape[-1]
        if table is None:
            table = np.arange(matrices.shape[0] * matrices.shape[1]).reshape(matrices.shape[:2])
        zeros = np.zeros(table.shape[1], np.int64)
        weights = np.ones((len(table), rank))
        return cls(matrices.reshape(-1, rank, rank), table, zeros, zeros + rank, weights, zeros)

    @classmethod
    def factored(
        cls, transitions: np.ndarray, emissions: np.ndarray, first: np.ndarray, stop: np.ndarray
    ) -> Self:
        """From (actions, rank, rank) transitions and the emissions of each outcome's block of
        states, end to end in a row per action."""
        table = np.repeat(np.arange(len(transitions))[:, None], len(first), axis=1)
        return cls(
            transitions, table, first, stop, emissions, np.cumsum(stop - first) - stop + first
        )

    @property
    def rank(self) -> int:
        return self.matrices.shape[-1]

    def checked(self, n_actions: int, n_outcomes: int) -> Self:
        """With the types that the kernels are compiled for, and every index in range."""
        types = (float, np.int64, np.int64, np.int64, float, np.int64)
        matrices, table, first, stop, weights, offsets = arrays = [
            np.require(array, kind, "CW") for array, kind in zip(self, types, strict=True)
        ]
        if not (
            matrices.shape[1:] == (self.rank, self.rank)
            and table.shape == (n_actions, n_outcomes)
            and first.shape == stop.shape == offsets.shape == (n_outcomes,)
            and weights.shape[:-1] == (n_actions,)
            and ((table >= 0) & (table < len(matrices))).all()
            and ((first >= 0) & (first <= stop) & (stop <= self.rank)).all()
            and ((offsets >= 0) & (offsets <= weights.shape[1] - stop + first)).all()
            and np.isfinite(matrices).all()
            and np.isfinite(weights).all()
        ):
            raise ValueError("the operators are not finite, or do not fit the model's symbols")
        return self._make(arrays)

    def block(self, action: int, outcome: int) -> tuple[slice, np.ndarray]:
        """The columns of an operator that can be nonzero, and their values."""
        columns = slice(self.first[outcome], self.stop[outcome])
        weights = self.weights[action, self.offsets[outcome] :][: columns.stop - columns.start]
        return columns, self.matrices[self.table[action, outcome], :, columns] * weights

    def to_dense(self) -> np.ndarray:
        """(actions, outcomes, rank, rank)."""
        shape = (*self.table.shape, self.rank, self.rank)
        checks.allocation("the dense operators", *shape)
        dense = np.zeros(shape)
        for action, outcome in np.ndindex(self.table.shape):
            columns, values = self.block(action, outcome)
            dense[action, outcome, :, columns] = values
        return dense

    def times(self, vector: np.ndarray) -> np.ndarray:
        """(actions, rank, outcomes): every operator times a column vector."""
        shape = (len(self.table), self.rank, self.table.shape[1])
        checks.allocation("the model's table of predictions", *shape)
        products = np.empty(shape)
        for action, outcome in np.ndindex(self.table.shape):
            columns, values = self.block(action, outcome)
            products[action, :, outcome] = values @ vector[columns]
        return products
