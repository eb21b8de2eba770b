"""The operators of a PSR, dense or factored, in one form."""

from typing import NamedTuple, Self

import numpy as np

from psr_gym import checks
from psr_gym.jit import kernel

_BLAS_SPEEDUP = 10
_SMALL_TABLE = 1 << 22
_NEGLIGIBLE = 1e-15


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
        states, end to end in a row per action. A single matrix of transitions serves all."""
        table = np.repeat(np.arange(len(emissions))[:, None] % len(transitions), len(first), axis=1)
        return cls(
            transitions, table, first, stop, emissions, np.cumsum(stop - first) - stop + first
        )

    @property
    def rank(self) -> int:
        return self.matrices.shape[-1]

    @property
    def sparse(self) -> bool:
        """Whether the table of `times` is large, and blocks so narrow that `products` is faster."""
        large = self.table.size * self.rank > _SMALL_TABLE
        return large and bool(_BLAS_SPEEDUP * (self.stop - self.first).mean() ** 2 < self.rank)

    def checked(self, n_actions: int, n_outcomes: int) -> Self:
        """Read-only, with the types that the kernels are compiled for, and indices in range."""
        rank = checks.whole_number("the rank", self.rank)
        matrices = checks.frozen("the operators", self.matrices, float, None, rank, rank)
        table = checks.frozen("the operators' table", self.table, np.int64, n_actions, n_outcomes)
        weights = checks.frozen("the operators' weights", self.weights, float, n_actions, None)
        first, stop, offsets = (
            checks.frozen("the operators' blocks", array, np.int64, n_outcomes)
            for array in (self.first, self.stop, self.offsets)
        )
        if not (
            ((table >= 0) & (table < len(matrices))).all()
            and ((first >= 0) & (first <= stop) & (stop <= rank)).all()
            and ((offsets >= 0) & (offsets <= weights.shape[1] - stop + first)).all()
        ):
            raise ValueError("the operators do not fit the model's symbols")
        return type(self)(matrices, table, first, stop, weights, offsets)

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
        products, corners = np.empty(shape), np.eye(self.rank)
        for action in range(len(products)):
            products[action] = self.products(corners, np.full(self.rank, action), vector)
        return products

    def products(self, states: np.ndarray, actions: np.ndarray, vector: np.ndarray) -> np.ndarray:
        """(states, outcomes): each state times its action's operators, times a column vector.

        Its cost follows the states' nonzero entries, which are few where outcomes have blocks.
        """
        vector = checks.frozen("the vector", vector, float, self.rank)
        return _products(self, np.array(states, float, order="C"), actions.astype(int), vector)


@kernel
def _products(
    operators: Operators, states: np.ndarray, actions: np.ndarray, vector: np.ndarray
) -> np.ndarray:
    matrices, table, first, stop, weights, offsets = operators
    products = np.zeros((len(states), table.shape[1]))
    for row, action in enumerate(actions):
        for source in range(states.shape[1]):
            for outcome in range(table.shape[1] if abs(states[row, source]) > _NEGLIGIBLE else 0):
                matrix, start = table[action, outcome], np.uint64(first[outcome])
                offset, total = np.uint64(offsets[outcome]), 0.0
                for column in range(np.uint64(stop[outcome]) - start):
                    scale = weights[action, offset + column] * vector[start + column]
                    total += matrices[matrix, source, start + column] * scale
                products[row, outcome] += states[row, source] * total
    return products
