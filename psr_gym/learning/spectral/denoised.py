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
    """Learn a model by spectral learning, from data in which some actions are rare or masked.

    Like `SpectralLearner`, it compresses a matrix that holds the probability of each short future
    (a *test*) after each short past (a *history*) into a recurrent state vector. But it trusts each
    entry only as far as its number of samples warrants, so an action that was never tried is not
    mistaken for one whose outcomes are impossible.

    It does so in two steps. *Denoising*, the algorithm of Grinberg et al. (2018), replaces the SVD
    by a weighted low-rank fit. *Reweighting*, which psr-gym adds, also weights the regression for
    the *operators*, the matrices that update the state after each action and observation.

    Args:
        rank: The length of the model's state, or less if the matrix has a lower rank. By default
            it is chosen on held-out data, from 1 to 45.
        history_length: The number of steps in the longest history. By default it is 3, or less if
            episodes are short.
        test_length: The number of steps in the longest test. By default it is 2, or 1 if episodes
            are very short.
        tests: A `BasisSelector` that searches for good tests, or a list of tests. Each test is a
            tuple of (action, outcome) pairs, numbered as the model's codec numbers them. By default
            the commonest tests are used.
        signals: Which parts of a step to model. By default these are only the observations after
            each action, without the reset's observation, rewards, termination or action masks.
        random_state: The seed for sampling histories and tests from large data. A `BasisSelector`
            with no seed of its own uses it too.
        max_histories: How many of the commonest histories become rows of the matrix.
        max_tests: How many of the commonest tests become its columns, unless `tests` is given.
        smoothing: The weight, from 0 to 1, with which the outcomes' overall frequencies are mixed
            into every prediction. By default it is chosen on held-out data, along with a rate at
            which the state forgets the past. If you give a value, the state forgets nothing.
        equality_penalty: The paper's λ1. It penalises differences between entries that split the
            same sequence of steps into a history and a test in different ways.
        sum_penalty: The paper's λ2. It penalises an action's outcomes whose probabilities do not
            add up.
        optimizer: "lbfgs", or "gradient" for the paper's slower gradient descent.
        iterations: The most iterations that the optimizer takes. With 0 nothing is denoised.
        reweight_operators: Whether to use reweighting. With False this is the paper's method.

    Attributes:
        model_: The fitted `PSR`, which `fit` sets.

    Raises:
        ValueError: From `fit`, if a parameter is invalid.
        LimitError: From `fit`, if the matrix or the model would be too large.

    Examples:
        In the Torus, some moves are allowed only in a few places.

        >>> env = gym.make("psr_gym/Torus-v0", n_actions=8, n_colours=4)
        >>> training = psr_gym.collect(env, steps=6_000, seed=0, episode_steps=6)
        >>> test = psr_gym.collect(env, steps=1_000, seed=1, episode_steps=4)
        >>> denoised = psr_gym.DenoisedLearner(rank=15, random_state=0).fit(training)
        >>> standard = psr_gym.SpectralLearner(rank=15, random_state=0).fit(training)
        >>> denoised.score(test) > standard.score(test)
        True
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
