"""The wrapper for vector environments."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space, iterate

from psr_gym.data.readers import VectorReader, info_of
from psr_gym.data.steps import Steps
from psr_gym.model.psr import Test
from psr_gym.storage import FilePath
from psr_gym.trackers.base import Tracker
from psr_gym.wrappers.single import trackers_for


class VectorPredictiveState(VectorWrapper):
    """`PredictiveState` for a Gymnasium vector environment, with a memory for each copy.

    It updates all copies in one call, and works in every autoreset mode. Under same-step autoreset,
    `info["final_obs"]` holds the last features of each episode that ended, and
    `info["final_info"]["raw_observation"]` its last raw observation.

    Args:
        envs: A `gymnasium.vector.VectorEnv`. Stable-Baselines3's `VecEnv` is not one, so there
            wrap each copy with `PredictiveState`.
        model: A `PSR` or another tracker for the spaces of one copy, or the path of a saved one.
        tests: Predictions to show in place of the state, as for `PredictiveState`. None shows the
            tracker's own features.

    Attributes:
        model: The tracker.
        single_observation_space: The finite `Box` of one copy's features.

    Raises:
        ValueError: If `envs` is not a vector environment, or as for `PredictiveState`.

    Examples:
        >>> envs = gym.make_vec("CartPole-v1", num_envs=3, vectorization_mode="sync")
        >>> window = psr_gym.Window(envs.single_observation_space, envs.single_action_space, 2)
        >>> wrapped = psr_gym.VectorPredictiveState(envs, window)
        >>> features, info = wrapped.reset(seed=0)
        >>> features.shape, info["raw_observation"].shape
        ((3, 12), (3, 4))
    """

    def __init__(
        self, envs: VectorEnv, model: Tracker | FilePath, tests: Sequence[Test] | None = None
    ) -> None:
        if not isinstance(envs, VectorEnv):
            raise ValueError("this is not a vector environment; PredictiveState wraps a single one")
        super().__init__(envs)
        self.model, self._tracker = trackers_for(envs, model, tests)
        self.single_observation_space = self._tracker.feature_space
        self.observation_space = batch_space(self.single_observation_space, envs.num_envs)
        self._reader = VectorReader(envs, (self.model.observation_layout, self.model.action_layout))
        self._memory, self._started = self._tracker.start(envs.num_envs), False
        self._features = np.zeros(self.observation_space.shape or (), np.float32)

    def reset(self, *, seed: Any = None, options: dict | None = None) -> tuple[np.ndarray, Any]:
        """Reset all copies or some of them, and clear their memories.

        Args:
            seed: The seed or seeds for the vector environment's `reset`.
            options: The options for its `reset`. `options["reset_mask"]`, a boolean for each copy,
                resets only those copies.

        Returns:
            The features, of shape `(num_envs, features)`, and the info with `raw_observation`.

        Raises:
            gymnasium.error.ResetNeeded: If the first reset leaves out some copies.
        """
        chosen = (options or {}).get("reset_mask")
        if not (self._started or chosen is None or np.all(chosen)):
            raise gym.error.ResetNeeded("reset all copies before resetting some")
        # The environment pops the mask, so it gets a copy of the caller's options.
        observations, info = self.env.reset(seed=seed, options=options and dict(options))
        chosen = None if chosen is None else np.asarray(chosen)
        self._update(self._reader.after_reset(observations, info, chosen))
        self._started = True
        return self._features.copy(), self._info(info, observations, {})

    def step(self, actions: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, Any]:
        """Take an action in each copy, and update the memories with what followed.

        Args:
            actions: A batch with an action for each copy.

        Returns:
            The features, of shape `(num_envs, features)`, the rewards, the terminations, the
            truncations, and the info with `raw_observation` added.

        Raises:
            gymnasium.error.ResetNeeded: If `reset` has not been called.
            ValueError: If an action, or what the environment returned, is invalid.
        """
        if not self._started:
            raise gym.error.ResetNeeded("call reset before step")
        indices = self._reader.before_step(self._reader.acted.rows_of(actions))
        observations, rewards, terminated, truncated, info = result = self.env.step(actions)
        steps, resets = self._reader.after_step(indices, *result)
        self._update(steps)
        is_same_step = self._reader.mode == AutoresetMode.SAME_STEP
        finals = self._final_info(resets.copies) if resets and is_same_step else {}
        if resets:
            self._update(resets)
        info = self._info(info, observations, finals)
        return self._features.copy(), rewards, terminated, truncated, info

    def _update(self, steps: Steps) -> None:
        self._features[steps.copies] = self._tracker.update(self._memory, steps)

    def _info(self, given: Any, observations: Any, finals: dict) -> Any:
        """The info with the raw observations: a list if the environment gave one."""
        raw = self._entry("raw_observation", self.env.observation_space, observations)
        info = self._reader.info | raw | finals
        return [info_of(info, at) for at in range(len(given))] if isinstance(given, list) else info

    def _entry(self, key: Any, space: gym.Space, batch: Any) -> dict:
        """A batch as Gymnasium lays it out in an info: beside each key, flags for the copies."""
        if isinstance(batch, dict):
            entries = (self._entry(name, space[name], batch[name]) for name in batch)  # type: ignore[index]
            batch = {name: part for entry in entries for name, part in entry.items()}
        elif not isinstance(batch, np.ndarray):
            is_text = all(isinstance(each, str) for each in batch)
            batch = np.fromiter(batch if is_text else iterate(space, batch), object)
        return {key: batch, f"_{key}": np.ones(self.num_envs, bool)}

    def _final_info(self, ended: np.ndarray) -> dict:
        info, finals = self._reader.info, np.full(self.num_envs, None)
        for copy in ended:
            finals[copy] = self._features[copy].copy()
        raw = {"raw_observation": info["final_obs"], "_raw_observation": info["_final_obs"]}
        return {"final_obs": finals, "final_info": info.get("final_info", {}) | raw}
