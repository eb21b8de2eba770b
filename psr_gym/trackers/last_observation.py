"""A memory of the latest observation alone, for trees to split on."""

from typing import Any

import numpy as np

from psr_gym.data.episodes import Episodes
from psr_gym.data.spaces import ActionLayout, Layout
from psr_gym.storage import Record
from psr_gym.trackers.base import Tracker
from psr_gym.trackers.window import MAX_MAGNITUDE


class LastObservation(Tracker, stored_as="last observation"):
    """A number for each component of the observation, and then 1 if it was recorded.

    Unlike a `Window` it reads any log that a model reads: with gaps, new labels or very many.
    """

    def __init__(self, observation_layout: Layout, action_layout: ActionLayout) -> None:
        self.observation_layout, self.action_layout = observation_layout, action_layout
        sizes = observation_layout.sizes
        # A label that the layout lacks is numbered after its own.
        self._low = np.r_[np.where(sizes, 0, -MAX_MAGNITUDE), 0]
        self._high = np.r_[np.where(sizes, sizes, MAX_MAGNITUDE), 1]

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        return self._low.copy(), self._high.copy()

    def start(self, observation: np.ndarray, action_mask: np.ndarray) -> np.ndarray:
        return self._shown(observation[None], np.ones(1))[0]

    def update(self, memory: Any, action: int, observation: np.ndarray, *_: Any) -> np.ndarray:
        return self._shown(observation[None], np.ones(1))[0]

    def features(self, memory: np.ndarray) -> np.ndarray:
        return memory.copy()

    def transform(self, episodes: Episodes) -> np.ndarray:
        episodes = self.aligned(episodes)
        return self._shown(episodes.observation_rows, episodes.observed)

    def _shown(self, rows: np.ndarray, observed: np.ndarray) -> np.ndarray:
        values = np.column_stack([rows - self.observation_layout.starts, observed])
        return values.clip(self._low, self._high).astype(np.float32)

    def to_record(self) -> Record:
        return {"observation_layout": self.observation_layout, "action_layout": self.action_layout}

    def __repr__(self) -> str:
        return f"LastObservation({len(self._low)} features)"
