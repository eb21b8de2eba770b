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
    """A Gymnasium wrapper that gives any agent a memory, by showing a tracker's features.

    The observation becomes a float32 vector that sums up the episode so far, such as the state of
    a `PSR`. So a feed-forward agent can act on the past, as far as the tracker has captured it.
    Actions, rewards and endings are unchanged. The environment's own observation stays in
    `info["raw_observation"]`, and any action mask is in `info["action_mask"]`.

    `PredictiveState.learn(env)` learns a memory and wraps the environment in one call.

    Args:
        env: The environment. For a vector environment, use `VectorPredictiveState`.
        model: A `PSR` or another tracker for the environment's spaces, or the path of a saved one.
            The wrapped environment's `spec` converts to JSON only with a path.
        tests: Predictions to show in place of the state, if `model` is a `PSR`. Each *test* is a
            list of `(action, observation)` pairs, and its feature is the probability of those
            observations if those actions are taken next. None shows the tracker's own features.

    Attributes:
        model: The tracker. Save it with the agent, which cannot act without it.
        observation_space: The finite `Box` of the features.

    Raises:
        ValueError: If `env` is not a single environment, the model does not fit its spaces or
            cannot be loaded, or `tests` is empty or is given with a tracker that is not a `PSR`.

    Examples:
        >>> env = gym.make("psr_gym/Torus-v0", size=5)
        >>> model = psr_gym.PSR.from_pomdp(env.unwrapped.pomdp)
        >>> wrapped = psr_gym.PredictiveState(env, model)
        >>> belief, info = wrapped.reset(seed=0)
        >>> belief, reward, terminated, truncated, info = wrapped.step(1)
        >>> belief.shape, int(belief.argmax())  # One cell to the right of the start
        ((25,), 1)
        >>> info["raw_observation"] in env.observation_space
        True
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
        """Explore an environment at random, learn a memory from that, and wrap the environment.

        The memory is the state of a `PSR`. If statistics of the history predict something that the
        PSR misses, or if the observation has continuous components, the features go on with the
        latest step and those statistics, and with a Kalman filter's estimates where that helps.
        The memory knows only the situations that random play reaches.

        Args:
            env: The environment to explore and to wrap.
            steps: How many steps of random play to learn from.
            seed: Seeds the exploration and the learning. None is unseeded.
            tests: Predictions to show in place of the features, as for the constructor.

        Returns:
            The wrapped environment, whose `model` is the learned memory. Reset it before use.

        Raises:
            ValueError: As for `collect`, `learn` and the constructor.

        Examples:
            >>> env = psr_gym.PredictiveState.learn(gym.make("psr_gym/OneState-v0"), 200, seed=0)
            >>> features, info = env.reset(seed=0)
            >>> features in env.observation_space
            True
            >>> env.model.save("memory.psr")
        """
        from psr_gym.learning.memory import learn_memory

        return cls(env, learn_memory(collect(env, steps, seed=seed), seed), tests)

    def reset(
        self, *, seed: int | None = None, options: dict | None = None
    ) -> tuple[np.ndarray, dict]:
        """Reset the environment and clear the memory.

        Args:
            seed: The seed for the environment's `reset`.
            options: The options for the environment's `reset`.

        Returns:
            The first features, and the environment's info with `raw_observation` added.
        """
        observation, info = self.env.reset(seed=seed, options=options)
        steps, self._memory = self._reader.after_reset(observation, info), self._tracker.start(1)
        info = {**self._reader.info, "raw_observation": observation}
        return self._tracker.update(self._memory, steps)[0], info

    def step(self, action: Any) -> tuple[np.ndarray, SupportsFloat, bool, bool, dict]:
        """Take an action, and update the memory with what followed.

        Args:
            action: An action of the environment's own action space.

        Returns:
            The new features, the reward, `terminated`, `truncated`, and the environment's info
            with `raw_observation` added.

        Raises:
            gymnasium.error.ResetNeeded: If `reset` has not been called.
            ValueError: If the action, or what the environment returned, is invalid.
        """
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
        """Get the latest action mask, in the form that sb3-contrib's `MaskablePPO` asks for.

        Returns:
            A flag for each action, which is set if it is allowed. For an action with several
            components, the flags of each component's values stand end to end.
        """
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
