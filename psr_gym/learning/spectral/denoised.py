"""Spectral learning that trusts each entry of the matrix as far as its samples warrant."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from psr_gym import checks
from psr_gym.data.symbols.codec import Codec
from psr_gym.learning.spectral.low_rank import Factors, Objective, gradient_descent, lbfgs
from psr_gym.learning.spectral.matrix import SystemMatrix
from psr_gym.learning.spectral.realisation import realise, realise_plainly
from psr_gym.learning.spectral.standard import SpectralLearner, leading_directions
from psr_gym.model.psr import PSR

_OPTIMIZERS = {"lbfgs": lbfgs, "gradient": gradient_descent}
_STATE_PRIOR = 0.05
_OPERATOR_PRIOR = 10.0
_CHUNK_ENTRIES = 1 << 20


@dataclass(eq=False, repr=False)
class DenoisedLearner(SpectralLearner):
    """The denoising algorithm of Grinberg et al., for data in which some actions are rare.

    Args:
        equality_penalty: λ1, on entries that spell the same string and yet differ.
        sum_penalty: λ2, on outcomes whose probabilities do not add up.
        optimizer: "lbfgs", or "gradient" for the paper's gradient descent.
        iterations: The optimizer's budget.

    The other arguments are those of `SpectralLearner`.
    """

    equality_penalty: float = 1.0
    sum_penalty: float = 1.0
    optimizer: str = "lbfgs"
    iterations: int = 40
    reweight_operators: bool = True

    def approximation(self, matrix: SystemMatrix, rank: int) -> np.ndarray:
        objective = Objective(matrix, self.equality_penalty, self.sum_penalty)
        left, right = self._denoise(objective, leading_directions(matrix.entries, rank))
        return left @ right.T

    def _models(self, matrix: SystemMatrix, codec: Codec, most: int) -> Callable[[int], PSR]:
        objective = Objective(matrix, self.equality_penalty, self.sum_penalty)
        start = leading_directions(matrix.entries, most)

        def model_of(rank: int) -> PSR:
            directions = np.linalg.qr(self._denoise(objective, start[:, :rank])[1]).Q
            if not self.reweight_operators:
                return realise_plainly(matrix, codec, directions)
            states, weights = _row_states(matrix, directions), matrix.action_counts[:-1]
            return realise(matrix, codec, directions, states, weights, _OPERATOR_PRIOR)

        return model_of

    def _denoise(self, objective: Objective, start: np.ndarray) -> Factors:
        factors = (objective.entries @ start, start)
        return _OPTIMIZERS[self.optimizer](objective, factors, self.iterations)

    def _check(self) -> None:
        super()._check()
        checks.real_number("equality_penalty", self.equality_penalty)
        checks.real_number("sum_penalty", self.sum_penalty)
        checks.one_of("optimizer", self.optimizer, *_OPTIMIZERS)
        checks.whole_number("iterations", self.iterations, low=0)
        checks.one_of("reweight_operators", self.reweight_operators, True, False)


def _row_states(matrix: SystemMatrix, directions: np.ndarray) -> np.ndarray:
    """The state that best explains each row's sampled entries, weighted by their samples.

    A row with few samples leans on the pooled state of the rows that end in the same letter.
    """
    rank = directions.shape[1]
    by_group, groups = matrix.sample_factors
    outer = (directions[:, :, None] * directions[:, None]).reshape(len(directions), -1)
    group_grams = groups @ outer
    tests = matrix.basis.tests
    weighted = matrix.predictions[:, matrix.columns].tocoo()
    trials = matrix.trials[weighted.row, tests.trials[1][matrix.columns[weighted.col]]]
    weighted.data = weighted.data * np.where(weighted.col, trials, matrix.visits[weighted.row])
    moments = weighted @ directions

    def solve(samples: csr_array, moments: np.ndarray, priors: np.ndarray) -> np.ndarray:
        states, size = np.empty_like(moments), max(1, _CHUNK_ENTRIES // rank**2)
        for start in range(0, len(states), size):
            rows = slice(start, start + size)
            grams = (samples[rows] @ group_grams).reshape(-1, rank, rank)
            grams += _STATE_PRIOR * np.eye(rank)
            pulls = moments[rows] + _STATE_PRIOR * priors[rows]
            states[rows] = np.linalg.solve(grams, pulls[:, :, None])[:, :, 0]
        return states

    endings = np.unique(np.r_[matrix.basis.histories.last, matrix.letters], return_inverse=True)[1]
    priors = np.zeros_like(moments)
    for pools in (0 * endings, endings):
        pool = csr_array((np.ones(len(pools)), (pools, np.arange(len(pools)))))
        shared = pool @ priors / pool.sum(axis=1)[:, None]
        priors = solve(pool @ by_group, pool @ moments, shared)[pools]
    return solve(by_group, moments, priors)
