"""Many copies of a compiled environment, stepped by one kernel call."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from psr_gym.checks import whole_number
from psr_gym.envs.base import PLACE, RESTART, SYMBOL, WAIT, CompiledEnv
from psr_gym.envs.streams import new_stream

MAX_COPIES = 2**20


class BatchedEnv(VectorEnv):
    """Copies of `make_env(**kwargs)`, with next-step autoreset and partial resets.

    Under the same seed, it plays the same episodes as a `SyncVectorEnv` of single environments.
    """

    def __init__(
        self,
        make_env: Callable[..., CompiledEnv],
        num_envs: int = 1,
        max_episode_steps: int | None = None,
        **kwargs: Any,
    ) -> None:
        self.num_envs = whole_number("num_envs", num_envs, high=MAX_COPIES)
        self._step_limit = math.inf
        if max_episode_steps is not None and max_episode_steps != -1:  # as in gym.make
            self._step_limit = whole_number("max_episode_steps", max_episode_steps)
        self._rules = rules = make_env(**kwargs)
        self.metadata = {**rules.metadata, "autoreset_mode": AutoresetMode.NEXT_STEP}
        self.render_mode = rules.render_mode
        self.single_action_space = rules.action_space
        self.single_observation_space = rules.observation_space
        self.action_space = batch_space(rules.action_space, self.num_envs)
        self.observation_space = batch_space(rules.observation_space, self.num_envs)
        self._states = np.zeros((num_envs, rules.state_size), np.int32)
        self._streams = self.np_random.integers(2**64, size=(num_envs, 1), dtype=np.uint64)
        self._steps = np.zeros(num_envs, np.int64)
        self._ended = np.zeros(num_envs, bool)
        self._started = False

    def reset(
        self,
        *,
        seed: int | Sequence[int | None] | None = None,
        options: dict[str, Any] | None = None,
    ) -> tuple[np.ndarray, dict[str, Any]]:
        chosen = np.asarray((options or {}).get("reset_mask", np.ones(self.num_envs, bool)))
        if chosen.dtype != bool or chosen.shape != (self.num_envs,):
            raise ValueError(f"reset_mask must be {self.num_envs} booleans")
        if not chosen.all():
            self._require_reset()
        if seed is not None:
            self._seed(seed, chosen)
        self._rules.advance_batch(self._states, self._streams, np.where(chosen, RESTART, WAIT))
        self._steps[chosen], self._ended[chosen], self._started = 0, False, True
        return self._show()

    def step(
        self, actions: Any
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        self._require_reset()
        actions, highest = np.asarray(actions), self._rules.n_actions - 1
        well_formed = actions.shape == (self.num_envs,) and actions.dtype.kind in "iu"
        if not well_formed or actions.min() < 0 or actions.max() > highest:
            raise ValueError(f"actions must be {self.num_envs} whole numbers from 0 to {highest}")
        commands = np.where(self._ended, RESTART, actions.astype(np.int64, copy=False))
        rewards, terminated = self._rules.advance_batch(self._states, self._streams, commands)
        self._steps = np.where(self._ended, 0, self._steps + 1)
        truncated = self._steps >= self._step_limit
        self._ended = terminated | truncated
        observations, info = self._show()
        return observations, rewards, terminated, truncated, info

    def render(self) -> tuple[Any, ...]:
        self._require_reset()
        return tuple(self._rules.draw(state) for state in self._states)

    def _seed(self, seed: Any, chosen: np.ndarray) -> None:
        if np.ndim(seed) == 0:
            first = whole_number("seed", seed, low=0)
            super().reset(seed=first)
            seed = range(first, first + self.num_envs)
        if len(seed) != self.num_envs:
            raise ValueError(f"seed must be one number or {self.num_envs}, not {len(seed)}")
        for copy in np.flatnonzero(chosen):
            if seed[copy] is not None:
                self._streams[copy] = new_stream(whole_number("seed", seed[copy], low=0))

    def _show(self) -> tuple[np.ndarray, dict[str, Any]]:
        rules, info = self._rules, {}
        observations = self._states[:, SYMBOL].astype(np.int64)
        if rules.observations is not None:
            observations = rules.observations.take(observations, axis=0)
        if rules.masks is not None:
            info["action_mask"] = rules.masks.take(self._states[:, PLACE], axis=0)
            info["_action_mask"] = np.ones(self.num_envs, bool)
        return observations, info

    def _require_reset(self) -> None:
        if not self._started:
            raise gym.error.ResetNeeded("call reset() on all copies first")
