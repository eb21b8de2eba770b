"""Weighted low-rank approximation of the system dynamics matrix, with structure penalties."""

from collections import defaultdict

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_array

from psr_gym.learning.spectral.matrix import SystemMatrix

Factors = tuple[np.ndarray, np.ndarray]
"""(histories, rank) and (columns, rank): the paper's Q, and its R transposed."""

_MISSING_WEIGHT = 0.1
_RESCALE_EVERY = 20


class Objective:
    """Eq. 5 of Grinberg et al.: |P - Q R|²_W + λ1 (equal entries differ) + λ2 (sums fail).

    W is the sample counts, λ1 is `equality_penalty` and λ2 is `sum_penalty`. A missing entry keeps
    a small weight, or the factors of rare tests would grow without bound. That weight follows the
    root of the counts around it, so it still vanishes beside the others as data grows.
    """

    def __init__(self, matrix: SystemMatrix, equality_penalty: float, sum_penalty: float) -> None:
        self.entries, visits = matrix.entries.toarray(), matrix.visits[: matrix.n_histories, None]
        missing_weights = _MISSING_WEIGHT * np.sqrt(
            np.minimum(visits, matrix.samples.max(axis=0)).clip(1)
        )
        self.weights = np.where(matrix.samples > 0, matrix.samples, missing_weights)
        self.equality_penalty, self.twins = equality_penalty, _twins(matrix)
        sums = _sums(matrix)
        self.sums = sum_penalty * (sums.T @ sums)

    def __call__(self, left: np.ndarray, right: np.ndarray) -> tuple[float, Factors]:
        """The value, and its gradient with respect to each factor."""
        errors = left @ right.T
        first, second = self.twins
        gaps = errors.take(first) - errors.take(second)
        errors -= self.entries
        pulls, excess = self.weights * errors, self.sums @ right
        value = (
            np.vdot(pulls, errors) + self.equality_penalty * gaps @ gaps + np.vdot(right, excess)
        )
        np.add.at(pulls.reshape(-1), first, self.equality_penalty * gaps)
        np.add.at(pulls.reshape(-1), second, -self.equality_penalty * gaps)
        return float(value), (2 * (pulls @ right), 2 * (pulls.T @ left + excess))

    def curvatures(self, left: np.ndarray, right: np.ndarray) -> Factors:
        """About half the Hessian's diagonal."""
        twins = np.bincount(self.twins.ravel(), minlength=self.weights.size)
        weights = self.weights + self.equality_penalty * twins.reshape(self.weights.shape)
        return weights @ right**2, weights.T @ left**2 + self.sums.diagonal()[:, None]


def lbfgs(objective: Objective, factors: Factors, iterations: int) -> Factors:
    """L-BFGS on variables scaled by their curvature, which spans as many orders as the counts."""
    for done in range(0, iterations, _RESCALE_EVERY):
        factors = _scaled_run(objective, factors, min(_RESCALE_EVERY, iterations - done))
    return factors


def gradient_descent(
    objective: Objective, factors: Factors, iterations: int, step_size: float | None = None
) -> Factors:
    """The paper's Algorithm 1. A step that goes uphill is taken back, and the size halved."""
    if step_size is None:
        step_size = 0.5 / max(curvature.max() for curvature in objective.curvatures(*factors))
    value, gradients = objective(*factors)
    for _ in range(iterations):
        moved = (factors[0] - step_size * gradients[0], factors[1] - step_size * gradients[1])
        moved_value, moved_gradients = objective(*moved)
        if moved_value <= value:
            factors, value, gradients = moved, moved_value, moved_gradients
        else:
            step_size /= 2
    return factors


def _scaled_run(objective: Objective, factors: Factors, iterations: int) -> Factors:
    start, split = np.vstack(factors), len(factors[0])
    curvatures = np.vstack(objective.curvatures(*factors))
    scales = 1 / np.sqrt(curvatures + 1e-9 * curvatures.max() + 1e-300)

    def unpack(moves: np.ndarray) -> Factors:
        stacked = start + scales * moves.reshape(start.shape)
        return stacked[:split], stacked[split:]

    def evaluate(moves: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradients = objective(*unpack(moves))
        return value, (np.vstack(gradients) * scales).ravel()

    options = {"maxiter": iterations, "maxcor": 5}
    found = minimize(evaluate, np.zeros(start.size), jac=True, method="L-BFGS-B", options=options)
    return unpack(found.x)


def _twins(matrix: SystemMatrix) -> np.ndarray:
    """(2, pairs): the flat indices of entries whose history and test spell the same string."""
    histories, tests = matrix.basis.histories, matrix.basis.tests
    columns = {tests.spellings[number]: column for column, number in enumerate(matrix.columns)}
    splits = defaultdict(list)
    for test, column in columns.items():
        for cut in range(1, len(test) + 1):
            if test[cut:] in columns:
                splits[test[:cut]].append((column, columns[test[cut:]]))
    by_head = {head: np.array(pairs) for head, pairs in splits.items()}
    twins = [np.zeros((0, 2), np.int64)]
    for row, history in enumerate(histories.spellings):
        for cut in range(len(history)):
            if history[cut:] in by_head:
                rows = np.array([histories.numbers[history[:cut]], row])
                twins.append(rows * len(columns) + by_head[history[cut:]])
    return np.concatenate(twins).T.copy()


def _sums(matrix: SystemMatrix) -> csr_array:
    """A row for each trial: the columns of its outcomes, less that of the test before it.

    A trial is left out if the data show an outcome of it that is not a column.
    """
    tests, columns = matrix.basis.tests, matrix.columns
    trial_of, n_trials = tests.trials[1][columns], len(tests.trials[0])
    seen = np.bincount(trial_of, matrix.successes.sum(axis=0)[columns], n_trials)
    before = np.full(n_trials, -1)
    before[trial_of[1:]] = tests.parents[columns[1:]]
    covered = np.isclose(seen, matrix.trials.sum(axis=0), rtol=1e-12, atol=0) & (seen > 0)
    kept = np.flatnonzero(covered & np.isin(before, columns))
    shape = (n_trials, len(columns))
    outcomes = csr_array((np.ones(len(columns)), (trial_of, np.arange(len(columns)))), shape)
    wholes = csr_array((np.ones(len(kept)), (kept, columns.searchsorted(before[kept]))), shape)
    return (outcomes - wholes)[kept]
