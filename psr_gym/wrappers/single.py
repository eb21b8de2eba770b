"""The wrapper for one environment."""

import os
from collections.abc import Sequence
from typing import Any, Self, SupportsFloat

import gymnasium as gym
import numpy as np

from psr_gym.data.collect.loop import collect
from psr_gym.data.readers import SingleReader, spaces_of
from psr_gym.model.predictions import Predictions
from psr_gym.model.psr import Test
from psr_gym.storage import FilePath
from psr_gym.trackers.base import Tracker


class PredictiveState(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Shows a model's state as the observation, and the raw one in `info["raw_observation"]`.

    Wherever the environment gives its action mask, it is also in `info["action_mask"]`.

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
        self.model, self._tracker = trackers_for(env, model, tests)
        self.observation_space = self._tracker.feature_space
        self._reader = SingleReader(env, (self.model.observation_layout, self.model.action_layout))
        self._memory: Any = None

    @classmethod
    def learn(
        cls,
        env: gym.Env,
        steps: int = 20_000,
        seed: int | None = None,
        tests: Sequence[Test] | None = None,
    ) -> Self:
        """Explore `env` at random for `steps` steps, learn a memory, and wrap `env` with it."""
        from psr_gym.learning.memory import learn_memory

        return cls(env, learn_memory(collect(env, steps, seed=seed), seed), tests)

    def reset(
        self, *, seed: int | None = None, options: dict | None = None
    ) -> tuple[np.ndarray, dict]:
        observation, info = self.env.reset(seed=seed, options=options)
        steps, self._memory = self._reader.after_reset(observation, info), self._tracker.start(1)
        info = {**self._reader.info, "raw_observation": observation}
        return self._tracker.update(self._memory, steps)[0], info

    def step(self, action: Any) -> tuple[np.ndarray, SupportsFloat, bool, bool, dict]:
        if self._memory is None:
            raise gym.error.ResetNeeded("call reset before step")
        reader = self._reader
        index = reader.before_step(action)
        observation, reward, terminated, truncated, info = self.env.step(action)
        steps = reader.after_step(index, observation, reward, terminated, truncated, info)
        features, info = self._tracker.update(self._memory, steps)[0], reader.info.copy()
        info["raw_observation"] = observation
        return features, steps.rewards.item(), bool(terminated), bool(truncated), info

    def action_masks(self) -> np.ndarray:
        """The latest mask, as sb3-contrib's MaskablePPO asks for it: for a space with several
        components, the flags of each component's values end to end."""
        return self._reader.acted.component_flags(self._reader.masks[0])

    action_masks.repeats_info = True  # type: ignore[attr-defined]


def trackers_for(
    env: Any, model: Tracker | FilePath, tests: Sequence[Test] | None
) -> tuple[Tracker, Tracker]:
    """A wrapper's model, once it is known to fit `env`, and the tracker whose features it shows."""
    model = model if isinstance(model, Tracker) else Tracker.load(model)
    for layout, space in zip(
        (model.observation_layout, model.action_layout), spaces_of(env), strict=True
    ):
        layout.require_space(space)
    return model, model if tests is None else Predictions(model, tests)
