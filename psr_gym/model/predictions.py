"""A tracker that shows the probabilities of chosen tests."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from psr_gym.data.steps import Steps
from psr_gym.model.psr import PSR, Test, encode_tests
from psr_gym.trackers.base import Tracker


class Predictions(Tracker):
    """Filters with `model`, and shows the probability of each test in place of the state."""

    def __init__(self, model: Tracker, tests: Sequence[Test]) -> None:
        if not isinstance(model, PSR) or not len(tests):
            raise ValueError("tests must list at least one test, and the model must be a PSR")
        self._model, self._tests, self._encoded = (
            model.plain,
            tests,
            encode_tests(model.codec, tests),
        )
        self.observation_layout, self.action_layout = model.observation_layout, model.action_layout

    @property
    def feature_names(self) -> list[str]:
        steps = ((f"{seen} after {action}" for action, seen in test) for test in self._tests)
        return [f"P({', then '.join(each)})" for each in steps]

    def _bounds(self) -> tuple[np.ndarray, np.ndarray]:
        return np.zeros(len(self._tests)), np.ones(len(self._tests))

    def start(self, n_copies: int) -> Any:
        return self._model.start(n_copies)

    def update(self, memory: Any, steps: Steps) -> np.ndarray:
        states, n_tests = self._model.update(memory, steps), len(self._tests)
        tests = (np.tile(part, (len(states), 1)) for part in self._encoded)
        probabilities = self._model.dynamics.test_probabilities(states.repeat(n_tests, 0), *tests)
        return probabilities.reshape(-1, n_tests).astype(np.float32)
