"""Episodes as integers: all that learners and kernels see."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from psr_gym.data.episodes import ranges

if TYPE_CHECKING:
    from psr_gym.workers import Distributed

OPENING = -1
"""The action at the first position of a sequence."""
UNKNOWN_OPENING, MIDWAY = -2, -1
"""Openings without a number: a reset never seen, and a cut from the middle of an episode."""

LONGEST_PIECE = 4_096
"""Where long episodes are cut to bound memory, at the loss of one link in so many."""

_MIN_PIECES = 100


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

    def __getitem__(self, index: slice | np.ndarray) -> "Sequences":
        positions = ranges(self.starts[index], self.lengths[index] + 1)
        return self._like(self.actions[positions], self.outcomes[positions])

    def cut(self, longest: int) -> "Sequences":
        """The same steps in pieces of at most `longest`. Later pieces open with `MIDWAY`."""
        n_cuts = (self.lengths - 1) // longest
        if not n_cuts.any():
            return self
        cuts = np.repeat(self.starts + 1, n_cuts) + longest * ranges(np.ones_like(n_cuts), n_cuts)
        actions = np.insert(self.actions, cuts, OPENING)
        return self._like(actions, np.insert(self.outcomes, cuts, MIDWAY))

    def sample(self, steps: int) -> "Sequences":
        """About `steps` steps, in pieces from all over the sequences; all, if there are fewer."""
        if self.n_steps <= steps:
            return self
        pieces = self.cut(max(1, steps // 10))
        drawn = np.random.default_rng(0).permutation(len(pieces))
        return pieces[np.sort(drawn[np.cumsum(pieces.lengths[drawn]) <= steps])]

    def split(self) -> tuple["Sequences", "Sequences"]:
        """Training and held-out parts: every fifth sequence, after a few long ones are cut up.

        With fewer than five pieces there is nothing to spare, and both parts are the whole.
        """
        pieces = self.cut(max(20, self.n_steps // _MIN_PIECES)) if len(self) < 10 else self
        held_out = np.arange(len(pieces)) % 5 == 4
        if not held_out.any():
            return self, self
        kept = np.repeat(~held_out, pieces.lengths + 1)
        if pieces is not self:  # Neighbouring pieces of the training part join up again.
            cuts = pieces.starts[1:][pieces.outcomes[pieces.starts[1:]] == MIDWAY]
            kept[cuts] &= ~kept[cuts - 1]
        return self._like(pieces.actions[kept], pieces.outcomes[kept]), pieces[held_out]

    def runs(self, n_runs: int) -> list["Sequences"]:
        """At most `n_runs` views of about equal size, which divide no sequence."""
        bounds = np.r_[self.starts, len(self.actions)]
        edges = np.unique(bounds[bounds.searchsorted(np.linspace(0, bounds[-1], n_runs + 1))])
        return [self._like(self.actions[a:b], self.outcomes[a:b]) for a, b in pairwise(edges)]

    def _like(self, actions: np.ndarray, outcomes: np.ndarray) -> "Sequences":
        return Sequences(actions, outcomes, self.n_actions, self.n_outcomes)


@dataclass(frozen=True, eq=False)
class Sample(Sequences):
    """Sequences in memory that stand for more in shards.

    A learner makes its choices on these, and its statistics add up over `shards`. A part of a
    sample is plain `Sequences`, so held-out data stays apart.
    """

    shards: "Distributed[Sequences]"
    total_steps: int
