"""Recording steps as they happen."""

from array import array
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from psr_gym.data.episodes import Episodes
from psr_gym.data.spaces import ActionLayout, Layout


class EpisodeBuffer:
    """Grows by one position at a time, at a few bytes each. Values are copied as they come."""

    def __init__(self, observation_layout: Layout, action_layout: ActionLayout) -> None:
        self._seen, self._acted = observation_layout, action_layout
        self._observations, self._masks = bytearray(), bytearray()
        self._actions, self._rewards = array("i"), array("d")
        self._lengths, self._terminated = array("q"), array("b")
        self._unmasked, self._masked = bytes(action_layout.mask(None)), False
        self._opening: tuple[bytes, bytes] | None = None

    def begin(self, observation: Any, action_mask: Any = None) -> None:
        """Note a reset. It is kept only if a step follows."""
        self._opening = self._position(observation, action_mask)

    def add(
        self,
        action: Any,
        observation: Any,
        reward: SupportsFloat,
        terminated: bool,
        action_mask: Any = None,
    ) -> None:
        index, (row, mask) = self._acted.index(action), self._position(observation, action_mask)
        if self._opening is not None:
            row, mask = self._opening[0] + row, self._opening[1] + mask
            self._lengths.append(0)
            self._terminated.append(False)
            self._opening = None
        self._observations += row
        self._masks += mask
        self._actions.append(index)
        self._rewards.append(float(reward))
        self._lengths[-1] += 1
        self._terminated[-1] = bool(terminated)

    def _position(self, observation: Any, action_mask: Any) -> tuple[bytes, bytes]:
        row = self._seen.flatten(observation).tobytes()
        if action_mask is None:
            return row, self._unmasked
        self._masked = True
        return row, self._acted.mask(action_mask).tobytes()

    def episodes(self) -> Episodes:
        """What was recorded. It shares the buffer's memory, so the buffer takes no more steps."""
        masks = np.frombuffer(self._masks, np.int8).reshape(-1, self._acted.n)
        return Episodes(
            self._seen,
            self._acted,
            np.frombuffer(self._observations, self._seen.dtype).reshape(-1, self._seen.width),
            np.frombuffer(self._actions, np.int32),
            np.frombuffer(self._rewards),
            np.frombuffer(self._lengths, np.int64),
            np.frombuffer(self._terminated, bool),
            masks if self._masked else None,
        )


class Recorder(gym.Wrapper):
    """Writes every step that passes through it into `buffer`."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.buffer = EpisodeBuffer(Layout(env.observation_space), ActionLayout(env.action_space))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        observation, info = self.env.reset(seed=seed, options=options)
        self.buffer.begin(observation, info.get("action_mask"))
        return observation, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict]:
        observation, reward, terminated, _, info = result = self.env.step(action)
        self.buffer.add(action, observation, reward, terminated, info.get("action_mask"))
        return result
