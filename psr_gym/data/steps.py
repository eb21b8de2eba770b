"""Steps as numbers: what environments and episodes hand to trackers and recorders."""

from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np

RESET = -1
"""The action of an entry that begins an episode."""
UNKNOWN_MASK = -1
"""Every flag of a mask that is not known. Like 1, it allows its action."""
_NO_AMOUNTS = np.zeros((0, 0))


class Steps(NamedTuple):
    """Resets and steps in the order that they happened, each in one copy of an environment.

    Attributes:
        copies: int32.
        actions: int32, the index of the action taken, or `RESET`.
        rewards: float, NaN where unknown.
        terminated: bool.
        rows: (entries, components) float, the observation that followed; NaN where missing.
        masks: (entries, actions) int8, the action mask that followed.
        amounts: (entries, components) float, a continuous action itself; None for other kinds.
    """

    copies: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    rows: np.ndarray
    masks: np.ndarray
    amounts: Any = None

    @classmethod
    def resets(cls, rows: np.ndarray, masks: np.ndarray, n_amounts: int = 0) -> Self:
        """A reset of each copy."""
        count = len(rows)
        copies, actions = np.arange(count, dtype=np.int32), np.full(count, RESET, np.int32)
        seen = np.array(rows, float, order="C"), np.array(masks, np.int8, order="C")
        amounts = np.zeros((count, n_amounts)) if n_amounts else None
        return cls(copies, actions, np.zeros(count), np.zeros(count, bool), *seen, amounts)

    @property
    def amounts_or_empty(self) -> np.ndarray:
        """For kernels, which would be compiled again for None."""
        return _NO_AMOUNTS if self.amounts is None else self.amounts

    def where(self, chosen: np.ndarray) -> Self:
        """The entries that are flagged."""
        if chosen.all():
            return self
        return type(self)(*(part.compress(chosen, 0) for part in self if part is not None))

    def records(self) -> bytes:
        """The entries end to end, each as a `record_type`."""
        widths = (part.shape[1] for part in self[4:] if part is not None)
        records = np.empty(len(self.rows), record_type(*widths))
        for name in records.dtype.names or ():
            records[name] = getattr(self, name)
        return records.tobytes()


class OneStep(Steps):
    """One entry whose fields are views of a record, which makes `records` quick."""

    @classmethod
    def blank(cls, width: int, n_actions: int, n_amounts: int = 0) -> Self:
        record = np.zeros(1, record_type(width, n_actions, n_amounts))
        step = cls(**{name: record[name] for name in record.dtype.names or ()})
        step.masks[:], vars(step)["records"] = 1, record.tobytes
        return step


@cache
def record_type(width: int, n_actions: int, n_amounts: int = 0, row_type: Any = float) -> np.dtype:
    """The fields of an entry, in an order that aligns those that kernels read."""
    seen = [("rewards", float), ("rows", row_type, (width,))]
    seen += [("amounts", float, (n_amounts,))] * bool(n_amounts)
    small = [
        ("copies", "i4"),
        ("actions", "i4"),
        ("terminated", bool),
        ("masks", "i1", (n_actions,)),
    ]
    return np.dtype(seen + small)
