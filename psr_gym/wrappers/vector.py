"""The wrapper for vector environments."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space

from psr_gym.data.vector import Arrivals, VectorReader
from psr_gym.model.loading import load_tracker
from psr_gym.model.predictions import Predictions
from psr_gym.model.psr import PSR, Test
from psr_gym.storage import FilePath
from psr_gym.trackers.base import Tracker


class VectorPredictiveState(VectorWrapper):
    """`PredictiveState` for every copy of a vector environment, in any autoreset mode.

    Under same-step autoreset, `info["final_obs"]` holds the last state of each ended episode,
    and `info["final_info"]["raw_observation"]` its last raw observation.
    """

    def __init__(
        self, envs: VectorEnv, model: Tracker | FilePath, tests: Sequence[Test] | None = None
    ) -> None:
        if not isinstance(envs, VectorEnv):
            raise ValueError("this is not a vector environment; PredictiveState wraps a single one")
        super().__init__(envs)
        self.model = load_tracker(model)
        self.model.observation_layout.require_same(envs.single_observation_space, "observation")
        self.model.action_layout.require_same(envs.single_action_space, "action")
        tracker = self.model if tests is None else Predictions(self.model, tests)
        self.single_observation_space = tracker.feature_space
        self.observation_space = batch_space(self.single_observation_space, envs.num_envs)
        self._reader, self._started = VectorReader(envs), False
        kind = _States if type(tracker) is PSR else _Memories
        self._memories = kind(tracker, envs.num_envs)  # type: ignore[arg-type]

    def reset(self, *, seed: Any = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        chosen = (options or {}).get("reset_mask")
        if not (self._started or chosen is None or np.all(chosen)):
            raise gym.error.ResetNeeded("reset all copies before resetting some")
        # The environment pops the mask, so it gets a copy of the caller's options.
        observations, info = self.env.reset(seed=seed, options=options and dict(options))
        chosen = None if chosen is None else np.asarray(chosen)
        self._memories.start(self._reader.reset(observations, info, chosen))
        self._started = True
        return self._memories.features(), self._with_raw(info, observations)

    def step(self, actions: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict]:
        if not self._started:
            raise gym.error.ResetNeeded("call reset before step")
        acted = self._reader.acted
        indices = acted.indices(acted.flatten_batch(actions, "action"))
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        stepped, restarted = self._reader.step(observations, terminated | truncated, info)
        copies, info = stepped.copies, self._with_raw(info, observations)
        self._memories.update(stepped, indices[copies], rewards[copies], terminated[copies])
        if len(restarted.copies):
            if self._reader.mode == AutoresetMode.SAME_STEP:
                info |= self._final_info(info, restarted.copies)
            self._memories.start(restarted)
        return self._memories.features(), rewards, terminated, truncated, info

    def _with_raw(self, info: dict, observations: Any) -> dict:
        everywhere = np.ones(self.num_envs, bool)
        return {**info, "raw_observation": observations, "_raw_observation": everywhere}

    def _final_info(self, info: dict, ended: np.ndarray) -> dict:
        states, finals = self._memories.features(), np.full(self.num_envs, None)
        for copy in ended:
            finals[copy] = states[copy].copy()
        raw = {"raw_observation": info["final_obs"], "_raw_observation": info["_final_obs"]}
        return {"final_obs": finals, "final_info": info.get("final_info", {}) | raw}


class _Memories:
    """The memory of each copy under any tracker, updated one by one."""

    def __init__(self, tracker: Tracker, n_copies: int) -> None:
        self._tracker, self._memories = tracker, [None] * n_copies

    def start(self, arrivals: Arrivals) -> None:
        for copy, row, mask in zip(*arrivals, strict=True):
            self._memories[copy] = self._tracker.start(row, mask)

    def update(
        self, arrivals: Arrivals, actions: np.ndarray, rewards: np.ndarray, terminated: np.ndarray
    ) -> None:
        steps = zip(*arrivals, actions.tolist(), rewards.tolist(), terminated.tolist(), strict=True)
        for copy, row, mask, action, reward, end in steps:
            memory = self._memories[copy]
            self._memories[copy] = self._tracker.update(memory, action, row, reward, end, mask)

    def features(self) -> np.ndarray:
        return np.stack([self._tracker.features(memory) for memory in self._memories])


class _States:
    """The same for a PSR, whose states advance in one call."""

    def __init__(self, model: PSR, n_copies: int) -> None:
        self._model, self._codec = model, model.codec
        self._states, self._contexts = np.zeros((n_copies, model.rank)), np.zeros(n_copies, int)

    def start(self, arrivals: Arrivals) -> None:
        copies, rows, masks = arrivals
        self._states[copies] = self._model.start_states[self._codec.reset_openings(rows, masks)]
        self._contexts[copies] = self._codec.row_contexts(rows)

    def update(
        self, arrivals: Arrivals, actions: np.ndarray, rewards: np.ndarray, terminated: np.ndarray
    ) -> None:
        copies, rows, masks = arrivals
        inputs = actions + self._codec.action_layout.n * self._contexts[copies]
        events = self._codec.step_events(rows, rewards, terminated, masks)
        if len(copies) == len(self._states):
            self._states = self._model.advance(self._states, inputs, events)
        else:
            self._states[copies] = self._model.advance(self._states[copies], inputs, events)
        self._contexts[copies] = self._codec.row_contexts(rows)

    def features(self) -> np.ndarray:
        return self._states.astype(np.float32)
