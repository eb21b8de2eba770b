"""Several memories as one."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np

from psr_gym.data.episodes import Episodes
from psr_gym.data.steps import Steps
from psr_gym.storage import Record
from psr_gym.trackers.base import Tracker


class SideBySide(Tracker):
    """Combines several trackers into one, whose features are theirs concatenated in order.

    Use it to show an agent a model's state together with the raw observation, or the models of
    several parts of the observation.

    Args:
        trackers: At least one tracker. All must be for the same observation and action spaces.

    Attributes:
        trackers: The trackers, as a tuple.

    Raises:
        ValueError: If `trackers` is empty or holds something else, or if their spaces differ.

    Examples:
        >>> env = gym.make("psr_gym/Torus-v0", size=5)
        >>> model = psr_gym.PSR.from_pomdp(env.unwrapped.pomdp)
        >>> window = psr_gym.Window(env.observation_space, env.action_space)
        >>> both = psr_gym.SideBySide([model, window])
        >>> [tracker.feature_space.shape for tracker in (model, window, both)]
        [(25,), (12,), (37,)]
    """

    def __init__(self, trackers: Iterable[Tracker]) -> None:
        self.trackers = tuple(trackers)
        if not self.trackers or not all(isinstance(part, Tracker) for part in self.trackers):
            raise ValueError("trackers must be a list of at least one PSR or other tracker")
        labelled = {
            repr((part.observation_layout.labels, part.action_layout.labels)): part
            for part in self.trackers
            if part.observation_layout.relabelled or part.action_layout.relabelled
        }
        self._shares_steps = len(labelled) <= 1
        leader = next(iter(labelled.values()), self.trackers[0])
        self.observation_layout, self.action_layout = (
            leader.observation_layout,
            leader.action_layout,
        )
        self._shows_rewards = any(part._shows_rewards for part in self.trackers)
        self._orders = []
        for part in self.trackers:
            self._orders.append(part.observation_layout.order_in(self.observation_layout))
            self.action_layout.order_in(part.action_layout)
            self._shares_steps &= not (
                part.observation_layout.swaps_columns_of(self.observation_layout)
                or part.action_layout.swaps_columns_of(self.action_layout)
            )

    @property
    def feature_names(self) -> list[str]:
        return [name for part in self.trackers for name in part.feature_names]

    @cached_property
    def needs_rewards(self) -> bool:
        return any(part.needs_rewards for part in self.trackers)

    def describe(self) -> list[str]:
        return [line for part in self.trackers for line in part.describe()]

    def _identity(self) -> list[int]:
        return [part.fingerprint for part in self.trackers]

    def _bounds(self) -> tuple[np.ndarray, np.ndarray]:
        low, high = np.hstack([part._bounds() for part in self.trackers])
        return low, high

    def start(self, n_copies: int) -> list[Any]:
        if not self._shares_steps:
            raise ValueError("the trackers have different labels or columns; use read_log(like=)")
        return [part.start(n_copies) for part in self.trackers]

    def update(self, memory: list[Any], steps: Steps) -> np.ndarray:
        features = [
            part.update(own, steps if at is None else steps._replace(rows=steps.rows.take(at, 1)))
            for part, own, at in zip(self.trackers, memory, self._orders, strict=True)
        ]
        return np.concatenate(features, axis=1)

    def transform(self, episodes: Episodes) -> np.ndarray:
        if self._shares_steps:
            return super().transform(episodes)
        return np.hstack([part.transform(episodes) for part in self.trackers])

    def to_record(self) -> Record:
        return {"trackers": self.trackers}

    def __repr__(self) -> str:
        return f"SideBySide({list(self.trackers)})"
