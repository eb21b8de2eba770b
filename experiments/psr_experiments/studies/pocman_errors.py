"""Prediction error against rollouts from the hidden state: Eq. 5 of Liu and Zhu."""

import numpy as np

from psr_gym import PSR
from psr_gym.data.symbols.signals import OBSERVATIONS_ONLY
from psr_gym.envs.base import SYMBOL
from psr_gym.learning.basis.rollouts import Simulator

HORIZONS = {"one_step_error": 1, "four_step_error": 4}


class Yardstick:
    """A random walk, and the true probability of what followed each of its positions.

    The simulator's observations must be `Discrete` and start at 0.
    """

    def __init__(self, simulator: Simulator, steps: int, rollouts: int) -> None:
        self.episodes, states = simulator.walk(steps)
        episodes, longest = self.episodes, max(HORIZONS.values())
        self._starts = episodes.step_positions
        self._left = np.repeat(episodes.lengths.cumsum(), episodes.lengths) - np.arange(steps)
        ahead = np.minimum(np.arange(steps)[:, None] + np.arange(longest), steps - 1)
        self._actions, self._ends = episodes.action_indices[ahead], self._starts[ahead] + 1
        self._ahead = ahead

        self.truth = np.zeros((steps, longest))
        for batch, copies in simulator.copies(states[self._starts], rollouts):
            actions, seen = self._actions[batch], states[self._ends[batch], SYMBOL]
            for step in range(longest):
                ended = simulator.step(copies, actions[copies.origins, step])[1]
                passed = copies.states[:, SYMBOL] == seen[copies.origins, step]
                counts = np.bincount(copies.origins[passed], minlength=len(actions))
                self.truth[batch, step] = counts / rollouts
                copies = copies.keep(np.flatnonzero(passed & ~ended))

    def errors(self, model: PSR) -> dict[str, float]:
        """The mean absolute error at each horizon, over the stretches within one episode."""
        states = model.filter(self.episodes)[self._starts]
        symbols = model.codec.alphabet.encode(self.episodes.observation_rows)[self._ends]
        probabilities = model.dynamics.test_probabilities
        next_steps = probabilities(states, self._actions[:, :1], symbols[:, :1])
        errors = {}
        for name, horizon in HORIZONS.items():
            whole = self._left >= horizon
            # Along the walk, a model may know rewards that a prediction of several steps lacks.
            # If it sees only observations, that prediction is the product of its one-step ones.
            if horizon == 1 or model.codec.signals == OBSERVATIONS_ONLY:
                predicted = next_steps[self._ahead[whole, :horizon]].prod(axis=1)
            else:
                tests = self._actions[whole, :horizon], symbols[whole, :horizon]
                predicted = probabilities(states[whole], *tests)
            errors[name] = float(np.abs(predicted - self.truth[whole, horizon - 1]).mean())
        return errors
