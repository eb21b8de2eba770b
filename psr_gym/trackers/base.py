"""What a wrapper needs from a memory."""

from typing import Any, Self

import numpy as np
from gymnasium import spaces

from psr_gym.data.episodes import Episodes
from psr_gym.data.labels import aligned
from psr_gym.data.spaces import ActionLayout, Layout
from psr_gym.storage import Storable


class Tracker(Storable):
    """An immutable rule that folds a history into a memory, and shows it as a bounded vector.

    A tracker sees observations as rows of `observation_layout`, actions as indices of
    `action_layout`, and masks as an int8 flag per action. The memory is its own business.
    """

    observation_layout: Layout
    action_layout: ActionLayout

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The finite lowest and highest value of each feature."""
        raise NotImplementedError

    def start(self, observation: np.ndarray, action_mask: np.ndarray) -> Any:
        """The memory after a reset."""
        raise NotImplementedError

    def update(
        self,
        memory: Any,
        action: int,
        observation: np.ndarray,
        reward: float,
        terminated: bool,
        action_mask: np.ndarray,
    ) -> Any:
        """The memory after a step. The earlier memory is left as it was."""
        raise NotImplementedError

    def features(self, memory: Any) -> np.ndarray:
        """A new float32 vector within `bounds`."""
        raise NotImplementedError

    def transform(self, episodes: Episodes) -> np.ndarray:
        """The features at every position. Subclasses may override this with a faster way."""
        self.require_spaces(episodes)
        rows, masks = episodes.observation_rows, episodes.allowed
        steps = zip(episodes.action_indices, episodes.rewards, episodes.terminal_steps, strict=True)
        features = np.empty((len(rows), len(self.bounds()[0])), np.float32)
        for first, length in zip(episodes.first_positions, episodes.lengths, strict=True):
            memory = self.start(rows[first], masks[first])
            features[first] = self.features(memory)
            for at in range(first + 1, first + length + 1):
                action, reward, terminated = next(steps)
                memory = self.update(memory, action, rows[at], reward, terminated, masks[at])
                features[at] = self.features(memory)
        return features

    def track(self, episodes: Episodes) -> Episodes:
        """The episodes as they would have looked through a wrapper with this tracker."""
        episodes = self.aligned(episodes)
        return episodes.with_observations(self.transform(episodes), self.feature_space)

    def aligned(self, episodes: Episodes) -> Episodes:
        """The episodes of a log, with its labels numbered as this tracker numbers them."""
        return aligned(episodes, self.observation_layout, self.action_layout)

    @property
    def feature_space(self) -> spaces.Box:
        low, high = (np.asarray(bound, np.float32) for bound in self.bounds())
        # Gymnasium warns of a Box whose ends are equal.
        return spaces.Box(low, np.maximum(high, np.nextafter(low, np.inf)), dtype=np.float32)

    def require_spaces(self, source: Any) -> None:
        """Refuse an environment or episodes with other spaces than this tracker was made for."""
        if isinstance(source, Episodes):
            self.observation_layout.require_labels(source.observation_layout, "observation")
            self.action_layout.require_labels(source.action_layout, "action")
        self.observation_layout.require_same(source.observation_space, "observation")
        self.action_layout.require_same(source.action_space, "action")

    def __deepcopy__(self, memo: dict) -> Self:
        return self
