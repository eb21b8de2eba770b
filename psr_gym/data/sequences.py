"""Episodes as integers: all that learners and kernels see."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from psr_gym.data.episodes import ranges

OPENING = -1
"""The action at the first position of a sequence."""
UNKNOWN_OPENING, MIDWAY = -2, -1
"""Openings without a number: a reset never seen, and a cut from the middle of an episode."""

_MIN_PIECES = 25


@dataclass(frozen=True, eq=False)
class Sequences:
    """Sequences end to end, with one int32 entry per position in both arrays.

    A sequence's first position has the action `OPENING`, and the number of its opening in
    `outcomes`. Each later one has the action taken and the outcome that followed. In data that
    the codec was not fitted on, an outcome may be `n_outcomes` or more: see `Codec.events`.
    """

    actions: np.ndarray
    outcomes: np.ndarray
    n_actions: int
    n_outcomes: int

    @cached_property
    def starts(self) -> np.ndarray:
        """The first position of each sequence."""
        return np.flatnonzero(self.actions == OPENING)

    @property
    def lengths(self) -> np.ndarray:
        """The steps in each sequence."""
        return np.diff(self.starts, append=len(self.actions)) - 1

    @property
    def n_steps(self) -> int:
        return len(self.actions) - len(self.starts)

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, index: slice | np.ndarray) -> Self:
        positions = ranges(self.starts[index], self.lengths[index] + 1)
        return replace(self, actions=self.actions[positions], outcomes=self.outcomes[positions])

    def cut(self, longest: int) -> Self:
        """The same steps in pieces of at most `longest`. Later pieces open with `MIDWAY`."""
        n_cuts = (self.lengths - 1) // longest
        if not n_cuts.any():
            return self
        cuts = np.repeat(self.starts + 1, n_cuts) + longest * ranges(np.ones_like(n_cuts), n_cuts)
        actions = np.insert(self.actions, cuts, OPENING)
        return replace(self, actions=actions, outcomes=np.insert(self.outcomes, cuts, MIDWAY))

    def sample(self, steps: int) -> Self:
        """About `steps` steps, in pieces from all over the sequences; all, if there are fewer."""
        if self.n_steps <= steps:
            return self
        pieces = self.cut(max(1, steps // 10))
        drawn = np.random.default_rng(0).permutation(len(pieces))
        return pieces[np.sort(drawn[np.cumsum(pieces.lengths[drawn]) <= steps])]

    def split(self) -> tuple[Self, Self]:
        """Training and held-out parts: every fifth sequence, after a few long ones are cut up.

        With fewer than five pieces there is nothing to spare, and both parts are the whole.
        """
        pieces = self.cut(max(20, self.n_steps // _MIN_PIECES)) if len(self) < 10 else self
        held_out = np.arange(len(pieces)) % 5 == 4
        return (pieces[~held_out], pieces[held_out]) if held_out.any() else (self, self)
