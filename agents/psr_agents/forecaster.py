"""What any memory says of the next step."""

import warnings
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Ridge
from sklearn.neural_network import MLPRegressor

from psr_agents.q_network.basis import action_basis
from psr_agents.q_network.descent import input_scales
from psr_gym import checks
from psr_gym.data.episodes import Episodes
from psr_gym.model.perceptron import standardised
from psr_gym.trackers.base import Tracker
from psr_gym.trackers.window import Window
from psr_gym.workers import one_blas_thread

_MOST_STEPS = 100_000  # The latest so many are learned from, which bounds the time.
_SAMPLES, _MOST_PASSES = 1_000_000, 200  # Of the network's training.
_FEWEST_STEPS = 20  # Some must be held out to stop that training.


class Forecaster:
    """Predicts each action's reward and next observation from the features of any tracker.

    A PSR answers such questions itself. This class does it for any other memory, by a linear
    regression on the features and the action, and a small network for what that leaves.

    Args:
        random_state: Seeds the network.

    Examples:
        >>> episodes = psr_gym.collect(gym.make("CartPole-v1"), 200, seed=0)
        >>> window = psr_gym.Window.of(episodes)
        >>> forecaster = psr_agents.Forecaster(random_state=0).fit(window, episodes)
        >>> table = forecaster.predict(window.transform(episodes)[0])
        >>> table["reward"].round(1).tolist()
        [1.0, 1.0]
    """

    def __init__(self, random_state: Any = None) -> None:
        self.random_state = random_state

    def fit(self, tracker: Tracker, episodes: Episodes) -> Self:
        """Learn from the steps whose reward and next observation are known.

        Args:
            tracker: The memory whose features `predict` will be given.
            episodes: Episodes of the bare environment. The latest 100,000 steps are used.

        Returns:
            This forecaster.

        Raises:
            ValueError: If fewer than 20 steps are known, or the episodes do not fit the tracker.
        """
        episodes = episodes.latest(_MOST_STEPS)
        window, after = Window.of(episodes, actions=False), episodes.step_positions + 1
        known = episodes.rewarded & episodes.observed[after]
        checks.whole_number(
            "the steps with a reward and an outcome", int(known.sum()), _FEWEST_STEPS
        )
        self._tracker, self._basis = tracker, action_basis(tracker.action_layout)
        self._names = ["reward", "P(end)"]
        self._names += [f"P({it})" if " = " in it else it for it in window.feature_names]
        targets = [episodes.rewards, episodes.terminal_steps, window.transform(episodes)[after]]
        outcomes = np.column_stack(targets)[known]
        self._unit = np.where(outcomes.std(axis=0) > 0, outcomes.std(axis=0), 1)

        features = tracker.transform_taken(episodes)[known]
        self._scales = input_scales(features, tracker.feature_space)
        inputs = self._inputs(features, episodes.action_indices[known])
        passes = min(_SAMPLES // len(inputs), _MOST_PASSES)
        self._network = MLPRegressor(
            hidden_layer_sizes=(128, 64),
            alpha=1,
            max_iter=passes,
            early_stopping=True,
            random_state=self.random_state,
        )
        with (
            one_blas_thread(),
            warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
        ):
            self._line = Ridge().fit(inputs.astype(float), outcomes / self._unit)
            rest = outcomes / self._unit - self._line.predict(inputs)
            self._rest_unit = rest.std(axis=0) + 1e-12
            self._network.fit(inputs, (rest / self._rest_unit).astype(np.float32))
        return self

    def predict(self, features: np.ndarray) -> pd.DataFrame:
        """Forecast the next step under each action.

        Args:
            features: One row of the tracker's: `Policy.features`, or a wrapper's observation.

        Returns:
            A row for each action, with its expected reward, the chance that it ends the episode,
            the mean of each continuous component and the chance of each value of a discrete one.

        Raises:
            ValueError: If `fit` has not been called, or the features have another shape.
        """
        if not hasattr(self, "_network"):
            raise ValueError("this Forecaster has not been fitted; call fit first")
        tracker, n = self._tracker, self._tracker.action_layout.n
        features = checks.frozen("the features", features, np.float32, *tracker.feature_space.shape)
        shared, own = np.split(features, [len(features) - n * tracker.n_own])
        inputs = self._inputs(
            np.hstack([np.tile(shared, (n, 1)), own.reshape(n, -1)]), np.arange(n)
        )
        values = self._line.predict(inputs) + self._network.predict(inputs) * self._rest_unit
        actions = [str(tracker.action_layout.value(at)) for at in range(n)]
        is_chance, values = [name.startswith("P(") for name in self._names], values * self._unit
        values[:, is_chance] = values[:, is_chance].clip(0, 1)
        return pd.DataFrame(values, pd.Index(actions, name="action"), self._names)

    def _inputs(self, features: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return np.hstack([standardised(features, *self._scales), self._basis[actions]])
