"""The wrapper for one environment."""

import os
from collections.abc import Sequence
from typing import Any, Self, SupportsFloat

import gymnasium as gym
import numpy as np

from psr_gym.data.collect.loop import collect
from psr_gym.model.loading import load_tracker
from psr_gym.model.predictions import Predictions
from psr_gym.model.psr import Test
from psr_gym.storage import FilePath
from psr_gym.trackers.base import Tracker


class PredictiveState(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Shows a model's state as the observation, and the raw one in `info["raw_observation"]`.

    Args:
        model: A `PSR`, another tracker, or the path of a saved one.
        tests: Lists of (action, observation) pairs. If given, the observation is their
            predicted probabilities.
    """

    def __init__(
        self, env: gym.Env, model: Tracker | FilePath, tests: Sequence[Test] | None = None
    ) -> None:
        if not isinstance(env, gym.Env):
            raise ValueError(
                f"expected a gymnasium.Env, not {type(env).__name__}; "
                "VectorPredictiveState wraps a vector environment"
            )
        if isinstance(model, os.PathLike):
            model = os.fspath(model)  # As text, a path lets the spec go to JSON.
        gym.utils.RecordConstructorArgs.__init__(self, model=model, tests=tests)
        gym.Wrapper.__init__(self, env)
        self.model = load_tracker(model)
        self.model.require_spaces(env)
        self._tracker = self.model if tests is None else Predictions(self.model, tests)
        self.observation_space = self._tracker.feature_space
        self._seen, self._acted = self.model.observation_layout, self.model.action_layout
        self._mask = self._acted.mask(None)
        self._memory: Any = None

    @classmethod
    def learn(
        cls,
        env: gym.Env,
        steps: int = 20_000,
        seed: int | None = None,
        tests: Sequence[Test] | None = None,
    ) -> Self:
        """Explore `env` at random for `steps` steps, learn a model, and wrap `env` with it."""
        from psr_gym.learning.auto import learn

        return cls(env, learn(collect(env, steps, seed=seed), seed), tests)

    def reset(
        self, *, seed: int | None = None, options: dict | None = None
    ) -> tuple[np.ndarray, dict]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._mask = self._acted.mask(info.get("action_mask"))
        self._memory = self._tracker.start(self._seen.flatten(observation), self._mask)
        return self._tracker.features(self._memory), {**info, "raw_observation": observation}

    def step(self, action: Any) -> tuple[np.ndarray, SupportsFloat, bool, bool, dict]:
        if self._memory is None:
            raise gym.error.ResetNeeded("call reset before step")
        index = self._acted.index(action)
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._mask = self._acted.mask(info.get("action_mask"))
        row = self._seen.flatten(observation)
        self._memory = self._tracker.update(
            self._memory, index, row, float(reward), terminated, self._mask
        )
        info = {**info, "raw_observation": observation}
        return self._tracker.features(self._memory), reward, terminated, truncated, info

    def action_masks(self) -> np.ndarray:
        """The latest mask, as sb3-contrib's MaskablePPO asks for it: for a space with several
        components, the flags of each component's values end to end."""
        if isinstance(self.action_space, gym.spaces.Discrete):
            return self._mask != 0
        digits = self._acted.rows[self._mask != 0] - self._acted.starts
        return np.concatenate([
            np.isin(np.arange(size), column)
            for size, column in zip(self._acted.sizes, digits.T, strict=True)
        ])  # fmt: skip
