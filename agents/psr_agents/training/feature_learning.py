"""The model-free candidate of `train`: Q-learning on a window and on models of parts."""

import numpy as np

from psr_agents.q_network.agent import QNetwork
from psr_agents.q_network.q_learning import QLearning
from psr_gym import checks
from psr_gym.data.episodes import Episodes
from psr_gym.learning.history.parts import PartsLearner
from psr_gym.trackers.base import Tracker
from psr_gym.trackers.side_by_side import SideBySide
from psr_gym.trackers.visits import Visits
from psr_gym.trackers.window import Window
from psr_gym.workers import one_blas_thread

_LONGEST_WINDOW = 8
_WINDOW_FEATURES = 256
_MAX_VISITS_ACTIONS = 32
_PASSES, _MAX_PASSES = 3, 50
_MIN_SAMPLES = 40_000  # With fewer, descent has hardly begun.
_PLENTY_OF_STEPS = 250_000  # A budget this large is worth twice the passes.
_REFIT_GROWTH = 1.9


class FeatureLearning:
    """Learns a Q-network whose inputs are the latest steps, beside the state of a PSR of each
    predictable part of the observation and which of its states the episode has visited.

    It needs no model of the whole observation, so it suits large and continuous ones.
    """

    def __init__(self, discount: float, rng: np.random.Generator) -> None:
        self._values = QLearning(checks.real_number("discount", discount, high=1), rng)
        self._parts = PartsLearner(warm_start=True, random_state=int(rng.integers(2**31)))
        self._modelled_steps = self._seen_steps = 0

    def improve(self, episodes: Episodes) -> tuple[Tracker, QNetwork]:
        """Learn from all the episodes so far. What an earlier call returned stays as it was."""
        if episodes.n_steps >= _REFIT_GROWTH * self._modelled_steps:
            models = self._parts.fit(episodes).models_
            few_actions = episodes.action_layout.n <= _MAX_VISITS_ACTIONS
            memories = [Visits(model) if few_actions else model for model in models]
            self._tracker = SideBySide([_window(episodes), *memories])
            self._modelled_steps = episodes.n_steps
        n_samples = _PASSES * (episodes.n_steps + 2 * (episodes.n_steps - self._seen_steps))
        n_samples = max(n_samples, min(_MIN_SAMPLES, _MAX_PASSES * episodes.n_steps))
        n_samples *= 2 if episodes.n_steps > _PLENTY_OF_STEPS else 1
        self._seen_steps = episodes.n_steps
        with one_blas_thread():
            return self._tracker, self._values.fit(self._tracker, episodes, n_samples)


def _window(episodes: Episodes) -> Window:
    """As many of the latest steps as a modest number of features allows."""
    width = len(Window.of(episodes, rewards=True, differences=True).feature_names)
    length = min(max(_WINDOW_FEATURES // width, 1), _LONGEST_WINDOW)
    return Window.of(episodes, length, rewards=True, differences=True)
