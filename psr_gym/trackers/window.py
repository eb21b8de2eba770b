"""A memory of the latest few steps."""

from typing import Self

import numpy as np
from gymnasium import spaces

from psr_gym import checks
from psr_gym.data.episodes import Episodes
from psr_gym.data.spaces import ActionLayout, Layout
from psr_gym.storage import Record
from psr_gym.trackers.base import Tracker

MAX_FEATURES = 1_000_000
MAX_MAGNITUDE = 1e15
"""Where unbounded values are clipped. Its square still fits a float32."""


class Window(Tracker, stored_as="window"):
    """The last `length` steps as numbers, newest first.

    A step shows its observation, component by component: a continuous one as it is, a two-valued
    one as a flag, and any other one-hot. Steps from before the episode show its first
    observation, and zero for the rest.

    Args:
        actions: Whether each step also shows the action that led to it, one-hot.
        rewards: Whether it shows its reward.
        differences: Whether it shows how much each continuous component changed.
    """

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        length: int = 1,
        actions: bool = True,
        rewards: bool = False,
        differences: bool = False,
    ) -> None:
        self.observation_layout = layout = Layout(observation_space)
        self.action_layout = ActionLayout(action_space)
        self.length = checks.whole_number("length", length)
        self.actions, self.rewards, self.differences = map(bool, (actions, rewards, differences))

        widths = np.where(layout.sizes > 2, layout.sizes, 1)
        changing = np.flatnonzero((layout.sizes == 0) & self.differences)
        self._first_change = sum(widths.tolist())
        self._first_action = self._first_change + len(changing)
        self._width = self._first_action + self.actions * self.action_layout.n + self.rewards
        checks.whole_number("a window's features", self.length * self._width, high=MAX_FEATURES)

        # Each column of an observation's part reads one component, and may test it for a value.
        offsets = np.cumsum(widths) - widths
        self._components = np.repeat(np.arange(layout.width), widths)
        self._values = np.arange(self._first_change) + np.repeat(layout.starts - offsets, widths)
        self._values[offsets[layout.sizes == 2]] += 1
        self._continuous = offsets[layout.sizes == 0]
        self._changing = offsets[changing]

        self._low, self._high = np.zeros(self._width), np.ones(self._width)
        for bound, ends in zip((self._low, self._high), _limits(layout), strict=True):
            bound[self._continuous] = ends[layout.sizes == 0].clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
        spans = (self._high - self._low)[self._changing]
        changes = slice(self._first_change, self._first_action)
        self._low[changes], self._high[changes] = -spans, spans
        if self.rewards:
            self._low[-1], self._high[-1] = -MAX_MAGNITUDE, MAX_MAGNITUDE

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        return np.tile(self._low, self.length), np.tile(self._high, self.length)

    def start(self, observation: np.ndarray, action_mask: np.ndarray) -> np.ndarray:
        return np.tile(self._frames(observation), self.length)

    def update(
        self,
        memory: np.ndarray,
        action: int,
        observation: np.ndarray,
        reward: float,
        terminated: bool,
        action_mask: np.ndarray,
    ) -> np.ndarray:
        frame = self._frames(observation)
        if len(self._changing):
            changes = frame[self._changing] - memory[self._changing]
            frame[self._first_change : self._first_action] = changes
        if self.actions:
            frame[self._first_action + action] = 1
        if self.rewards:
            frame[-1] = min(max(reward, -MAX_MAGNITUDE), MAX_MAGNITUDE)
        return np.concatenate([frame, memory[: -self._width]])

    def features(self, memory: np.ndarray) -> np.ndarray:
        return memory.copy()

    def transform(self, episodes: Episodes) -> np.ndarray:
        self.require_spaces(episodes)
        n_positions, after = len(episodes.observation_rows), episodes.step_positions + 1
        checks.allocation("the windows", n_positions, self.length, self._width, item_bytes=4)
        frames = self._frames(episodes.observation_rows)
        changes = np.diff(frames[:, self._changing], axis=0)
        frames[after, self._first_change : self._first_action] = changes[after - 1]
        if self.actions:
            frames[after, self._first_action + episodes.action_indices] = 1
        if self.rewards:
            frames[after, -1] = episodes.rewards.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
        resets = np.repeat(episodes.first_positions, episodes.lengths + 1)
        earlier = np.arange(n_positions)[:, None] - np.arange(self.length)
        shape = (n_positions, self.length * self._width)
        return frames[np.maximum(earlier, resets[:, None])].reshape(shape)

    def _frames(self, rows: np.ndarray) -> np.ndarray:
        """A step that shows only its observation, for one row or for each of several."""
        frames = np.zeros((*rows.shape[:-1], self._width), np.float32)
        frames[..., : self._first_change] = rows.take(self._components, axis=-1) == self._values
        if len(columns := self._continuous):
            values = rows.take(self._components[columns], axis=-1)
            if not np.isfinite(values).all():
                raise ValueError("an observation is NaN or infinite")
            frames[..., columns] = values.clip(self._low[columns], self._high[columns])
        return frames

    def to_record(self) -> Record:
        kept = ("observation_layout", "action_layout", "length", "actions", "rewards")
        return {name: getattr(self, name) for name in (*kept, "differences")}

    @classmethod
    def from_record(cls, record: Record) -> Self:
        layouts = record.pop("observation_layout"), record.pop("action_layout")
        return cls(layouts[0].space, layouts[1].space, **record)

    def __repr__(self) -> str:
        return f"Window(length {self.length}, {self.length * self._width} features)"


def _limits(layout: Layout) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and highest value of each component, which mean nothing for a discrete one."""

    def ends(space: spaces.Space) -> np.ndarray:
        if isinstance(space, spaces.Box):
            return np.array([space.low.ravel(), space.high.ravel()], float)
        if isinstance(space, spaces.Tuple | spaces.Dict):
            children = space.spaces.values() if isinstance(space, spaces.Dict) else space.spaces
            return np.hstack([ends(child) for child in children])
        return np.zeros((2, Layout(space).width))

    low, high = ends(layout.space)
    return low, high
