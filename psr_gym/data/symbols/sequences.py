"""Episodes as integers: all that learners and kernels see."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from psr_gym.data.episodes import ranges
from psr_gym.data.holdout import held_out_steps

if TYPE_CHECKING:
    from psr_gym.data.symbols.gaps import Gaps
    from psr_gym.workers import Distributed

OPENING = -1
"""The action at the first position of a sequence."""
UNKNOWN_OPENING, MIDWAY = -2, -1
"""Openings without a number: a reset never seen, and a cut from the middle of an episode."""

LONGEST_PIECE = 4_096
"""Where long episodes are cut to bound memory, at the loss of one link in so many."""


@dataclass(frozen=True, eq=False)
class Sequences:
    """Sequences end to end, with one int32 entry per position in both arrays.

    A sequence's first position has the action `OPENING`, and the number of its opening in
    `outcomes`. Each later one has the action taken and the outcome that followed. An outcome is
    `n_outcomes` or more if it is new or was not all recorded: see `Codec.events` and `gaps`.
    """

    actions: np.ndarray
    outcomes: np.ndarray
    n_actions: int
    n_outcomes: int
    gaps: "Gaps | None" = field(default=None, kw_only=True)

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
        """The training and held-out parts. With only one step, both are the whole."""
        held_out = held_out_steps(self.lengths)
        return (self._where(~held_out), self._where(held_out)) if held_out.any() else (self, self)

    def complete(self) -> "Sequences":
        """Cut apart at the steps that have no outcome of their own, for what only counts."""
        is_known = self.outcomes[self.actions != OPENING] < self.n_outcomes
        return self if is_known.all() else self._where(is_known)

    def _where(self, steps: np.ndarray) -> "Sequences":
        """The flagged steps. A run of them that begins within a sequence opens with `MIDWAY`."""
        chosen = np.insert(steps, self.starts - np.arange(len(self)), False)
        kept = chosen | np.roll(chosen, -1)
        actions, outcomes = self.actions[kept], self.outcomes[kept]
        cuts = ~chosen[kept] & (actions != OPENING)
        actions[cuts], outcomes[cuts] = OPENING, MIDWAY
        return self._like(actions, outcomes)

    def runs(self, n_runs: int) -> list["Sequences"]:
        """At most `n_runs` views of about equal size, which divide no sequence."""
        bounds = np.r_[self.starts, len(self.actions)]
        edges = np.unique(bounds[bounds.searchsorted(np.linspace(0, bounds[-1], n_runs + 1))])
        return [self._like(self.actions[a:b], self.outcomes[a:b]) for a, b in pairwise(edges)]

    def _like(self, actions: np.ndarray, outcomes: np.ndarray) -> "Sequences":
        return Sequences(actions, outcomes, self.n_actions, self.n_outcomes, gaps=self.gaps)


@dataclass(frozen=True, eq=False)
class Sample(Sequences):
    """Sequences in memory that stand for more in shards.

    A learner makes its choices on these, and its statistics add up over `shards`. A part of a
    sample is plain `Sequences`, so held-out data stays apart.
    """

    shards: "Distributed[Sequences]"
    total_steps: int
