"""Several memories as one."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from psr_gym import checks
from psr_gym.data.episodes import Episodes
from psr_gym.storage import Record
from psr_gym.trackers.base import Tracker


class SideBySide(Tracker, stored_as="side by side"):
    """Runs several trackers on the same steps, and shows their features end to end."""

    def __init__(self, trackers: Iterable[Tracker]) -> None:
        self.trackers = tuple(trackers)
        if not self.trackers or not all(isinstance(part, Tracker) for part in self.trackers):
            raise ValueError("trackers must be a list of at least one PSR or other tracker")
        self.observation_layout = self.trackers[0].observation_layout
        self.action_layout = self.trackers[0].action_layout
        for part in self.trackers:
            self.observation_layout.require_same(part.observation_layout.space, "observation")
            self.action_layout.require_same(part.action_layout.space, "action")

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        low, high = np.hstack([part.bounds() for part in self.trackers])
        return low, high

    def start(self, observation: np.ndarray, action_mask: np.ndarray) -> list[Any]:
        return [part.start(observation, action_mask) for part in self.trackers]

    def update(
        self,
        memory: list[Any],
        action: int,
        observation: np.ndarray,
        reward: float,
        terminated: bool,
        action_mask: np.ndarray,
    ) -> list[Any]:
        return [
            part.update(own, action, observation, reward, terminated, action_mask)
            for part, own in zip(self.trackers, memory, strict=True)
        ]

    def features(self, memory: list[Any]) -> np.ndarray:
        return np.concatenate(
            [part.features(own) for part, own in zip(self.trackers, memory, strict=True)]
        )

    def transform(self, episodes: Episodes) -> np.ndarray:
        shape = (len(episodes.observation_rows), len(self.bounds()[0]))
        checks.allocation("the features", *shape, item_bytes=4)
        return np.hstack([part.transform(episodes) for part in self.trackers])

    def to_record(self) -> Record:
        return {"trackers": self.trackers}

    def __repr__(self) -> str:
        return f"SideBySide({list(self.trackers)})"
