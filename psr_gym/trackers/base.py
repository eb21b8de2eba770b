"""The one interface for memory."""

import zlib
from functools import cached_property
from typing import Any, Self

import numpy as np
from gymnasium import spaces

from psr_gym import checks
from psr_gym.data.actions import ActionLayout
from psr_gym.data.episodes import Episodes
from psr_gym.data.labels import aligned
from psr_gym.data.spaces import Layout
from psr_gym.data.steps import Steps
from psr_gym.storage import Storable


class Tracker(Storable):
    """An immutable rule that folds a history into a memory, and shows it as a vector of features.

    A subclass sets both layouts, and implements the first four members below.

    Attributes:
        n_own: The features end with so many for each action, which describe that action.
    """

    observation_layout: Layout
    action_layout: ActionLayout
    n_own = 0
    _shows_rewards = False

    @property
    def feature_names(self) -> list[str]:
        """What each feature is, in the user's own names and labels."""
        raise NotImplementedError

    def _bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The finite lowest and highest value of each feature."""
        raise NotImplementedError

    def start(self, n_copies: int) -> Any:
        """A blank memory for that many copies of an environment. Its form is the tracker's own."""
        raise NotImplementedError

    def update(self, memory: Any, steps: Steps) -> np.ndarray:
        """Fold resets and steps into their copies' memory, in order and in place.

        Returns a new float32 array, with the features after each of them.
        """
        raise NotImplementedError

    @property
    def needs_rewards(self) -> bool:
        """Whether the memory reads something from rewards that nothing else tells it."""
        return False

    def describe(self) -> list[str]:
        """What it remembers, a phrase for each kind of thing."""
        return [listed(self.feature_names)]

    @cached_property
    def fingerprint(self) -> int:
        """Tells it from another tracker of the same width, whose features mean something else."""
        return zlib.crc32(repr(self._identity()).encode())

    def _identity(self) -> Any:
        return self.feature_names

    @property
    def feature_space(self) -> spaces.Box:
        low, high = (np.asarray(bound, np.float32) for bound in self._bounds())
        # Gymnasium warns of a Box whose ends are equal.
        space = spaces.Box(low, np.maximum(high, np.nextafter(low, np.inf)), dtype=np.float32)
        vars(space)["fingerprint"] = self.fingerprint  # An agent fitted on the space keeps it.
        return space

    def transform(self, episodes: Episodes) -> np.ndarray:
        """(positions, features): the features after each reset and each step."""
        episodes, memory = self._aligned(episodes), self.start(1)
        if self._shows_rewards and not episodes.rewarded.all():
            raise ValueError("this tracker shows rewards, but a reward is unknown")
        shape = (len(episodes.observation_rows), len(self._bounds()[0]))
        checks.allocation("the features", *shape, item_bytes=4)
        features = np.empty(shape, np.float32)
        for run, steps in episodes.as_steps(shape[1]):
            features[run] = self.update(memory, steps)
        return features

    def transform_taken(self, episodes: Episodes) -> np.ndarray:
        """The features before each step, without those that describe other actions than its own."""
        return self.transform(episodes)[episodes.step_positions]

    def regressors(self, episodes: Episodes) -> list[np.ndarray]:
        """Tables with a row for each step, of all that the memory knows as the step is taken."""
        return [self.transform_taken(episodes)]

    def track(self, episodes: Episodes) -> Episodes:
        """The episodes as they would have looked through a wrapper with this tracker."""
        episodes = self._aligned(episodes)
        return episodes.with_observations(self.transform(episodes), self.feature_space)

    def _aligned(self, episodes: Episodes) -> Episodes:
        return aligned(episodes, self.observation_layout, self.action_layout)

    def __deepcopy__(self, memo: dict) -> Self:
        return self


def listed(names: list[str]) -> str:
    """The names, or if they are many, their ends."""
    return ", ".join(names if len(names) <= 8 else [*names[:5], "...", names[-1]])
