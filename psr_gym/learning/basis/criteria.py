"""What basis selection can minimise.

A criterion does the work that all candidates share once, and returns the cost of a set of them.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol, runtime_checkable

import gymnasium as gym
import numpy as np

from psr_gym import checks
from psr_gym.data.symbols.codec import Codec
from psr_gym.data.symbols.sequences import Sequences
from psr_gym.learning.base import best_smoothing
from psr_gym.learning.basis.entropy import NO_ESTIMATE, Trace
from psr_gym.learning.basis.rollouts import Simulator
from psr_gym.learning.spectral.counts import Basis, Counts
from psr_gym.learning.spectral.matrix import SystemMatrix
from psr_gym.learning.spectral.standard import MAX_RANK, SCORED_STEPS, SpectralLearner
from psr_gym.model.psr import PSR

Cost = Callable[[np.ndarray], float]
"""From numbers in `basis.tests` to a value of which less is better."""


@runtime_checkable
class Criterion(Protocol):
    def prepare(
        self, basis: Basis, sequences: Sequences, codec: Codec, rng: np.random.Generator
    ) -> Cost:
        """The cost of subsets of `basis.tests`, which holds the candidates."""


@dataclass(frozen=True)
class ModelEntropy:
    """A criterion for `BasisSelector` that prefers tests whose predictions make a Markov state.

    A *test* is a short sequence of actions and observations, and its *prediction* is the
    probability of those observations if those actions are taken. If some tests' predictions say
    all that matters about the past, then they and the next step determine their own next values.
    This criterion, of Liu and Zhu, clusters the predictions into states, and measures the entropy
    of the transitions between those states. Lower is better.

    Tests that tell nothing apart also have no entropy, so `HeldOutLikelihood` is the safer choice.

    Args:
        simulator: One of psr-gym's environments, with the same spaces as the data. Predictions
            are then estimated by rollouts from its hidden state, along a new random walk. By
            default they are estimated from the data, given the history, as the paper defines them.
        steps: The length of that walk. It is used only with a simulator.
        rollouts: How often each test is run at each step of that walk.
        min_visits: A history that the data shows fewer times than this gives way to a shorter
            one, whose predictions are less noisy. It is used only without a simulator.

    Raises:
        ValueError: When the learner is fitted, if a parameter is invalid or the simulator does
            not suit the data.
        LimitError: When the learner is fitted, if the estimates would take too much memory.

    Examples:
        >>> env = gym.make("psr_gym/PocMan-v0", maze="micro")
        >>> data = psr_gym.collect(env, steps=3_000, seed=0)
        >>> search = psr_gym.LocalSearch(rounds=2)
        >>> selector = psr_gym.BasisSelector(20, psr_gym.ModelEntropy(), search, n_candidates=60)
        >>> learner = psr_gym.SpectralLearner(rank=5, tests=selector, random_state=0).fit(data)
        >>> selector.rounds_[-1].cost < selector.rounds_[0].cost
        True
    """

    simulator: gym.Env | None = None
    steps: int = 5_000
    rollouts: int = 100
    min_visits: int = 1

    def prepare(
        self, basis: Basis, sequences: Sequences, codec: Codec, rng: np.random.Generator
    ) -> Cost:
        """Estimate every candidate's predictions, once for the whole search.

        Args:
            basis: The histories, and the candidate tests.
            sequences: The training episodes, encoded as integers.
            codec: The codec that encoded them.
            rng: The source of randomness for the walk and its rollouts.

        Returns:
            A function from an array of numbers in `basis.tests` to the cost of those tests.
        """
        if self.simulator is None:
            checks.whole_number("min_visits", self.min_visits)
            matrix = SystemMatrix.of(Counts.of(sequences, basis))
            return Trace.logged(sequences, matrix, self.min_visits).entropy
        simulator = Simulator(self.simulator, rng)
        episodes, states = simulator.walk(self.steps)
        walk = codec.encode(episodes)
        going_on = np.ones(len(states), bool)
        going_on[episodes.step_positions + 1] = ~episodes.terminal_steps
        shares = simulator.test_probabilities(states[going_on], basis.tests, codec, self.rollouts)
        estimates = np.where(going_on, going_on.cumsum() - 1, NO_ESTIMATE)
        return Trace.of(walk, estimates, shares, self.rollouts).entropy


@dataclass(frozen=True)
class OperatorBound:
    """A criterion for `BasisSelector` that prefers tests whose model does not amplify errors.

    A *test* is a short sequence of actions and observations whose probability a spectral learner
    estimates. The model updates its state by multiplying it with a matrix, an *operator*, for each
    action and observation. The cost of some tests is the largest singular value of any operator
    of their model (Kulesza, Jiang and Singh, 2015). Lower is better. It needs no held-out data.

    Args:
        rank: The length of the state of the standard spectral model that is judged. It is
            independent of the learner that then uses the tests.

    Raises:
        ValueError: When the learner is fitted, if `rank` is not a whole number from 1 to 1,000.

    Examples:
        >>> env = gym.make("psr_gym/PocMan-v0", maze="micro")
        >>> data = psr_gym.collect(env, steps=3_000, seed=0)
        >>> search = psr_gym.LocalSearch(rounds=2)
        >>> criterion = psr_gym.OperatorBound(rank=5)
        >>> selector = psr_gym.BasisSelector(20, criterion, search, n_candidates=60)
        >>> learner = psr_gym.SpectralLearner(rank=5, tests=selector, random_state=0).fit(data)
        >>> selector.rounds_[-1].cost < selector.rounds_[0].cost
        True
    """

    rank: int = 20

    def prepare(
        self, basis: Basis, sequences: Sequences, codec: Codec, rng: np.random.Generator
    ) -> Cost:
        """Count the data, once for the whole search.

        Args:
            basis: The histories, and the candidate tests.
            sequences: The training episodes, encoded as integers.
            codec: The codec that encoded them.
            rng: Unused, since this criterion is not random.

        Returns:
            A function from an array of numbers in `basis.tests` to the cost of those tests.
        """
        model_of = spectral_models(basis, sequences, codec, self.rank)
        return lambda tests: largest_singular_value(model_of(tests).operators.matrices)


@dataclass(frozen=True)
class HeldOutLikelihood:
    """The default criterion of `BasisSelector`, which prefers the tests that predict best.

    A *test* is a short sequence of actions and observations whose probability a spectral learner
    estimates. The cost of some tests is the log-loss of their model, in nats per step, on a part
    of the data that it was not fitted on. Lower is better.

    Args:
        rank: The length of the state of the standard spectral model that is judged. It is
            independent of the learner that then uses the tests.

    Raises:
        ValueError: When the learner is fitted, if `rank` is not a whole number from 1 to 1,000.

    Examples:
        >>> env = gym.make("psr_gym/PocMan-v0", maze="micro")
        >>> data = psr_gym.collect(env, steps=3_000, seed=0)
        >>> search = psr_gym.LocalSearch(rounds=2)
        >>> criterion = psr_gym.HeldOutLikelihood(rank=5)
        >>> selector = psr_gym.BasisSelector(20, criterion, search, n_candidates=60)
        >>> learner = psr_gym.SpectralLearner(rank=5, tests=selector, random_state=0).fit(data)
        >>> selector.rounds_[-1].cost < selector.rounds_[0].cost
        True
    """

    rank: int = 20

    def prepare(
        self, basis: Basis, sequences: Sequences, codec: Codec, rng: np.random.Generator
    ) -> Cost:
        """Hold out a part of the data and count the rest, once for the whole search.

        Args:
            basis: The histories, and the candidate tests.
            sequences: The training episodes, encoded as integers.
            codec: The codec that encoded them.
            rng: Unused, since this criterion is not random.

        Returns:
            A function from an array of numbers in `basis.tests` to the cost of those tests.
        """
        training, held_out = sequences.split()
        model_of = spectral_models(basis, training, codec, self.rank)
        scored = held_out.sample(SCORED_STEPS)
        return lambda tests: -best_smoothing(model_of(tests), scored)[1]


def spectral_models(
    basis: Basis, sequences: Sequences, codec: Codec, rank: int
) -> Callable[[np.ndarray], PSR]:
    """A function from the numbers of some tests to their model. The data is counted once."""
    checks.whole_number("rank", rank, high=MAX_RANK)
    matrix, learner = SystemMatrix.of(Counts.of(sequences, basis)), SpectralLearner()
    return lambda tests: learner.fit_matrix(
        replace(matrix, columns=np.union1d(0, tests)), codec, rank
    )


def largest_singular_value(matrices: np.ndarray) -> float:
    """Of a stack. Frobenius norms bound the values, and so rule most of the matrices out."""
    bounds = np.sqrt(np.einsum("nij,nij->n", matrices, matrices))
    reached = np.linalg.norm(matrices[bounds.argmax()], 2)
    return float(np.linalg.svdvals(matrices[bounds > reached]).max(initial=reached))
