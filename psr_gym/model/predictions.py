"""A tracker that shows the probabilities of chosen tests."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from psr_gym.model.psr import PSR, Test
from psr_gym.trackers.base import Tracker


class Predictions(Tracker):
    """Filters with `model`, and shows the probability of each test in place of the state."""

    def __init__(self, model: Tracker, tests: Sequence[Test]) -> None:
        if not isinstance(model, PSR) or not len(tests):
            raise ValueError("tests must list at least one test, and the model must be a PSR")
        self._model, (self._actions, self._symbols) = model, model.encode_tests(tests)
        self.observation_layout, self.action_layout = model.observation_layout, model.action_layout

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        return np.zeros(len(self._actions)), np.ones(len(self._actions))

    def start(self, observation: np.ndarray, action_mask: np.ndarray) -> Any:
        return self._model.start(observation, action_mask)

    def update(self, memory: Any, *step: Any) -> Any:
        return self._model.update(memory, *step)

    def features(self, memory: Any) -> np.ndarray:
        states = np.tile(memory[0], (len(self._actions), 1))
        probabilities = self._model.test_probabilities(states, self._actions, self._symbols)
        return probabilities.astype(np.float32)
