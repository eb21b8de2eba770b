"""From the states of a matrix's rows to a PSR: the step that both spectral learners share."""

from dataclasses import replace

import numpy as np

from psr_gym import checks
from psr_gym.data.symbols.codec import Codec
from psr_gym.learning.spectral.matrix import SystemMatrix
from psr_gym.model.operators import Operators
from psr_gym.model.psr import PSR

_ROUNDING = 1e-6
_MARGIN = 0.1
_WELL_CONDITIONED = 1e-3


def realise(
    matrix: SystemMatrix,
    codec: Codec,
    directions: np.ndarray,
    states: np.ndarray,
    weights: np.ndarray,
    prior_weight: float = 0.0,
) -> PSR:
    """Solve (P V) M_ao = P_aoT V and (P V) m = p_H by weighted least squares.

    Args:
        directions: (columns, rank), the orthonormal V.
        states: (rows, rank), each row's predictions times V.
        weights: (actions, histories), the weight of each history in each action's equations.
        prior_weight: Samples' worth of belief that what follows an action ignores the history.
    """
    n_histories, rank = matrix.n_histories, directions.shape[1]
    before, after = states[:n_histories], states[n_histories:]
    arrivals, n_pairs = matrix.visits[n_histories:], codec.n_inputs * codec.n_outcomes
    n_steps = matrix.letters.searchsorted(n_pairs)
    pairs, firsts = np.unique(matrix.letters[:n_steps], return_index=True)
    checks.allocation("the model's operators", len(pairs) + 1, rank, rank)
    normalizer = _regression(before, weights.sum(axis=0)).sum(axis=1)

    # Pairs that never occurred share the last matrix, which stays zero.
    matrices, table = np.zeros((len(pairs) + 1, rank, rank)), np.full(n_pairs, len(pairs))
    table[pairs] = np.arange(len(pairs))
    targets, edges = after * matrix.step_probabilities[:, None], np.r_[firsts, n_steps]
    prior = prior_weight * (matrix.visits[:n_histories] > 0) / n_histories
    solved_for = None
    for action in np.unique(pairs // codec.n_outcomes):
        # The standard step weights all actions alike, so one solution serves them all.
        if solved_for is None or not np.array_equal(weights[action], solved_for):
            solved_for, total = weights[action], weights[action] + prior
            solver, trust = _regression(before, total), weights[action] / total.clip(1e-300)
            from_data, from_prior = (solver * trust).T.copy(), solver @ (1 - trust)
            shares = weights[action] / weights[action].sum()
        for number in np.flatnonzero(pairs // codec.n_outcomes == action):
            rows = slice(edges[number], edges[number + 1])
            parents, target = matrix.parents[rows], targets[rows]
            matrices[number] = from_data[parents].T @ target
            matrices[number] += from_prior[:, None] * (shares[parents] @ target)

    resting = np.average(before, axis=0, weights=matrix.visits[:n_histories] + 1e-300)
    opened, initial = slice(n_steps, None), resting
    if n_steps < len(after):
        initial = np.average(after[opened], axis=0, weights=arrivals[opened])
    openings = np.tile(initial, (len(codec.openings), 1))
    openings[matrix.letters[opened] - n_pairs] = after[opened]
    operators = Operators.dense(matrices, table.reshape(codec.n_inputs, -1))
    low, high = -_highest(matrix, -directions), _highest(matrix, directions)
    # A sure prediction lies on the edge, where sampling error alone would push it over.
    bounds = [low - _MARGIN * (high - low), high + _MARGIN * (high - low)]
    return PSR(codec, operators, normalizer, initial, openings, resting, np.array(bounds))


def realise_plainly(matrix: SystemMatrix, codec: Codec, directions: np.ndarray) -> PSR:
    """The standard operator step: least squares on the entries, however well each was sampled."""
    states = matrix.predictions[:, matrix.columns] @ directions
    weights = np.tile(matrix.history_probabilities**2, (codec.n_inputs, 1))
    return realise(matrix, codec, directions, states, weights)


def forgetful(model: PSR, rate: float) -> PSR:
    """The model that falls back to its resting state with probability `rate` before each step.

    An error in the state then fades, where a plain spectral model can carry it for ever.
    """
    if not rate:
        return model
    leak = (1 - rate) * np.eye(model.rank) + rate * np.outer(model.normalizer, model.resting_state)
    mixed = leak @ model.operators.matrices
    return replace(model, operators=model.operators._replace(matrices=mixed))


def _regression(states: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(rank, histories): the matrix that takes targets to their weighted least-squares fit."""
    weighted = states.T * weights
    gram = weighted @ states
    sizes = np.sqrt(gram.diagonal())
    # On singular vectors the columns are near orthogonal, so the normal equations lose nothing,
    # and with many histories they are much faster than a pseudo-inverse.
    if sizes.min() > _ROUNDING * sizes.max():
        scales = np.outer(sizes, sizes)
        values, vectors = np.linalg.eigh(gram / scales)
        if values[0] > _WELL_CONDITIONED * values[-1]:
            return ((vectors / values) @ vectors.T / scales) @ weighted
    roots = np.sqrt(weights)
    return np.linalg.pinv(states * roots[:, None], rtol=1e-12) * roots


def _highest(matrix: SystemMatrix, directions: np.ndarray) -> np.ndarray:
    """The most that any system's predictions can give along each direction.

    The outcomes of a trial share out the probability of the test before it, so the most comes
    from giving all of it to the best of them, or to none.
    """
    tests = matrix.basis.tests
    values = np.zeros((len(tests), directions.shape[1]))
    values[matrix.columns] = directions
    for level in reversed(tests.levels):
        firsts = np.unique(tests.trials[1][level], return_index=True)[1]
        best = np.maximum.reduceat(values[level], firsts).clip(0)
        np.add.at(values, tests.parents[level][firsts], best)
    return values[0] + _ROUNDING
