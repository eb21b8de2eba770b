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
    """How uncertain the tests' next predictions are, given their present ones and a step.

    Args:
        simulator: One of this package's environments, in which to estimate the predictions by
            rollouts along a new random walk. By default they are estimated from the data.
        steps: The length of that walk.
        rollouts: The runs of each test at each of its steps.
    """

    simulator: gym.Env | None = None
    steps: int = 5_000
    rollouts: int = 100
    min_visits: int = 1

    def prepare(
        self, basis: Basis, sequences: Sequences, codec: Codec, rng: np.random.Generator
    ) -> Cost:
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
    """The largest singular value of any operator of the spectral model (Kulesza et al., 2015)."""

    rank: int = 20

    def prepare(
        self, basis: Basis, sequences: Sequences, codec: Codec, rng: np.random.Generator
    ) -> Cost:
        model_of = spectral_models(basis, sequences, codec, self.rank)
        return lambda tests: largest_singular_value(model_of(tests).operators.matrices)


@dataclass(frozen=True)
class HeldOutLikelihood:
    """The log-loss of the spectral model on a part of the data that it is not fitted on."""

    rank: int = 20

    def prepare(
        self, basis: Basis, sequences: Sequences, codec: Codec, rng: np.random.Generator
    ) -> Cost:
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
