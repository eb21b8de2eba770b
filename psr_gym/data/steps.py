"""Steps as numbers: what environments and episodes hand to trackers and recorders."""

from typing import NamedTuple, Self

import numpy as np

RESET = -1
"""The action of an entry that begins an episode."""
UNKNOWN_MASK = -1
"""Every flag of a mask that is not known. Like 1, it allows its action."""


class Steps(NamedTuple):
    """Resets and steps in the order that they happened, each in one copy of an environment.

    Attributes:
        copies: int32.
        actions: int32, the index of the action taken, or `RESET`.
        rewards: float, NaN where unknown.
        terminated: bool.
        rows: (entries, components) float, the observation that followed; NaN where missing.
        masks: (entries, actions) int8, the action mask that followed.
    """

    copies: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    rows: np.ndarray
    masks: np.ndarray

    @classmethod
    def resets(cls, rows: np.ndarray, masks: np.ndarray) -> Self:
        """A reset of each copy."""
        count = len(rows)
        copies, actions = np.arange(count, dtype=np.int32), np.full(count, RESET, np.int32)
        seen = np.array(rows, float, order="C"), np.array(masks, np.int8, order="C")
        return cls(copies, actions, np.zeros(count), np.zeros(count, bool), *seen)

    def where(self, chosen: np.ndarray) -> Self:
        """The entries that are flagged."""
        return self if chosen.all() else type(self)(*(part.compress(chosen, 0) for part in self))
