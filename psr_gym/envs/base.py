"""The Gymnasium side of an environment whose rules are a kernel over a flat integer state."""

import operator
from abc import ABC, abstractmethod
from typing import Any

import gymnasium as gym
import numpy as np

from psr_gym.checks import one_of, whole_number
from psr_gym.envs.streams import new_stream

# Every state begins with the place that decides the action mask, then the observation's symbol.
PLACE, SYMBOL = 0, 1
# What a copy in a batch can be told in place of an action.
RESTART, WAIT = -1, -2


class CompiledEnv(gym.Env, ABC):
    """Seeding, checks, masks and rendering. Subclasses give the rules and the drawing.

    `masks[place]` is the action mask and `observations[symbol]` the observation. Without them
    there is no mask, and the symbol itself is observed.
    """

    metadata = {"render_modes": ["ansi", "rgb_array"], "render_fps": 8}  # noqa: RUF012

    def __init__(
        self,
        n_actions: int,
        state_size: int,
        render_mode: str | None,
        masks: np.ndarray | None = None,
        observations: np.ndarray | None = None,
    ) -> None:
        one_of("render_mode", render_mode, None, *self.metadata["render_modes"])
        self.render_mode = render_mode
        self.action_space = gym.spaces.Discrete(n_actions)
        self.n_actions, self.state_size = n_actions, state_size
        self.masks, self.observations = masks, observations
        self._state = np.zeros(state_size, np.int32)
        self._stream = np.zeros(1, np.uint64)
        self._stream_source: np.random.Generator | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Begin an episode.

        Args:
            seed: A non-negative integer that seeds this episode and the later ones. None continues
                the present random stream.
            options: Ignored.

        Returns:
            The first observation, and an info that holds the `action_mask` if there is one.
        """
        super().reset(seed=None if seed is None else whole_number("seed", seed, low=0))
        if self._stream_source is not self.np_random:
            self._stream_source, self._stream = self.np_random, new_stream(self.np_random)
        self._restart()
        return self._show()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Take an action.

        Args:
            action: An integer of the action space. A masked action is accepted too.

        Returns:
            The observation, the reward, `terminated`, `truncated`, and an info that holds the
            `action_mask` if there is one.

        Raises:
            gymnasium.error.ResetNeeded: If `reset` has not been called.
            ValueError: If the action is outside the action space.
        """
        self._require_reset()
        try:
            index = operator.index(action)
        except TypeError:
            index = -1
        if not 0 <= index < self.n_actions:
            raise ValueError(f"action must be in {self.action_space}, not {action!r}")
        reward, terminated = self._advance(index)
        observation, info = self._show()
        return observation, reward, terminated, False, info

    def render(self) -> Any:
        """Draw the hidden state as text or as an RGB array, as `render_mode` says."""
        self._require_reset()
        return self.draw(self._state)

    def draw(self, state: np.ndarray) -> str | np.ndarray | None:
        """Draw any state, as `render` draws the current one.

        Args:
            state: The state, as the environment's flat array of integers.

        Returns:
            Text, an RGB array of shape `(height, width, 3)`, or None if there is no `render_mode`.
        """
        if self.render_mode is None:
            return None
        return self._text(state) if self.render_mode == "ansi" else self._picture(state)

    def _show(self) -> tuple[Any, dict[str, Any]]:
        place, symbol = self._state.item(PLACE), self._state.item(SYMBOL)
        observation = symbol if self.observations is None else self.observations[symbol].copy()
        return observation, {} if self.masks is None else {"action_mask": self.masks[place].copy()}

    def _require_reset(self) -> None:
        if self._stream_source is None:
            raise gym.error.ResetNeeded("call reset() first")

    @abstractmethod
    def advance_batch(
        self, states: np.ndarray, streams: np.ndarray, commands: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Step many copies at once. The batched vector environment calls this.

        Args:
            states: A row of integers for each copy's state. It is changed in place.
            streams: A row for each copy's random stream. It is changed in place.
            commands: For each copy, an action, or `RESTART` to reset it, or `WAIT` to leave it.

        Returns:
            Each copy's reward, and whether its episode terminated.
        """

    @abstractmethod
    def _restart(self) -> None: ...

    @abstractmethod
    def _advance(self, action: int) -> tuple[float, bool]: ...

    @abstractmethod
    def _text(self, state: np.ndarray) -> str: ...

    @abstractmethod
    def _picture(self, state: np.ndarray) -> np.ndarray: ...
