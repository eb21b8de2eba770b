"""What all agents share."""

from typing import Any, Self

import numpy as np

import psr_agents
from psr_gym.data.spaces import ActionLayout, Layout
from psr_gym.storage import FilePath, Storable


class Agent(Storable):
    """A greedy policy. A subclass sets both layouts when it is fitted, and implements `q_values`.

    Attributes:
        observation_layout: What the agent sees; for a tracker, `Layout(tracker.feature_space)`.
        action_layout: Numbers the environment's actions.
    """

    observation_layout: Layout
    action_layout: ActionLayout

    def q_values(self, observation: np.ndarray) -> np.ndarray:
        """The value of each action index, for an observation that is a flat row of numbers."""
        raise NotImplementedError

    def act(self, observation: Any, action_mask: Any = None) -> Any:
        """The best action that the mask allows; the best of all, if it allows none."""
        self._require_fitted()
        values = self.q_values(self._row(observation))
        allowed = () if action_mask is None else self.action_layout.mask(action_mask).nonzero()[0]
        best = allowed[values[allowed].argmax()] if len(allowed) else values.argmax()
        return self.action_layout.value(int(best))

    def save(self, path: FilePath) -> None:
        self._require_fitted()
        super().save(path)

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Read a saved agent. `Agent.load` opens one of any kind."""
        for name in dir(psr_agents):
            getattr(psr_agents, name)  # Each kind registers itself when it is imported.
        return super().load(path)

    def _require_fitted(self) -> None:
        if not hasattr(self, "action_layout"):
            raise ValueError(f"this {type(self).__name__} has not been fitted; call fit first")

    def _row(self, observation: Any) -> np.ndarray:
        layout = self.observation_layout
        try:
            row = layout.flatten(observation)
        except (ValueError, TypeError, LookupError, OverflowError):
            row = None
        if row is None or len(row) != layout.width:
            raise ValueError(
                f"the agent needs an observation of {layout.width} numbers, from the "
                f"{type(layout.space).__name__} space that it was fitted on; "
                "is the environment wrapped as it was then?"
            )
        if not np.isfinite(row).all():
            raise ValueError("the observation is NaN or infinite")
        return row
