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
    """The base class of every memory: a rule that turns an episode so far into a feature vector.

    An agent that sees those features in place of the raw observation can act on the past without
    being recurrent. `PredictiveState` runs a tracker in an environment, and `transform` runs it
    over recorded episodes. `PSR`, `Window`, `History`, `KalmanFilter`, `Visits` and `SideBySide`
    are all trackers.

    A tracker is immutable. What changes during an episode is a separate object from `start`, so
    one tracker can serve many environments at once. To write your own, set the two layouts, and
    implement `feature_names`, `start`, `update` and `_bounds`, which returns two arrays with the
    finite lowest and highest value of each feature. Only the library's own trackers can be saved.

    Attributes:
        observation_layout: The observation `space` that it expects, with its components' `names`
            and `labels`.
        action_layout: The same for the action space.
        n_own: How many features describe each single action. Those come last, action by action.
            It is 0 for most trackers.

    Examples:
        This tracker counts the steps of the episode.

        >>> from psr_gym.data.steps import RESET
        >>> class Clock(psr_gym.Tracker):
        ...     feature_names = ["steps so far"]
        ...
        ...     def __init__(self, episodes):
        ...         self.observation_layout = episodes.observation_layout
        ...         self.action_layout = episodes.action_layout
        ...
        ...     def _bounds(self):
        ...         return np.zeros(1), np.full(1, 1e9)
        ...
        ...     def start(self, n_copies):
        ...         return np.zeros(n_copies)
        ...
        ...     def update(self, memory, steps):
        ...         features = np.empty((len(steps.copies), 1), np.float32)
        ...         for at, (copy, action) in enumerate(zip(steps.copies, steps.actions)):
        ...             features[at] = memory[copy] = 0 if action == RESET else memory[copy] + 1
        ...         return features
        >>> episodes = psr_gym.Episodes.from_arrays([[0, 1, 0], [1, 1]])
        >>> Clock(episodes).transform(episodes).ravel().tolist()
        [0.0, 1.0, 2.0, 0.0, 1.0]
    """

    observation_layout: Layout
    action_layout: ActionLayout
    n_own = 0
    _shows_rewards = False

    @property
    def feature_names(self) -> list[str]:
        """A name for each feature, in your own component names and labels."""
        raise NotImplementedError

    def _bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The finite lowest and highest value of each feature."""
        raise NotImplementedError

    def start(self, n_copies: int) -> Any:
        """Make a blank memory, which `update` then changes.

        Args:
            n_copies: The number of copies of the environment that the memory must follow.

        Returns:
            An object to pass to `update`. Its form is up to the tracker.
        """
        raise NotImplementedError

    def update(self, memory: Any, steps: Steps) -> np.ndarray:
        """Advance a memory by some resets and steps. The wrappers and `transform` call this.

        Args:
            memory: What `start` returned. It is changed in place.
            steps: Resets and steps in the order that they happened, as arrays with a row for each.
                `copies` tells which copy of the environment it was in, and `actions` holds the
                action's index, or -1 for a reset. `rewards`, `terminated`, `rows` (the observation)
                and `masks` tell what followed. A missing reward or reading is NaN.

        Returns:
            A new float32 array with a row of features for each reset or step.
        """
        raise NotImplementedError

    @property
    def needs_rewards(self) -> bool:
        """Whether the memory depends on past rewards, so that they must be given in deployment."""
        return False

    def describe(self) -> list[str]:
        """Say in words what the tracker remembers.

        Returns:
            A phrase for each kind of thing that it remembers.
        """
        return [listed(self.feature_names)]

    @cached_property
    def fingerprint(self) -> int:
        """A checksum of what the features mean, which tells apart trackers of the same width."""
        return zlib.crc32(repr(self._identity()).encode())

    def _identity(self) -> Any:
        return self.feature_names

    @property
    def feature_space(self) -> spaces.Box:
        """The finite float32 `Box` of the features, which is a wrapper's observation space."""
        low, high = (np.asarray(bound, np.float32) for bound in self._bounds())
        # Gymnasium warns of a Box whose ends are equal.
        space = spaces.Box(low, np.maximum(high, np.nextafter(low, np.inf)), dtype=np.float32)
        vars(space)["fingerprint"] = self.fingerprint  # An agent fitted on the space keeps it.
        return space

    def transform(self, episodes: Episodes) -> np.ndarray:
        """Compute the features after each reset and each step of recorded episodes.

        Args:
            episodes: Episodes in the tracker's spaces.

        Returns:
            A float32 array of shape `(episodes.n_steps + len(episodes), features)`, with the
            episodes end to end. An episode of T steps has T + 1 rows, starting with its reset.

        Raises:
            ValueError: If the episodes do not fit the tracker's spaces or labels, or if a reward is
                missing and the tracker shows rewards as features.
            LimitError: If the result would take more than 4 GiB.
        """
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
        """Compute the features at the moment when each step's action was chosen.

        Args:
            episodes: Episodes in the tracker's spaces.

        Returns:
            A float32 array with a row for each step. If the tracker has `n_own` features for each
            action, only those of the action taken are included.
        """
        return self.transform(episodes)[episodes.step_positions]

    def regressors(self, episodes: Episodes) -> list[np.ndarray]:
        """Compute all that the tracker knows at each step, as inputs for a regression.

        `HistoryLearner` uses this to avoid selecting what another tracker already provides.

        Args:
            episodes: Episodes in the tracker's spaces.

        Returns:
            Arrays with a row for each step: `transform_taken`, and any predictions that the
            tracker can make of the step.
        """
        return [self.transform_taken(episodes)]

    def track(self, episodes: Episodes) -> Episodes:
        """Replace the observations of recorded episodes with this tracker's features.

        Use it to train an agent offline on what it will later see through `PredictiveState`.

        Args:
            episodes: Episodes in the tracker's spaces.

        Returns:
            The same actions, rewards and masks, with observations in `feature_space`.

        Raises:
            ValueError: As for `transform`.
        """
        episodes = self._aligned(episodes)
        return episodes.with_observations(self.transform(episodes), self.feature_space)

    def _aligned(self, episodes: Episodes) -> Episodes:
        return aligned(episodes, self.observation_layout, self.action_layout)

    def __deepcopy__(self, memo: dict) -> Self:
        return self


def listed(names: list[str]) -> str:
    """The names, or if they are many, their ends."""
    return ", ".join(names if len(names) <= 8 else [*names[:5], "...", names[-1]])
